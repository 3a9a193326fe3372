//! A server's own copy of a thread. AG-UI can neither read it nor take a turn out of it, so a copy that no longer
//! matches the thread is left behind, and the conversation goes on under a new thread id.

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::agui::Role;
use crate::upstream::{Call, Link};

/// What a server has shown that it does with `messages`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reads {
    /// It keeps a history, and adds whichever messages that lacks, as Mastra does.
    AllThatIsNew,
    /// It keeps a history, and adds only the last turn, as Agno and 10xGraph do.
    LastTurn,
}

/// This is kept with the thread.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerCopy {
    /// `None` for a server that has given no sign of keeping a history.
    #[serde(skip_serializing_if = "Option::is_none")]
    reads: Option<Reads>,
    /// The id that has taken the place of the thread's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<String>,
    /// If the server has a copy, that holds turns which were set aside, or lacks some that it never saw.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_outdated: bool,
    /// This turn is the first under `thread`.
    #[serde(skip)]
    is_new: bool,
    /// This turn is an edit or a regenerate.
    #[serde(skip)]
    goes_back: bool,
}

impl ServerCopy {
    const TENXGRAPH_PATH: &str = "/v1/ag-ui";
    const AGNO_PATH: &str = "/agui";

    pub fn for_call(call: &Call<'_>, link: &Link) -> Self {
        let mut copy = call.memo.and_then(|memo| Self::deserialize(memo).ok()).unwrap_or_default();
        copy.goes_back = call.rewound && !call.moved && call.resume.is_empty();
        copy.is_outdated |= (call.rewound || call.moved) && !call.first;
        // A server that is new to the thread has answered nothing yet, so its address has to tell.
        let is_guessed = call.moved && (is_at(link, Self::TENXGRAPH_PATH) || is_at(link, Self::AGNO_PATH));
        // The answer to a pause or a call has to reach the copy that waits for it.
        let last = call.history.iter().rfind(|message| message.role != Role::Activity);
        let begins_a_turn = call.rewound || last.is_some_and(|last| last.role == Role::User);
        if copy.is_outdated && call.resume.is_empty() && begins_a_turn && (copy.reads.is_some() || is_guessed) {
            copy = Self { thread: Some(call.run.to_owned()), is_outdated: false, is_new: true, ..copy };
        }
        copy
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.reads.is_some() || self.thread.is_some() || self.is_outdated
    }

    pub fn thread(&self) -> Option<&str> {
        self.thread.as_deref()
    }

    /// Whether the earlier turns reach the server only if this one quotes them.
    pub fn needs_retelling(&self) -> bool {
        self.is_new && self.reads != Some(Reads::AllThatIsNew)
    }

    /// Whether the server may take this turn for one that it has answered already.
    pub fn may_pass_over_the_turn(&self) -> bool {
        self.goes_back && self.is_outdated && self.reads.is_none()
    }

    pub fn note(&mut self, reads: Reads) {
        self.reads = Some(reads);
    }

    /// 10xGraph's events are like any server's, but it stamps its responses.
    pub fn note_response(&mut self, link: &Link, headers: &HeaderMap) {
        if headers.contains_key("x-timestamp") && is_at(link, Self::TENXGRAPH_PATH) {
            self.note(Reads::LastTurn);
        }
    }
}

fn is_at(link: &Link, path: &str) -> bool {
    link.url(&[]).path().trim_end_matches('/').ends_with(path)
}
