//! One seed's gateway and servers, and all that has been seen of them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use fastrand::Rng;
use serde_json::{Value, json};

use super::features::{Backend, Feature, Features};
use super::model::{Model, result_of};
use super::promises::{self, Evidence, Outcome, QUOTATION, Sight};
use super::script::{Author, BLOCKED, MASKED};
use crate::combinations::fixtures::bank::{Bank, TOKEN};
use crate::combinations::fixtures::requests::views;
use crate::combinations::fixtures::shop::Shop;
use crate::combinations::fixtures::{Site, Store, list, settled};
use crate::support::receiver::Receiver;
use crate::support::{Seen, Stream};

/// What the configuration points at.
#[derive(Clone, Copy)]
pub struct Servers<'a> {
    pub upstream: &'a str,
    pub shop: &'a Shop,
    pub bank: &'a Bank,
    pub receiver: &'a Receiver,
}

pub struct World {
    pub features: Features,
    pub random: Rng,
    pub author: Author,
    pub site: Site,
    pub model: Model,
    pub shop: Shop,
    pub bank: Bank,
    pub receiver: Receiver,
    /// Whether the hidden tool's server and rule are configured now.
    pub has_vault: bool,
    pub mover: Backend,
    /// Those who have connected an account at the bank, and have not ended it.
    pub account_holders: BTreeSet<String>,
    /// The token and the thread of each visitor that Alice has claimed.
    pub claimed: Vec<(String, String)>,
    /// The agent of each of Alice's threads.
    pub threads: BTreeMap<String, &'static str>,
    pub crashes: usize,
    /// What each step did, for the report of a failure.
    pub history: Vec<String>,
    /// Of the step that is under way, apart from what lasts.
    pub evidence: Evidence,
}

impl World {
    pub async fn start(store: Store, seed: u64) -> Self {
        let (features, mut random) = (Features::of_seed(seed), Rng::with_seed(seed));
        let (model, for_shop) = (Model::start(features.clone()).await, features.clone());
        let shop = Shop::speaking(features.has(Feature::Sessions), move |tool| result_of(tool, &for_shop)).await;
        let (bank, receiver) = (Bank::start().await, Receiver::start().await);
        let (has_vault, mover) = (features.has(Feature::Hiding), Backend::Model);
        let servers = Servers { upstream: &model.server.url, shop: &shop, bank: &bank, receiver: &receiver };
        let config = features.config(servers, has_vault, mover);
        Self {
            site: Site::start_admitting(features.has(Feature::Visitors), store, &config).await,
            author: Author { features: features.clone(), random: random.fork(), calls: Vec::new() },
            features,
            random,
            model,
            shop,
            bank,
            receiver,
            has_vault,
            mover,
            account_holders: BTreeSet::new(),
            claimed: Vec::new(),
            threads: BTreeMap::new(),
            crashes: 0,
            history: Vec::new(),
            evidence: Evidence::default(),
        }
    }

    /// Puts `has_vault` and `mover` into force.
    pub async fn reconfigure(&self) {
        let Self { model, shop, bank, receiver, .. } = self;
        let servers = Servers { upstream: &model.server.url, shop, bank, receiver };
        self.site.reload(&self.features.config(servers, self.has_vault, self.mover)).await;
    }

    /// True one time in `odds`, if the seed has the feature.
    pub fn sometimes(&mut self, feature: Feature, odds: u8) -> bool {
        self.features.has(feature) && self.random.u8(..odds) == 0
    }

    /// Adds to the description of the step that is under way.
    pub fn note(&mut self, text: &str) {
        self.history.last_mut().unwrap().extend([" ", text]);
    }

    pub fn saw_stream(&mut self, place: &str, stream: &Stream) {
        self.evidence.shown_to_alice.push(Sight { place: place.to_owned(), shown: json!(stream.events) });
    }

    pub fn operator_saw(&mut self, place: &str, shown: Value) {
        self.evidence.shown_to_operator.push(Sight { place: place.to_owned(), shown });
    }

