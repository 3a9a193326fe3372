//! Whose a thread is, and the name that upstreams and tool servers are told.

use sha2::{Digest, Sha256};

use crate::agui::mint_id;
use crate::refusal::{Cause, Refusal};
use crate::thread::Thread;

const ANONYMOUS: &str = "anonymous";

/// The verified caller.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// Unique across credential sources, and what owns a thread: `jwt:alice`, `key:batch-job`, `proxy:alice`,
    /// `visitor:<id>`, `anonymous`, or `jwt.partners:alice` from a provider that has a name.
    pub owner: String,
    /// The name under which the upstream of the thread at hand knows the caller, where that is not the caller's own.
    known_as: Option<String>,
}

impl Caller {
    pub fn new(owner: String) -> Self {
        Self { owner, known_as: None }
    }

    pub fn anonymous() -> Self {
        Self::new(ANONYMOUS.to_owned())
    }

    pub(super) fn of_token(provider: Option<&str>, subject: &str) -> Self {
        Self::new(provider.map_or_else(|| format!("jwt:{subject}"), |name| format!("jwt.{name}:{subject}")))
    }

    /// The thread's owner, as its upstream knows them.
    pub fn of_thread(thread: &Thread) -> Self {
        Self::new(thread.owner.clone()).known_as(thread.machine.user())
    }

    /// The caller whose [`Caller::user_id`] is `name`.
    pub fn of_user_id(name: &str) -> Self {
        match source_of(name) {
            Some(ANONYMOUS) => Self::anonymous().known_as(Some(name)),
            Some(_) => Self::new(name.to_owned()),
            None => Self::of_token(None, name),
        }
    }

    pub fn known_as(self, name: Option<&str>) -> Self {
        Self { known_as: name.map(str::to_owned), ..self }
    }

    /// Nothing tells one caller without a credential from another, so each is a different user in each new thread.
    pub fn for_new_thread(self) -> Self {
        match self.is_anonymous() {
            true => self.known_as(Some(&format!("{ANONYMOUS}:{}", mint_id()))),
            false => self,
        }
    }

    /// The thread keeps a name that does not follow from its owner, or will not once a visitor has been claimed.
    pub fn new_thread(&self, id: &str, agent: &str) -> Thread {
        let mut thread = Thread::new(id, &self.owner, agent);
        if !self.is_signed_in() {
            thread.machine.keep_user(self.user_id());
        }
        thread
    }

    pub fn is_anonymous(&self) -> bool {
        self.owner == ANONYMOUS
    }

    pub fn is_visitor(&self) -> bool {
        source_of(&self.owner) == Some("visitor")
    }

    pub fn is_signed_in(&self) -> bool {
        !self.is_anonymous() && !self.is_visitor()
    }

    pub fn require_owner_of(&self, thread: &Thread) -> Result<(), Refusal> {
        if thread.owner != self.owner {
            let mut refusal = Cause::Forbidden.because("the thread belongs to another caller");
            refusal.0.thread = Some((thread.id.clone(), thread.owner.clone()));
            return Err(refusal);
        }
        Ok(())
    }

    /// A token's subject as it is, and any other caller's whole name.
    pub fn own_name(&self) -> &str {
        match self.owner.strip_prefix("jwt:") {
            // A subject that looks like another source's name keeps its prefix, so no two callers share a name.
            Some(subject) if !Self::is_owner(subject) => subject,
            _ => &self.owner,
        }
    }

    /// The one name that upstreams and tool servers are told. No two people have the same.
    pub fn user_id(&self) -> &str {
        self.known_as.as_deref().unwrap_or_else(|| self.own_name())
    }

    /// Whether `name` has the form of an owner.
    pub fn is_owner(name: &str) -> bool {
        source_of(name).is_some()
    }

    /// 32 hex digits that stand for the caller, for providers that should not learn who that is.
    pub fn pseudonym(&self) -> String {
        hex::encode(&Sha256::digest(self.known_as.as_ref().unwrap_or(&self.owner))[..16])
    }
}

fn source_of(name: &str) -> Option<&str> {
    let (source, _) = name.split_once(':').or((name == ANONYMOUS).then_some((name, "")))?;
    (matches!(source, ANONYMOUS | "visitor" | "key" | "proxy" | "jwt") || source.starts_with("jwt.")).then_some(source)
}
