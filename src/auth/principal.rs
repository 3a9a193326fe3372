//! Who is acting, and with what permissions.

use super::Caller;
use crate::refusal::{Cause, Refusal};
use crate::store::FileQuota;
use crate::thread::Thread;
use crate::toml_reader::Secret;

#[derive(Clone, Debug)]
pub struct Principal {
    pub caller: Caller,
    pub permissions: Vec<String>,
    /// The JWT that the caller showed. Other credentials are the gateway's own, so they are never kept or passed on.
    pub token: Option<Secret>,
    /// Where a caller who is not signed in comes from, such as `ip:192.0.2.1`. Limits count by it.
    pub address: Option<String>,
    /// The caller has shown the token that a gateway without `[auth]` prints.
    pub is_local_operator: bool,
}

impl Principal {
    pub fn new(caller: Caller, permissions: Vec<String>) -> Self {
        Self { caller, permissions, token: None, address: None, is_local_operator: false }
    }

    pub fn anonymous() -> Self {
        Self::new(Caller::anonymous(), Vec::new())
    }

    /// The same caller, under the name that the upstream of their `thread` knows.
    pub fn in_thread(&self, thread: &Thread) -> Self {
        Self { caller: Caller::of_thread(thread), ..self.clone() }
    }

    pub fn for_new_thread(&self) -> Self {
        Self { caller: self.caller.clone().for_new_thread(), ..self.clone() }
    }

    pub fn name_for_limits(&self) -> &str {
        self.address.as_deref().unwrap_or(&self.caller.owner)
    }

    pub fn file_quota(&self, bytes: usize) -> FileQuota {
        FileQuota { bytes, address: self.address.clone(), counts_by_owner: !self.caller.is_anonymous() }
    }

    pub fn has(&self, permission: Option<&str>) -> bool {
        permission.is_none_or(|permission| self.permissions.iter().any(|held| held == permission))
    }

    pub fn require(&self, permission: Option<&str>) -> Result<(), Refusal> {
        match permission.filter(|_| !self.has(permission)) {
            Some(permission) => Err(Cause::Forbidden.because(format!("the {permission} permission is required"))),
            None => Ok(()),
        }
    }
}
