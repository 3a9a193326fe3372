//! The statements that replicas coordinate by. They poll, which survives lost connections without any bookkeeping.

use std::time::Duration;

use async_trait::async_trait;

use super::connection::escape;
use super::{LEASE_SECONDS, Postgres};
use crate::store::{Cluster, Result, Signal};

#[async_trait]
impl Cluster for Postgres {
    async fn ping(&self) -> Result<()> {
        self.query("ping", "SELECT 1", &[]).await.map(drop)
    }

    async fn renew(&self, tokens: &[String]) -> Result<Vec<String>> {
        let sql = "UPDATE leases SET expires_at = clock_timestamp() + make_interval(secs => $2)
                   WHERE token = ANY($1) AND expires_at > clock_timestamp() RETURNING token";
        self.query("renew", sql, &[&tokens, &LEASE_SECONDS]).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn spend(
        &self,
        account: &str,
        period: Duration,
        burst: u32,
    ) -> Result<std::result::Result<Duration, Duration>> {
        let sql = "WITH spent AS (
                       INSERT INTO rates VALUES ($1, now() + make_interval(secs => $2))
                       ON CONFLICT (account) DO UPDATE
                       SET paid_until = greatest(rates.paid_until, clock_timestamp()) + make_interval(secs => $2)
                       WHERE rates.paid_until <= clock_timestamp() + make_interval(secs => $3)
                       RETURNING paid_until
                   )
                   SELECT EXISTS (SELECT FROM spent), extract(epoch FROM coalesce(
                       (SELECT paid_until FROM spent),
                       (SELECT paid_until + make_interval(secs => $2) FROM rates WHERE account = $1),
                       now()
                   ) - clock_timestamp())::float8";
        let slack = period.as_secs_f64() * f64::from(burst.saturating_sub(1));
        let rows = self.query("rate", sql, &[&escape(account), &period.as_secs_f64(), &slack]).await?;
        let Some(row) = rows.first() else { return Ok(Err(period)) };
        let debt = Duration::try_from_secs_f64(row.try_get(1)?).unwrap_or_default();
        Ok(if row.try_get(0)? { Ok(debt) } else { Err(debt) })
    }

    async fn signal(&self, token: &str, signal: Signal) -> Result<()> {
        let sql = "INSERT INTO signals VALUES ($1, $2) ON CONFLICT (token, cancel) DO UPDATE SET sent_at = now()";
        self.query("signal", sql, &[&token, &(signal == Signal::Cancel)]).await.map(drop)
    }

    async fn take_signals(&self, is_mine: &(dyn for<'t> Fn(&'t str) -> bool + Sync)) -> Result<Vec<(String, Signal)>> {
        let waiting =
            self.query("signal", "SELECT token FROM signals WHERE sent_at > now() - interval '30s'", &[]).await?;
        let mine: Vec<&str> =
            waiting.iter().filter_map(|row| row.try_get::<_, &str>(0).ok()).filter(|token| is_mine(token)).collect();
        if mine.is_empty() {
            return Ok(Vec::new());
        }
        let taken =
            self.query("signal", "DELETE FROM signals WHERE token = ANY($1) RETURNING token, cancel", &[&mine]).await?;
        taken
            .iter()
            .map(|row| Ok((row.try_get(0)?, if row.try_get(1)? { Signal::Cancel } else { Signal::Watch })))
            .collect()
    }

    async fn put_piece(&self, token: &str, number: i64, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO pieces VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.query("journal", sql, &[&token, &number, &bytes]).await.map(drop)
    }

    async fn pieces(&self, token: &str, number: i64) -> Result<(Vec<Vec<u8>>, bool)> {
        // Only an unbroken sequence is any use, and a crash of the database empties this table.
        let sql = "SELECT ARRAY (
                       SELECT body FROM (
                           SELECT body, number, row_number() OVER (ORDER BY number) AS n
                           FROM pieces WHERE token = $1 AND number >= $2
                       ) AS later WHERE number = $2 + n - 1 ORDER BY number
                   ), EXISTS (SELECT FROM leases WHERE token = $1 AND expires_at > clock_timestamp())";
        let rows = self.query("journal", sql, &[&token, &number]).await?;
        rows.first().map_or(Ok((Vec::new(), false)), |row| Ok((row.try_get(0)?, row.try_get(1)?)))
    }
}
