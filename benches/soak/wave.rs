//! One wave: who takes part, and what each must see.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::resources::Resources;
use crate::support::client::{Client, Endpoint, Thread};
use crate::support::gateway::{CHAT, Gateway};
use crate::support::load::join;
use crate::support::mock::Mock;
use crate::support::script::{Script, Then};

const BETWEEN_ARRIVALS: Duration = Duration::from_millis(1);
const SLOW: Script = Script::paced(1, 2000).then(Then::Hold);
/// More than the socket buffers between the gateway and a client can take.
const FLOOD: Script = Script::unpaced(60_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Healthy,
    /// Stops reading a fast stream, and reads on at the end of the wave.
    Stalls,
    /// Stops reading a fast stream, and hangs up at the end of the wave.
    StallsAndLeaves,
    /// Hangs up in mid-stream.
    Leaves,
    UpstreamDies,
    UpstreamHangs,
    UpstreamSendsGarbage,
    UpstreamSendsEndlessFrame,
    UpstreamNeverEnds,
}

impl Part {
    /// The costly parts come first, so that a small wave has them too.
    fn of(index: usize) -> Self {
        match index % 1000 {
            0..2 => Self::UpstreamSendsEndlessFrame,
            2 => Self::UpstreamNeverEnds,
            4..6 => Self::Stalls,
            6..8 => Self::StallsAndLeaves,
            _ => match index % 25 {
                0 => Self::UpstreamDies,
                1 => Self::UpstreamHangs,
                2 => Self::UpstreamSendsGarbage,
                3..6 => Self::Leaves,
                _ => Self::Healthy,
            },
        }
    }

    fn script(self) -> Script {
        let faulty = |then| Script::unpaced(3).then(then);
        match self {
            Self::Healthy | Self::Leaves => SLOW,
            Self::Stalls | Self::StallsAndLeaves => FLOOD,
            Self::UpstreamDies => faulty(Then::Die),
            Self::UpstreamHangs => faulty(Then::Hang),
            Self::UpstreamSendsGarbage => faulty(Then::Garbage),
            Self::UpstreamSendsEndlessFrame => faulty(Then::EndlessFrame),
            Self::UpstreamNeverEnds => faulty(Then::EndlessTokens),
        }
    }

    /// Drops `flowing` once its stream has begun.
    async fn play(
        self,
        client: Client,
        endpoint: Endpoint,
        flowing: mpsc::Sender<()>,
        over: CancellationToken,
    ) -> Result<()> {
        let mut stream = client.open(&endpoint, &mut Thread::default(), self.script()).await?;
        drop(flowing);
        match self {
            Self::Healthy => stream.succeeds().await,
            Self::Leaves | Self::StallsAndLeaves => {
                stream.first_token().await?;
                over.cancelled().await;
                Ok(())
            }
            Self::Stalls => {
                over.cancelled().await;
                stream.end().await.map(drop)
            }
            // `end` refuses a success after any of these scripts.
            _ => stream.end().await.map(drop),
        }
    }
}

/// Returns what the gateway held while the wave was fully open, and how many played each part.
pub async fn run(
    gateway: &Gateway,
    mock: &Mock,
    streams: usize,
    hold: Duration,
) -> Result<(Resources, BTreeMap<Part, usize>)> {
    let (client, over) = (Client::new()?, CancellationToken::new());
    let (flowing, mut all_flowing) = mpsc::channel(1);
    let mut tasks = JoinSet::new();
    mock.hold(true);
    for index in 0..streams {
        let (part, mut endpoint) = (Part::of(index), gateway.endpoint(CHAT));
        if index % 2 == 1 {
            endpoint.url += "?detach=true";
        }
        let play = part.play(client.clone(), endpoint, flowing.clone(), over.clone());
        tasks.spawn(async move {
            tokio::time::sleep(BETWEEN_ARRIVALS.mul_f64(index as f64)).await;
            play.await.map(|()| part).with_context(|| format!("stream {index}, {part:?}"))
        });
    }
    // The channel closes when the last stream has begun.
    drop(flowing);
    all_flowing.recv().await;
    tokio::time::sleep(hold).await;
    let peak = Resources::read(gateway).await?;

    // Those who leave do so while their upstream is still sending.
    over.cancel();
    tokio::time::sleep(SLOW.pace()).await;
    mock.hold(false);
    let mut tally = BTreeMap::new();
    for part in join(tasks).await? {
        *tally.entry(part).or_default() += 1;
    }
    Ok((peak, tally))
}
