use sha2::{Digest, Sha256};

use crate::refusal::{Cause, Refusal};
use crate::thread::Thread;

/// The verified caller.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// Unique across credential sources, and what owns a thread: `jwt:alice`, `key:batch-job`, `anonymous`, or
    /// `jwt.partners:alice` from a provider that has a name.
    pub owner: String,
}

impl Caller {
    const ANONYMOUS: &str = "anonymous";

    pub fn anonymous() -> Self {
        Self { owner: Self::ANONYMOUS.to_owned() }
    }

    pub(super) fn of_token(provider: Option<&str>, subject: &str) -> Self {
        Self { owner: provider.map_or_else(|| format!("jwt:{subject}"), |name| format!("jwt.{name}:{subject}")) }
    }

    pub fn is_anonymous(&self) -> bool {
        self.owner == Self::ANONYMOUS
    }

    pub fn require_owner_of(&self, thread: &Thread) -> Result<(), Refusal> {
        if thread.owner != self.owner {
            let mut refusal = Cause::Forbidden.because("the thread belongs to another caller");
            refusal.0.thread = Some((thread.id.clone(), thread.owner.clone()));
            return Err(refusal);
        }
        Ok(())
    }

    /// The name that an upstream knows the caller by: a token's subject as it is, and `key:` before an API key's.
    pub fn user_id(&self) -> &str {
        match self.owner.strip_prefix("jwt:") {
            // A subject that looks like another source's name keeps its prefix, so no two callers share a name.
            Some(subject) if !Self::is_owner(subject) => subject,
            _ => &self.owner,
        }
    }

    /// The caller whose [`Caller::user_id`] is `name`.
    pub fn of_user_id(name: &str) -> Self {
        Self { owner: if Self::is_owner(name) { name.to_owned() } else { format!("jwt:{name}") } }
    }

    /// Whether `name` has the form of an owner.
    pub fn is_owner(name: &str) -> bool {
        let source = name.split_once(':').map_or("", |(source, _)| source);
        name == Self::ANONYMOUS || source == "key" || source == "jwt" || source.starts_with("jwt.")
    }

    /// 32 hex digits that stand for the caller, for providers that should not learn who that is.
    pub fn pseudonym(&self) -> String {
        hex::encode(&Sha256::digest(&self.owner)[..16])
    }
}
