use std::slice;

use async_trait::async_trait;

use super::client::{Client, Params, query};
use super::pools::Lane;
use super::sql::escape;
use super::{Postgres, ledger};
use crate::clock::Millis;
use crate::store::ledger::digest_of;
use crate::store::visitors::{FOR_GOOD, with_details};
use crate::store::{AuditEvent, Claimed, Result, Visitors};

#[async_trait]
impl Visitors for Postgres {
    async fn claim_visitor(&self, visitor: &str, event: AuditEvent, asked_at: Millis) -> Result<Claimed> {
        let (event, heir) = (&event, &event.caller);
        let work = |mut client: Client| async move {
            let db = client.transaction().await?;
            if ledger::is_erased(&db, heir, asked_at).await? {
                return Ok(Claimed::Erased);
            }
            if query(&db, ledger::FENCE, &[&digest_of(visitor), &FOR_GOOD, &FOR_GOOD]).await?.is_empty() {
                return Ok(Claimed::Before);
            }
            query(&db, "DELETE FROM grants WHERE owner = $1", &[&escape(visitor)]).await?;
            let names: Params<'_> = &[&escape(heir), &escape(visitor)];
            let threads = query(&db, "UPDATE threads SET owner = $1 WHERE owner = $2 RETURNING 1", names).await?.len();
            let files = query(&db, "UPDATE files SET caller = $1 WHERE caller = $2 RETURNING 1", names).await?.len();
            let event = with_details(event, visitor, threads, files);
            ledger::record(&db, slice::from_ref(&event)).await?;
            db.commit().await?;
            Ok(Claimed::Now { threads, files, event })
        };
        self.pools.run(Lane::Requests, "claim", work).await
    }

    async fn is_claimed(&self, visitor: &str) -> Result<bool> {
        let sql = "SELECT FROM erasures WHERE digest = $1 AND until = $2";
        Ok(!self.pools.query(Lane::Requests, "read", sql, &[&digest_of(visitor), &FOR_GOOD]).await?.is_empty())
    }
}
