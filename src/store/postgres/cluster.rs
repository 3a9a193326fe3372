//! The statements that replicas coordinate by. They poll, which survives lost connections without any bookkeeping.

use std::time::Duration;

use async_trait::async_trait;
use tokio_postgres::Row;

use super::Postgres;
use super::client::{Client, query};
use super::pools::{Lane, put_back};
use super::sql::escape;
use crate::store::ledger::digest_of;
use crate::store::{Cluster, LEASE, PIECE_SIZE, Result, Signal};
use crate::thread::Thread;

#[async_trait]
impl Cluster for Postgres {
    async fn renew(&self, run_uuids: &[String]) -> Result<Vec<String>> {
        // A lease that is locked is about to end or be taken, and waiting for it would hold up all the others.
        let sql = "WITH renewed AS (
                       UPDATE leases SET expires_at = clock_timestamp() + make_interval(secs => $2)
                       WHERE thread IN (SELECT thread FROM leases WHERE run_uuid = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)
                   )
                   SELECT run_uuid FROM leases WHERE run_uuid = ANY($1)";
        let rows = self.pools.query(Lane::Control, "renew", sql, &[&run_uuids, &LEASE.as_secs_f64()]).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn revoke(&self, thread: &Thread, silence: Duration) -> Result<()> {
        let sql = "DELETE FROM leases USING threads WHERE thread = number AND id = $1 AND uuid = $2
                   AND expires_at <= clock_timestamp() + make_interval(secs => $3)";
        let time_left = LEASE.saturating_sub(silence).as_secs_f64();
        let id = escape(&thread.id);
        self.pools.query(Lane::Requests, "release", sql, &[&id, &thread.uuid, &time_left]).await.map(drop)
    }

