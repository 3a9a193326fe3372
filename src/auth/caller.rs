use sha2::{Digest, Sha256};

use crate::refusal::{Cause, Refusal};
use crate::store::Thread;

/// The verified caller.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// Unique across credential sources, and what owns a thread: `jwt:alice`, `key:batch-job` or `anonymous`.
    pub owner: String,
}

impl Caller {
    const ANONYMOUS: &str = "anonymous";

    pub fn anonymous() -> Self {
        Self { owner: Self::ANONYMOUS.to_owned() }
    }

    pub fn is_anonymous(&self) -> bool {
        self.owner == Self::ANONYMOUS
    }

    pub fn require_owner_of(&self, thread: &Thread) -> Result<(), Refusal> {
        if thread.owner != self.owner {
            return Err(Cause::Forbidden.because("the thread belongs to another caller"));
        }
        Ok(())
    }

    /// The name that an upstream knows the caller by: a token's subject as it is, and `key:` before an API key's.
    pub fn user_id(&self) -> &str {
        match self.owner.strip_prefix("jwt:") {
            // A subject that looks like another source's name keeps its prefix, so no two callers share a name.
            Some(subject)
                if subject != Self::ANONYMOUS && !subject.starts_with("key:") && !subject.starts_with("jwt:") =>
            {
                subject
            }
            _ => &self.owner,
        }
    }

    /// The caller whose [`Caller::user_id`] is `name`.
    pub fn of_user_id(name: &str) -> Self {
        let is_owner = name == Self::ANONYMOUS || name.starts_with("key:") || name.starts_with("jwt:");
        Self { owner: if is_owner { name.to_owned() } else { format!("jwt:{name}") } }
    }

    /// 32 hex digits that stand for the caller, for providers that should not learn who that is.
    pub fn pseudonym(&self) -> String {
        hex::encode(&Sha256::digest(&self.owner)[..16])
    }
}
