//! Which item an event continues when it does not say. The agent and each of its subagents have a lane of their own.

use std::collections::HashMap;

use super::event::Family;
use crate::agui::Reason;
use crate::upstream::UpstreamError;

#[derive(Default)]
pub struct Lane {
    /// The key of each family's latest item.
    latest: [String; 3],
    /// The family whose latest item came in chunks. Nothing ends such an item but another event in its lane.
    pub chunked: Option<Family>,
}

impl Lane {
    pub fn latest(&self, family: Family) -> &str {
        &self.latest[family as usize]
    }

    pub fn set_latest(&mut self, family: Family, key: String) {
        self.latest[family as usize] = key;
    }

    /// Whether a chunk with this id, or with none, continues the lane's open item.
    pub fn is_continued_by(&self, family: Family, id: Option<&str>) -> bool {
        self.chunked == Some(family) && id.is_none_or(|id| id == self.latest(family))
    }
}

#[derive(Default)]
pub struct Lanes {
    own: Lane,
    subagents: HashMap<String, Lane>,
}

impl Lanes {
    pub fn get(&self, owner: Option<&str>) -> &Lane {
        owner.and_then(|owner| self.subagents.get(owner)).unwrap_or(&self.own)
    }

    /// `None` for a subagent that has opened nothing.
    pub fn get_mut(&mut self, owner: Option<&str>) -> Option<&mut Lane> {
        match owner {
            Some(owner) => self.subagents.get_mut(owner),
            None => Some(&mut self.own),
        }
    }

    pub fn open(&mut self, owner: Option<&str>) -> &mut Lane {
        match owner {
            Some(owner) => self.subagents.entry(owner.to_owned()).or_default(),
            None => &mut self.own,
        }
    }

    pub fn close(&mut self, owner: &str) {
        self.subagents.remove(owner);
    }

    /// The subagent whose item a chunk without attribution continues, if it does not continue the agent's own.
    pub fn owner_of_chunk(&self, family: Family, id: Option<&str>) -> Result<Option<&str>, UpstreamError> {
        if self.own.is_continued_by(family, id) {
            return Ok(None);
        }
        let mut owners = self.subagents.iter().filter(|(_, lane)| lane.is_continued_by(family, id));
        match (owners.next(), owners.next()) {
            (Some(_), Some(_)) => {
                Err(UpstreamError::new(Reason::Malformed, "a chunk could continue the items of several subagents"))
            }
            (only, _) => Ok(only.map(|(owner, _)| owner.as_str())),
        }
    }
}
