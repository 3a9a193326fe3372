//! Alice uses a gateway with a random set of features in a random way, and every promise is checked after each step.
//!
//! `AGUI_TEST_SEEDS=100..400` runs other seeds, and `AGUI_TEST_SEEDS=7` runs one.
//!
//! To add a feature, name it and give its keys in `features`, and use it in `script` or in a step of `steps`. To add a
//! promise, write a function in `promises` and list it there.

mod accounts;
mod conversation;
mod features;
mod model;
mod moves;
mod promises;
mod recording;
mod script;
mod state;
mod steps;
mod unattended;
mod visitors;
mod world;

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use self::features::Features;
use self::world::World;
use super::fixtures::Store;

const STEPS: usize = 10;

#[test]
fn random_combinations_of_features_keep_every_promise() {
    try_seeds(Store::Sqlite, 0..32);
}

#[test]
#[ignore = "needs AGUI_TEST_POSTGRES"]
fn random_combinations_of_features_keep_every_promise_on_postgres() {
    try_seeds(Store::Postgres, 0..8);
}

fn try_seeds(store: Store, by_default: Range<u64>) {
    /// A seed mostly waits.
    const AT_ONCE: usize = 8;
    let seeds = Mutex::new(chosen_seeds().unwrap_or(by_default));
    let next_seed = || seeds.lock().unwrap().next();
    let work = || std::iter::from_fn(next_seed).filter_map(|seed| Some((seed, failure_of(store, seed)?))).collect();
    let mut failures: Vec<(u64, String)> = thread::scope(|scope| {
        let workers: [thread::ScopedJoinHandle<Vec<_>>; AT_ONCE] = std::array::from_fn(|_| scope.spawn(work));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort();
    let describe = |(seed, failure): &(u64, String)| {
        format!("\nAGUI_TEST_SEEDS={seed} on {store:?}, with {:?}\n{failure}\n", Features::of_seed(*seed))
    };
    assert!(
        failures.is_empty(),
        "{} seeds failed:\n{}",
        failures.len(),
        failures.iter().map(describe).collect::<String>()
    );
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("AGUI_TEST_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().unwrap();
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

/// On a thread of its own, so that a panic names its seed and ends no other.
fn failure_of(store: Store, seed: u64) -> Option<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let playing =
        thread::Builder::new().name(format!("seed {seed}")).spawn(move || runtime.block_on(play(store, seed)));
    playing.unwrap().join().unwrap_or_else(|panic| {
        Some(format!("  panicked: {}", panic.downcast_ref::<String>().map_or("see above", String::as_str)))
    })
}

async fn play(store: Store, seed: u64) -> Option<String> {
    let mut world = World::start(store, seed).await;
    // Only the first breach of each promise, since later ones tend to follow from it.
    let mut broken: Vec<(&str, String)> = Vec::new();
    for _ in 0..STEPS {
        steps::take_one(&mut world).await;
        let evidence = world.gather_evidence(!broken.iter().any(|(promise, _)| *promise == promises::LEDGER)).await;
        for (promise, check) in promises::ALL {
            if let Err(breach) = check(&evidence)
                && !broken.iter().any(|(known, _)| known == promise)
            {
                broken.push((promise, format!("  {promise}: broken by step {}: {breach}\n", world.history.len())));
            }
        }
    }
    let breaches: String = broken.into_iter().map(|(_, breach)| breach).collect();
    let steps = world.history.iter().zip(1..).map(|(step, number)| format!("    {number}. {step}\n"));
    (!breaches.is_empty()).then(|| breaches + &steps.collect::<String>())
}