    /// Reads a thread that is not running by every route.
    pub async fn look_at(&mut self, thread: &str) {
        for (place, shown) in views(&self.site.alice_elsewhere(), self.threads[thread], thread).await {
            self.evidence.shown_to_alice.push(Sight { place: format!("{place} ({thread})"), shown });
        }
        let stored = self.site.operator().get(&format!("/v1/admin/threads/{thread}/messages?include=superseded")).await;
        self.operator_saw("the operator's /messages", stored.json);
    }

    /// How often an answer or a call has got to the point where it hangs.
    pub fn hangs(&self) -> usize {
        self.model.state().hangs + self.shop.calls().iter().filter(|(_, arguments)| arguments["hangs"] == true).count()
    }

    async fn look_at_accounts(&mut self) {
        let connections = self.site.alice_elsewhere().get("/v1/connections").await;
        let is_listed = !list(&connections, "connections").is_empty();
        self.evidence.shown_to_alice.push(Sight { place: "her connections".to_owned(), shown: connections.json });
        self.evidence.grants.extend([
            Outcome::of("the provider's grants", json!(self.account_holders), json!(self.bank.holders())),
            Outcome::of("Alice's listed account", json!(self.account_holders.contains("alice")), json!(is_listed)),
        ]);
        self.evidence.bank_calls = self.bank.calls();
    }

    async fn try_claimed_tokens(&mut self) {
        for (token, thread) in &self.claimed {
            for replica in &self.site.replicas {
                let status = replica.with_token(token).get(&format!("/v1/threads/{thread}/messages")).await.status;
                self.evidence.handovers.push(Outcome::of("a claimed visitor's request", json!(401), json!(status)));
            }
        }
    }

    /// Looks at everything, once a step is over.
    pub async fn gather_evidence(&mut self, waits_for_ledger: bool) -> Evidence {
        self.site.runs_have_ended().await;
        for thread in self.threads.clone().keys() {
            self.look_at(thread).await;
        }
        self.look_at_accounts().await;
        self.try_claimed_tokens().await;
        let unwanted_rows = self.site.rows_with(&[MASKED[0], BLOCKED[0], TOKEN, QUOTATION]).await;
        let approved = self.evidence.approved.clone();
        let mut evidence = take(&mut self.evidence);
        self.evidence.approved = approved;

        let verdict = |tool: &str, arguments: &Value| self.features.verdict(tool, arguments);
        evidence.unwanted_rows = unwanted_rows;
        let requests = self.model.server.seen().into_iter();
        let is_unsigned = |seen: &Seen| self.features.has(Feature::Credentials) && seen.header("x-amz-date").is_none();
        evidence.unsigned = requests.clone().filter(is_unsigned).map(|seen| seen.path).collect();
        if self.features.has(Feature::Sessions) {
            evidence.outside_sessions = self.shop.outside_sessions();
        }
        evidence.sent_upstream = requests.map(|seen| Sight { place: seen.path, shown: seen.body }).collect();
        evidence.proposed = self.author.calls.iter().map(|c| (c.id.clone(), verdict(c.tool, &c.arguments))).collect();
        evidence.executed = self.shop.calls().into_iter().map(|(tool, args)| (verdict(&tool, &args), args)).collect();
        evidence.executed.extend(self.bank.calls().into_iter().map(|(_, args)| (verdict("balance", &args), args)));
        evidence.announced = self
            .receiver
            .server
            .seen()
            .into_iter()
            .map(|seen| Sight { place: "a web hook".to_owned(), shown: seen.body })
            .collect();
        evidence.reported = self.model.state().reported.clone();
        evidence.may_estimate = self.model.state().has_unreported_turns;
        let is_final = |rows: &Vec<Value>| !waits_for_ledger || promises::has_all_reported(rows, &evidence.reported);
        evidence.ledger = settled(async || self.site.usage("agent,model").await, is_final).await;
        evidence
    }
}
