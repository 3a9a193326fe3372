//! The accounts that callers have connected to MCP servers, and the gateway's registrations there. Both come sealed.

use async_trait::async_trait;

use super::Result;
use crate::clock::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredGrant {
    pub owner: String,
    pub server: String,
    /// New with each change of `sealed`, which is made only to the version that was read.
    pub version: String,
    pub connected_at: Millis,
    pub used_at: Millis,
    /// With spaces between them.
    pub scopes: String,
    pub sealed: Vec<u8>,
}

#[async_trait]
pub trait Grants: Send + Sync {
    /// By the server's name.
    async fn grants(&self, owner: &str) -> Result<Vec<StoredGrant>>;

    /// Replaces any that the owner has for that server. `false` if the owner is being erased.
    async fn put_grant(&self, grant: StoredGrant, asked_at: Millis) -> Result<bool>;

    /// Says whether this process alone may now renew that version, for so many milliseconds.
    async fn lock_grant(&self, grant: &StoredGrant, for_millis: i64) -> Result<bool>;

    /// Puts `new` in the place of the grant with `version`, if that is still there, and ends its lock.
    async fn renew_grant(&self, version: &str, new: StoredGrant) -> Result<()>;

    async fn note_use_of_grant(&self, grant: &StoredGrant) -> Result<()>;

    /// All of the owner's, or only the one with `version`. Returns how many have gone.
    async fn delete_grants(&self, owner: &str, version: Option<&str>) -> Result<usize>;

    /// Drops some of the grants that were last used before `before`. Returns how many.
    async fn sweep_grants(&self, before: Millis) -> Result<usize>;

    async fn registration(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// Does nothing if there is one already. It also drops those that have expired.
    async fn add_registration(&self, id: &str, sealed: Vec<u8>, expires_at: Millis) -> Result<()>;

    async fn delete_registration(&self, id: &str) -> Result<()>;
}