    async fn announce(&self, replica: &str, ready_for: Duration) -> Result<bool> {
        let sql = "WITH own AS (
                       INSERT INTO replicas VALUES ($1, now() + make_interval(secs => $2))
                       ON CONFLICT (replica) DO UPDATE SET ready_until = excluded.ready_until
                   )
                   SELECT FROM replicas WHERE replica != $1 AND ready_until > now() LIMIT 1";
        let others = self.pools.query(Lane::Control, "signal", sql, &[&replica, &ready_for.as_secs_f64()]).await?;
        Ok(!others.is_empty())
    }

    async fn spend(
        &self,
        account: &str,
        period: Duration,
        burst: u32,
    ) -> Result<std::result::Result<Duration, Duration>> {
        let sql = "WITH spent AS (
                       INSERT INTO rates VALUES ($1, now() + make_interval(secs => $2))
                       ON CONFLICT (digest) DO UPDATE
                       SET paid_until = greatest(rates.paid_until, clock_timestamp()) + make_interval(secs => $2)
                       WHERE rates.paid_until <= clock_timestamp() + make_interval(secs => $3)
                       RETURNING paid_until
                   )
                   SELECT EXISTS (SELECT FROM spent), extract(epoch FROM coalesce(
                       (SELECT paid_until FROM spent),
                       (SELECT paid_until + make_interval(secs => $2) FROM rates WHERE digest = $1),
                       now()
                   ) - clock_timestamp())::float8";
        let slack = period.as_secs_f64() * f64::from(burst.saturating_sub(1));
        let rows =
            self.pools.query(Lane::Commits, "rate", sql, &[&digest_of(account), &period.as_secs_f64(), &slack]).await?;
        let Some(row) = rows.first() else { return Ok(Err(period)) };
        let debt = Duration::try_from_secs_f64(row.try_get(1)?).unwrap_or_default();
        Ok(if row.try_get(0)? { Ok(debt) } else { Err(debt) })
    }

    async fn hold(&self, id: &str, budgets: &[String], tokens: u64, time: Duration) -> Result<Vec<u64>> {
        let digests: Vec<_> = budgets.iter().map(|budget| digest_of(budget)).collect();
        let (sql, tokens) = ("SELECT hold_tokens($1, $2, $3, $4)", tokens.cast_signed());
        let rows =
            self.pools.query(Lane::Commits, "budget", sql, &[&id, &digests, &tokens, &time.as_secs_f64()]).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, i64>(0)?.unsigned_abs())).collect()
    }

    async fn renew_holds(&self, ids: &[String], time: Duration) -> Result<()> {
        let sql = "UPDATE holds SET expires_at = clock_timestamp() + make_interval(secs => $2)
                   WHERE (id, budget) IN (SELECT id, budget FROM holds WHERE id = ANY($1) FOR UPDATE SKIP LOCKED)";
        self.pools.query(Lane::Control, "renew", sql, &[&ids, &time.as_secs_f64()]).await.map(drop)
    }

    async fn end_hold(&self, id: &str) -> Result<()> {
        self.pools.query(Lane::Commits, "budget", "DELETE FROM holds WHERE id = $1", &[&id]).await.map(drop)
    }

    async fn changed_threads(&self, known: &[(String, String, i64)]) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT known.uuid, coalesce(threads.version, 0)
                   FROM unnest($1::text[], $2::text[], $3::bigint[]) AS known (id, uuid, version)
                   LEFT JOIN threads ON (threads.id, threads.uuid) = (known.id, known.uuid)
                   WHERE coalesce(threads.version, 0) != known.version";
        let ids = Vec::from_iter(known.iter().map(|(id, ..)| escape(id)));
        let (uuids, versions): (Vec<_>, Vec<i64>) = known.iter().map(|(_, uuid, version)| (uuid, version)).unzip();
        let rows = self.pools.query(Lane::Requests, "follow", sql, &[&ids, &uuids, &versions]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn signal(&self, run_uuids: &[String], signal: Signal) -> Result<()> {
        let sql = "INSERT INTO signals SELECT unnest($1::text[]), $2
                   ON CONFLICT (run_uuid, cancel) DO UPDATE SET sent_at = now()";
        self.pools.query(Lane::Requests, "signal", sql, &[&run_uuids, &(signal == Signal::Stop)]).await.map(drop)
    }

    async fn signals(&self) -> Result<Vec<(String, Signal)>> {
        let sql = "SELECT run_uuid, cancel FROM signals WHERE CASE
                       WHEN cancel THEN run_uuid IN (SELECT run_uuid FROM leases) ELSE sent_at > now() - interval '30s'
                   END";
        let read = |row: &Row| Ok((row.try_get(0)?, if row.try_get(1)? { Signal::Stop } else { Signal::Watch }));
        self.pools.query(Lane::Control, "signal", sql, &[]).await?.iter().map(read).collect()
    }

    async fn clear_watch_signals(&self, run_uuids: &[String]) -> Result<()> {
        let sql = "DELETE FROM signals WHERE run_uuid = ANY($1) AND NOT cancel";
        self.pools.query(Lane::Control, "signal", sql, &[&run_uuids]).await.map(drop)
    }

    async fn is_stopping(&self, run_uuid: &str) -> Result<bool> {
        let sql = "SELECT FROM signals WHERE run_uuid = $1 AND cancel";
        Ok(!self.pools.query(Lane::Requests, "signal", sql, &[&run_uuid]).await?.is_empty())
    }

    async fn put_piece(&self, (id, uuid): (&str, &str), run_uuid: &str, number: i64, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO pieces (run_uuid, number, body, thread)
                   SELECT $1, $2, $3, number FROM threads WHERE id = $4 AND uuid = $5 ON CONFLICT DO NOTHING";
        let work = |client: Client| async move {
            query(&client, sql, &[&run_uuid, &number, &bytes, &escape(id), &uuid]).await?;
            put_back(client, bytes.len());
            Ok(())
        };
        self.pools.run(Lane::Requests, "journal", work).await
    }

    async fn piece_sizes(&self, run_uuid: &str) -> Result<Vec<usize>> {
        let sql = "WITH unbroken AS (
                       SELECT number, size FROM (
                           SELECT number, octet_length(body) AS size, row_number() OVER (ORDER BY number) AS n
                           FROM pieces WHERE run_uuid = $1
                       ) AS stored WHERE number = n - 1
                   ),
                   dropped AS (DELETE FROM pieces WHERE run_uuid = $1 AND number >= (SELECT count(*) FROM unbroken))
                   SELECT size FROM unbroken ORDER BY number";
        let rows = self.pools.query(Lane::Requests, "journal", sql, &[&run_uuid]).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, i32>(0)?.unsigned_abs() as usize)).collect()
    }

    async fn pieces(&self, run_uuid: &str, number: i64) -> Result<(Vec<Vec<u8>>, bool)> {
        // Only an unbroken sequence is any use, and a crash of the database empties this table.
        let sql = "SELECT ARRAY (
                       SELECT body FROM (
                           SELECT body, number, row_number() OVER earlier AS n,
                               sum(octet_length(body)) OVER earlier - octet_length(body) AS bytes_before
                           FROM pieces WHERE run_uuid = $1 AND number >= $2 WINDOW earlier AS (ORDER BY number)
                       ) AS later WHERE number = $2 + n - 1 AND bytes_before < $3 ORDER BY number
                   ), EXISTS (SELECT FROM leases WHERE run_uuid = $1 AND expires_at > clock_timestamp())";
        let work = |client: Client| async move {
            let rows = query(&client, sql, &[&run_uuid, &number, &(PIECE_SIZE as i64)]).await?;
            let Some(row) = rows.first() else { return Ok((Vec::new(), false)) };
            let pieces: Vec<Vec<u8>> = row.try_get(0)?;
            put_back(client, pieces.iter().map(Vec::len).sum());
            Ok((pieces, row.try_get(1)?))
        };
        self.pools.run(Lane::Requests, "journal", work).await
    }
}
