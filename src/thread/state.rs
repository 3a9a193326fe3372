//! What a request's `state` does to the stored one.

use super::HistorySource;
use crate::agui::State;

/// The client's keys are laid over the stored ones, or on a branching thread replace all that it can see.
/// A state that is not an object can only replace or be replaced.
pub fn merge_state(
    stored: Option<State>,
    clients: Option<&State>,
    history: HistorySource,
    hidden_keys: &[String],
) -> Option<State> {
    let Some(clients) = clients else { return stored };
    let Some((mut members, changes)) = stored.as_ref().and_then(State::members).zip(clients.members()) else {
        return Some(clients.clone());
    };
    if history == HistorySource::Branch {
        members.0.retain(|key, _| changes.0.contains_key(key) || hidden_keys.contains(key));
    }
    members.0.extend(changes.0);
    let merged = State::of(&members);
    // Most often the client has sent all of it, and then one text can serve for both.
    Some(if merged == *clients { clients.clone() } else { merged })
}
