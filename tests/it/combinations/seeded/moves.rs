//! A thread goes on while its agent is moved between a model and a runtime, and back.

use serde_json::json;

use super::features::{Backend, Feature};
use super::promises::Outcome;
use super::script::{Turn, words};
use super::steps;
use super::world::World;
use crate::support::say;

const QUESTIONS: [&str; 3] = ["first-question", "second-question", "third-question"];

pub async fn move_between_backends(world: &mut World) {
    let thread = format!("moved-{}", world.history.len());
    world.note(&thread);
    world.threads.insert(thread.clone(), "mover");
    for (nth, question) in QUESTIONS.into_iter().enumerate() {
        if nth > 0 {
            change_backend(world).await;
        }
        let tools = ["look", if world.has_vault { "open_vault" } else { "look" }];
        let turn = Turn::calling(tools.map(|tool| world.author.call(tool)));
        world.note(&format!("{:?} {}", world.mover, turn.summary()));
        world.model.state().script = [turn].into();
        let request = say(&thread, &format!("{question} {}", words(&world.features)));
        let stream = world.site.alice().run_at("/v1/ag-ui/mover", &request).await;
        // The runtime's pause is left open, for the move to drop.
        assert_eq!(stream.ending(), if world.mover == Backend::Model { "success" } else { "interrupt" });
        world.saw_stream("a moving thread's stream", &stream);

        let sent = world.model.server.last().body;
        let heard = match world.mover {
            Backend::RuntimeWithHistory => sent["messages"].as_array().unwrap().last().unwrap().to_string(),
            Backend::Model | Backend::Runtime => sent.to_string(),
        };
        let counts: Vec<usize> = QUESTIONS[..=nth].iter().map(|question| heard.matches(question).count()).collect();
        world.evidence.moves.push(Outcome::of("how often it heard each", json!(vec![1; nth + 1]), json!(counts)));
    }
}

async fn change_backend(world: &mut World) {
    world.mover = match world.mover {
        Backend::Model => world.random.choice([Backend::Runtime, Backend::RuntimeWithHistory]).unwrap(),
        Backend::Runtime | Backend::RuntimeWithHistory => Backend::Model,
    };
    world.reconfigure().await;
    if world.sometimes(Feature::Crashes, 4) {
        steps::crash(world).await;
    }
}
