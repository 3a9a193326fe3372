//! The features that a seed may have, and the configuration that they make.

use serde_json::Value;

use super::world::Servers;
use crate::combinations::fixtures::rule;

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Feature { $($(#[$doc])* $name,)* }
        const ALL: &[Feature] = &[$(Feature::$name,)*];
    };
}

// A new one goes last, so that each seed keeps the features that it has.
features! {
    Approvals,
    Denials,
    Conditions,
    Hiding,
    Masking,
    Blocking,
    A2ui,
    Fallback,
    Titles,
    Suggestions,
    Snapshots,
    /// A second agent, which runs tools of its own and pauses.
    Runtime,
    Uploads,
    Stops,
    Crashes,
    Takeover,
    Reload,
    Deletion,
    Export,
    Erasure,
    Approvers,
    Hooks,
    Queue,
    Feedback,
    /// Every agent signs its requests.
    Credentials,
    Branches,
    /// The MCP servers keep sessions.
    Sessions,
    Visitors,
    /// The model writes to the state, of which one key is hidden.
    State,
    /// An agent whose backend changes.
    Moves,
    /// An MCP server that wants each caller's own account.
    Accounts,
}

const REFERRING: &str = "when = 'has(args.referred) && args.amount <= 1000'\naction = 'ask'\napprover = 'supervisor'";

/// Each model, with what a million input and output tokens cost.
pub const PRICES: [(&str, f64, f64); 2] = [("first", 2.0, 10.0), ("spare", 0.25, 0.5)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

/// What serves the agent `mover`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Model,
    Runtime,
    /// One that reads only the last turn, and so is told the earlier ones in a quotation.
    RuntimeWithHistory,
}

#[derive(Clone, Debug)]
pub struct Features(Vec<Feature>);

impl Features {
    pub fn of_seed(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        Self(ALL.iter().copied().filter(|_| random.f64() < 0.6).collect())
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.0.contains(&feature)
    }

    /// `text` with the feature, and nothing without.
    pub fn text<'t>(&self, feature: Feature, text: &'t str) -> &'t str {
        if self.has(feature) { text } else { "" }
    }

    /// `has_vault` is whether the hidden tool's server and rule are there.
    pub fn config(&self, servers: Servers<'_>, has_vault: bool, mover: Backend) -> String {
        let Servers { upstream, shop, bank, receiver } = servers;
        let signing = self.text(Feature::Credentials, "credentials = { kind = 'aws', region = 'r', service = 's' }\n");
        let [first, spare] = PRICES.map(|(model, input, output)| {
            let price = format!("price = {{ input = {input:?}, output = {output:?} }}");
            format!("url = '{upstream}'\nmodel = '{model}'\n{price}\n{signing}")
        });
        let guards = [self.text(Feature::Masking, "'mask',"), self.text(Feature::Blocking, "'block'")].concat();
        let (a2ui, snapshots) = (self.has(Feature::A2ui), self.has(Feature::Snapshots));
        let hidden_keys = self.text(Feature::State, "hidden_state_keys = ['margin']\n");
        let of_both = format!("guards = [{guards}]\na2ui = {a2ui}\nmessages_snapshot = {snapshots}\n{hidden_keys}");
        let with_account = self.text(Feature::Accounts, "'bank',");
        let mcp = format!("mcp = [{with_account} 'shop', {}]\n", if has_vault { "'vault'" } else { "" });
        let runtime = |path: &str| format!("kind = 'ag-ui'\nurl = '{upstream}{path}'\nserver_tools = []\n{signing}");
        let mover = match mover {
            Backend::Model => format!("{first}{mcp}"),
            Backend::Runtime => runtime("/runtime"),
            Backend::RuntimeWithHistory => runtime("/runtime/agui"),
        };
        [
            "[limits]\ntokens_per_day = 1_000_000_000\nruns_per_minute = 10_000\n",
            "[guards.mask]\npatterns = ['card-\\d{4}']\n",
            "[guards.block]\npatterns = ['forbidden-word']\naction = 'block'\n",
            self.text(Feature::Hooks, &receiver.config()),
            &shop.config("shop"),
            &if has_vault { shop.config("vault") } else { String::new() },
            self.text(Feature::Accounts, &bank.config()),
            &format!("[agents.spare]\n{spare}"),
            &format!("[agents.teller]\n{spare}mcp = [{with_account}]\n{of_both}"),
            &format!("[agents.runtime]\n{}{of_both}", runtime("/runtime")),
            &self.rules_of_both("runtime", has_vault),
            &format!("[agents.mover]\n{mover}{of_both}"),
            &self.rules_of_both("mover", has_vault),
            &format!("[agents.chat]\n{first}retries = 0\n{of_both}{mcp}"),
            self.text(Feature::State, "write_state = true\n"),
            self.text(Feature::Fallback, "fallback = 'spare'\n"),
            self.text(Feature::Titles, "titles = true\n"),
            self.text(Feature::Takeover, "recover = true\n"),
            &self.rules_of_both("chat", has_vault),
            self.text(Feature::Denials, &rule("chat", "wipe", "action = 'deny'")),
            self.text(Feature::Approvers, &rule("chat", "pay", REFERRING)),
            self.text(Feature::Conditions, &rule("chat", "pay", "when = 'args.amount <= 100'\naction = 'allow'")),
            self.text(Feature::Conditions, &rule("chat", "pay", "when = 'args.amount > 1000'\naction = 'deny'")),
            &rule("chat", "pay", if self.has(Feature::Approvals) { "action = 'ask'" } else { "action = 'allow'" }),
        ]
        .concat()
    }

    fn rules_of_both(&self, agent: &str, has_vault: bool) -> String {
        let denying = |tool| rule(agent, tool, "when = 'args.amount > 1000'\naction = 'deny'");
        [
            &if has_vault { rule(agent, "open_vault", "hide = true") } else { String::new() },
            self.text(Feature::Conditions, &denying("send")),
            self.text(Feature::Conditions, self.text(Feature::A2ui, &denying("render_a2ui"))),
        ]
        .concat()
    }

    /// What those rules say of a call.
    pub fn verdict(&self, tool: &str, arguments: &Value) -> Verdict {
        let amount = arguments["amount"].as_u64().filter(|_| self.has(Feature::Conditions));
        match (tool, amount) {
            ("wipe", _) | ("pay" | "send" | "render_a2ui", Some(1001..)) => Verdict::Deny,
            ("pay", _) if arguments["referred"] == true => Verdict::Ask,
            ("pay", None | Some(101..)) if self.has(Feature::Approvals) => Verdict::Ask,
            _ => Verdict::Allow,
        }
    }
}
