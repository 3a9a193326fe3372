//! Uploads.

use std::collections::HashMap;

use async_trait::async_trait;

use super::Result;
use super::ledger::digest_of;
use crate::clock::Millis;

#[async_trait]
pub trait Files: Send + Sync {
    /// `asked_at` is when the upload began.
    async fn put_file(&self, file: File, quota: FileQuota, asked_at: Millis) -> Result<Put>;

    async fn file(&self, id: &str, owner: &str) -> Result<Option<File>>;

    /// Up to `limit` of the owner's files, in the order of their ids from the one after `after`.
    async fn files(&self, owner: &str, after: &str, limit: u32) -> Result<Vec<FileSummary>>;

    /// Returns false if `owner` has no such file. Threads that name it go on without it.
    async fn delete_file(&self, id: &str, owner: &str) -> Result<bool>;

    /// The size of each of these files that `owner` has.
    async fn file_sizes(&self, ids: Vec<String>, owner: &str) -> Result<HashMap<String, usize>>;
}

/// What a caller's files may come to together.
#[derive(Clone, Debug)]
pub struct FileQuota {
    pub bytes: usize,
    /// Of a caller who is not signed in. All uploads from there count together, for as long as they are kept.
    pub address: Option<String>,
    /// Not for the owner that all anonymous callers share.
    pub counts_by_owner: bool,
}

impl FileQuota {
    #[cfg(test)]
    pub fn of_owner(bytes: usize) -> Self {
        Self { bytes, address: None, counts_by_owner: true }
    }

    /// What is stored in place of the address.
    pub(super) fn origin(&self) -> Option<String> {
        self.address.as_deref().map(digest_of)
    }

    /// The keys in `file_totals` that must each have room.
    pub(super) fn accounts(&self, owner: &str) -> Vec<String> {
        self.origin().into_iter().chain(self.counts_by_owner.then(|| owner.to_owned())).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Stored,
    OverQuota,
    /// The owner has this many files, which is all that the quota allows.
    TooMany(i64),
    /// See [`Ledger::fence`](super::Ledger::fence).
    Erased,
}

impl Put {
    /// Whether `size` more bytes fit beside an owner's `files`, which have `bytes` together.
    pub(super) fn within(quota: usize, size: usize, (files, bytes): (i64, i64)) -> Self {
        const QUOTA_PER_FILE: usize = 64 << 10;
        let most_files = (quota / QUOTA_PER_FILE).max(10_000) as i64;
        if bytes as usize + size > quota {
            Self::OverQuota
        } else if files >= most_files {
            Self::TooMany(most_files)
        } else {
            Self::Stored
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub id: String,
    pub owner: String,
    pub name: Option<String>,
    pub mime_type: String,
    pub created_at: Millis,
    pub body: bytes::Bytes,
}

impl File {
    /// As much as is kept of a name or a type.
    pub fn short(text: &str) -> String {
        text.chars().filter(|c| *c != '\0').take(255).collect()
    }
}

/// A file without its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct FileSummary {
    pub id: String,
    pub name: Option<String>,
    pub mime_type: String,
    pub created_at: Millis,
    pub size: usize,
}
