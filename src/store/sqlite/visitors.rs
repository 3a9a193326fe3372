use std::slice;

use async_trait::async_trait;
use rusqlite::params;

use super::{Sqlite, ledger};
use crate::clock::Millis;
use crate::store::ledger::digest_of;
use crate::store::visitors::{FOR_GOOD, with_details};
use crate::store::{AuditEvent, Claimed, Result, Visitors};

#[async_trait]
impl Visitors for Sqlite {
    async fn claim_visitor(&self, visitor: &str, event: AuditEvent, asked_at: Millis) -> Result<Claimed> {
        let (visitor, heir) = (visitor.to_owned(), event.caller.clone());
        self.add("claim", 0, move |db| {
            if ledger::is_erased(db, &visitor, FOR_GOOD)? {
                return Ok(Claimed::Before);
            }
            if ledger::is_erased(db, &heir, asked_at)? {
                return Ok(Claimed::Erased);
            }
            db.execute("REPLACE INTO erasures VALUES (?, ?)", params![digest_of(&visitor), FOR_GOOD])?;
            db.execute("DELETE FROM grants WHERE owner = ?", [&visitor])?;
            let threads = db.execute("UPDATE threads SET owner = ? WHERE owner = ?", [&heir, &visitor])?;
            let files = db.execute("UPDATE files SET caller = ? WHERE caller = ?", [&heir, &visitor])?;
            let event = with_details(&event, &visitor, threads, files);
            ledger::record(db, slice::from_ref(&event))?;
            Ok(Claimed::Now { threads, files, event })
        })
        .await
    }

    async fn is_claimed(&self, visitor: &str) -> Result<bool> {
        let visitor = visitor.to_owned();
        self.read("read", move |db| ledger::is_erased(db, &visitor, FOR_GOOD)).await
    }
}
