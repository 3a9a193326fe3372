use json_patch::Patch;
use serde_json::{Value, json};

use super::*;

const KEYS: [&str; 4] = ["a", "b", "c/~", "secret"];

fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 3 } else { 6 }) {
        0 => json!(random.u8(..3)),
        1 => json!("é".repeat(random.usize(..40))),
        2 => Value::Null,
        3 => (0..random.usize(..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => random_object(random, depth - 1),
    }
}

fn random_object(random: &mut fastrand::Rng, depth: usize) -> Value {
    (0..random.usize(..5)).map(|_| (KEYS[random.usize(..4)], random_value(random, depth))).collect()
}

/// Most often a place that `value` has, or one just inside such a place.
fn random_path(random: &mut fastrand::Rng, value: &Value) -> String {
    let (token, inner) = match value {
        _ if random.usize(..12) == 0 => return String::new(),
        Value::Object(members) => {
            let key = KEYS[random.usize(..4)];
            (key.replace('~', "~0").replace('/', "~1"), members.get(key))
        }
        Value::Array(_) if random.usize(..4) == 0 => ("-".to_owned(), None),
        Value::Array(items) => {
            let at = random.usize(..=items.len());
            (at.to_string(), items.get(at))
        }
        _ => return String::new(),
    };
    format!("/{token}{}", inner.map(|inner| random_path(random, inner)).unwrap_or_default())
}

fn random_patch(random: &mut fastrand::Rng, state: &Value) -> Patch {
    let operations = (0..random.usize(1..4)).map(|_| {
        let op = ["add", "add", "remove", "replace", "move", "copy", "test"][random.usize(..7)];
        let (path, from) = (random_path(random, state), random_path(random, state));
        json!({"op": op, "path": path, "from": from, "value": random_value(random, 2)})
    });
    serde_json::from_value(operations.collect()).unwrap()
}

#[test]
fn the_state_and_a_clients_copy_follow_every_change_as_trees_would() {
    let hidden = ["secret".to_owned()];
    let mut applied = 0;
    for seed in 0..300 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut expected = random_object(random, 3);
        let mut state = RunState::new(Some(State::of(&expected)), hidden.clone().into());
        let mut client = state.visible().unwrap().to_value();
        for _ in 0..30 {
            let change = match (random.usize(..8), random_object(random, 3)) {
                (0, new) => {
                    expected = new;
                    state.replace(&expected)
                }
                (1, Value::Object(keys)) => {
                    let kept = expected.as_object().cloned().unwrap_or_default();
                    expected = kept.into_iter().chain(keys.clone()).collect();
                    state.set_keys(keys)
                }
                _ => {
                    let patch = random_patch(random, &expected);
                    let mut patched = expected.clone();
                    let change = state.patch(&patch);
                    assert_eq!(change.is_some(), json_patch::patch(&mut patched, &patch).is_ok(), "{expected} {patch}");
                    let Some(change) = change else { continue };
                    applied += 1;
                    expected = patched;
                    change
                }
            };
            match change {
                StateChange::None => {}
                StateChange::Snapshot(snapshot) => client = snapshot.to_value(),
                StateChange::Delta(delta) => {
                    let delta: Patch = serde_json::from_str(delta.get()).unwrap();
                    assert!(!delta.iter().any(|operation| operation.path().is_root()), "{delta}");
                    json_patch::patch(&mut client, &delta).unwrap();
                }
            }
            assert_eq!(state.whole().unwrap().to_value(), expected, "seed {seed}");
            assert_eq!(client, State::of(&expected).without(&hidden).to_value(), "seed {seed}");
        }
    }
    assert!(applied > 1000, "{applied}");
}

#[test]
fn a_delta_parses_only_the_keys_that_it_names() {
    let table: Value = (0..1000).map(|id| json!({"id": id})).collect();
    let start = State::of(&json!({"table": table, "secret": {"n": 1}, "from": 1}));
    let mut state = RunState::new(Some(start), ["secret".to_owned()].into());
    let patch = |operation: Value| serde_json::from_value::<Patch>(json!([operation])).unwrap();
    for operation in [
        json!({"op": "move", "from": "/from", "path": "/to"}),
        json!({"op": "replace", "path": "/secret/n", "value": 2}),
        json!({"op": "copy", "from": "/secret/n", "path": "/shown"}),
    ] {
        assert!(!matches!(state.patch(&patch(operation)), None | Some(StateChange::Snapshot(_))));
    }
    assert!(state.weight() < 5_000 && state.hidden_growth() > 0);
    assert!(state.weight_to_patch(&patch(json!({"op": "remove", "path": "/table/0"}))) > 400_000);
}

#[test]
fn order_and_spelling_make_no_difference() {
    let state = |text: &str| State::from_text(text.to_owned()).unwrap();
    assert!(state(r#"{"a":["\u00e9",1.50],"b":{}}"#).says_the_same(&state(r#"{"b":{},"a":["é",1.5]}"#)));
    assert!(!state(r#"{"a":[1]}"#).says_the_same(&state(r#"{"a":[1,2]}"#)));
    assert_eq!(state(r#"{"s\u0065cret":1,"a":2,"secret":3}"#).without(&["secret".to_owned()]).text(), r#"{"a":2}"#);
}

#[test]
fn numbers_that_javascript_changed_come_back_and_edits_stay() {
    let original = json!({"rows": [{"score": 1.0, "id": 9_007_199_254_740_993_u64}, -0.0], "count": 2.0});
    let copy = json!({"rows": [{"id": 9_007_199_254_740_992_u64, "score": 1}, 0, 7], "count": 3});
    let restored = State::of(&copy).with_numbers_of(&State::of(&original));
    assert_eq!(restored.text(), r#"{"rows":[{"id":9007199254740993,"score":1.0},-0.0,7],"count":3}"#);
}
