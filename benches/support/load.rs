//! Many clients at once.

use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use super::client::{Client, Endpoint, Thread};
use super::script::Script;

/// `streams` clients at once, each making `rounds` runs in turn, every run on a new thread.
#[derive(Clone, Copy)]
pub struct Load {
    pub streams: usize,
    pub rounds: usize,
    pub script: Script,
}

impl Load {
    pub fn runs(self) -> usize {
        self.streams * self.rounds
    }

    pub fn tokens(self) -> usize {
        self.runs() * self.script.tokens
    }

    /// Shares the streams out among the endpoints, and returns each run's time to its first token.
    pub async fn drive(self, client: &Client, endpoints: &[Endpoint]) -> Result<Vec<Duration>> {
        let mut tasks = JoinSet::new();
        for (index, endpoint) in endpoints.iter().cycle().take(self.streams).cloned().enumerate() {
            let client = client.clone();
            tasks.spawn(async move {
                if !self.script.starts_together {
                    tokio::time::sleep(self.script.pace().mul_f64(index as f64 / self.streams as f64)).await;
                }
                let mut first_tokens = Vec::with_capacity(self.rounds);
                for _ in 0..self.rounds {
                    let mut stream = client.open(&endpoint, &mut Thread::default(), self.script).await?;
                    first_tokens.push(stream.first_token().await?);
                    stream.succeeds().await?;
                }
                Ok(first_tokens)
            });
        }
        Ok(join(tasks).await?.concat())
    }
}

/// Waits for all tasks, and stops them at the first error.
pub async fn join<T: 'static>(mut tasks: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut results = Vec::with_capacity(tasks.len());
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}
