//! `import`: brings all of an upstream's threads into the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use http::HeaderMap;
use serde_json::Value;

use crate::auth::{Caller, Principal};
use crate::clock;
use crate::config::{Agent, Config};
use crate::lifecycle::adoption::{Adoption, AdoptionError};
use crate::store::Store;
use crate::upstream::ListedThread;

const FAILED: &str = "failed";

#[derive(clap::Args)]
pub struct Import {
    /// The agent whose upstream has the threads [default: the default agent]
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// The key of a thread's metadata that names its owner, as a token's subject does
    #[arg(long, value_name = "KEY")]
    owner_key: Option<String>,
    /// The owner of threads that lack that key [default: they are left out]
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
}

impl Import {
    pub async fn run(&self, config: &Config) -> anyhow::Result<()> {
        let agent = config.agent(self.agent.as_deref()).context("there is no such agent; name one with --agent")?;
        let upstream = &agent.upstream;
        let threads = upstream.adapter.existing_threads().context("only a langgraph agent has threads to import")?;
        let has_owners = self.owner_key.is_some() || self.owner.is_some() || config.auth.is_none();
        ensure!(has_owners, "say whose the threads are, with --owner-key or --owner");
        let store = config.open_store(Default::default()).await.context("cannot open the store")?;
        let link = upstream.link(upstream.attempts().endpoint(), &HeaderMap::new())?;

        let mut counts = BTreeMap::<&str, usize>::new();
        let mut seen = 0;
        loop {
            let page = threads.list(&link, seen).await;
            let page = page.map_err(|error| anyhow::anyhow!("cannot list the threads: {}", error.advice()))?;
            if page.is_empty() {
                break;
            }
            seen += page.len();
            for listed in page {
                let result = match self.import_one(config, agent, &store, &listed).await {
                    Ok(result) => result,
                    Err(AdoptionError::Store(error)) => return Err(error).context("cannot write to the store"),
                    Err(error) => {
                        eprintln!("thread {:?}: {error}", listed.id);
                        FAILED
                    }
                };
                *counts.entry(result).or_default() += 1;
            }
            let summary: Vec<String> = counts.iter().map(|(result, count)| format!("{count} {result}")).collect();
            println!("{seen} threads: {}", summary.join(", "));
        }
        ensure!(!counts.contains_key(FAILED), "some threads were not imported; running this again tries only those");
        println!("done: {} imported", counts.get("imported").unwrap_or(&0));
        Ok(())
    }

    /// Says what became of the thread.
    async fn import_one(
        &self,
        config: &Config,
        agent: &Agent,
        store: &Arc<dyn Store>,
        listed: &ListedThread,
    ) -> Result<&'static str, AdoptionError> {
        // The store has such a thread under the id that its client chose.
        let is_ours = listed.was_made_by_a_gateway && !agent.pass_thread_ids;
        if is_ours || store.thread(&listed.id).await?.is_some() {
            return Ok("already there");
        }
        if listed.is_running {
            return Ok("left for now, being run");
        }
        // The next sweep would delete it, on the server too.
        let age = listed.updated_at.and_then(|at| at.elapsed().ok()).unwrap_or_default();
        if config.retention.is_some_and(|retention| age > retention) {
            return Ok("older than store.retention");
        }
        let Some(caller) = self.owner_of(config, listed) else { return Ok("without an owner") };
        let owner = Principal::new(caller, Vec::new());
        let adoption = Adoption {
            agent,
            owner: &owner.caller,
            headers: &agent.upstream_headers(&owner, &HeaderMap::new()),
            id: &listed.id,
            updated_at: clock::now().saturating_sub_unsigned(age.as_millis() as u64),
        };
        Ok(if adoption.carry_out(&**store).await? { "imported" } else { "empty" })
    }

    fn owner_of(&self, config: &Config, listed: &ListedThread) -> Option<Caller> {
        let named = match self.owner_key.as_ref().and_then(|key| listed.metadata.get(key)) {
            Some(Value::String(name)) if !name.trim().is_empty() => Some(name.clone()),
            Some(Value::Number(number)) => Some(number.to_string()),
            _ => self.owner.clone(),
        };
        match named {
            Some(name) => Some(Caller::of_user_id(&name)),
            None if config.auth.is_none() && self.owner_key.is_none() => Some(Caller::anonymous().for_new_thread()),
            None => None,
        }
    }
}
