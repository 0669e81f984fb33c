//! Tokens and records in two SQL tables.
//!
//! A backend implements [`TableConnection`], which has one method for each statement, and returns it from
//! [`ServiceConnection::tables`](super::ServiceConnection::tables). This module adds the rules that do
//! not depend on the server: creating the tables at first use, telling the user which rights are
//! missing, and repeating a swap safely.

use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::dialect::BatchRead;
use crate::backend::{Expiry, Key, NewRecord, StoredRecord, Swap};
use crate::{Error, ErrorKind, Finding, Result, Severity};

/// Where the tables are. Each text goes into statements as it is, so it must be safe there.
#[derive(Clone, Debug)]
pub struct TableNames {
    /// The schema's name.
    pub schema: String,
    /// The qualified name of the table that has a counter for each namespace.
    pub tokens: String,
    /// The qualified name of the table of records.
    pub records: String,
}

impl TableNames {
    /// `template` with the names in place of `{schema}`, `{tokens}` and `{records}`.
    pub fn fill(&self, template: &str) -> String {
        let Self { schema, tokens, records } = self;
        template
            .replace("{schema}", schema)
            .replace("{tokens}", tokens)
            .replace("{records}", records)
    }

    /// The statements that let `user`, which is already quoted, use the tables.
    pub fn grants(&self, user: &str) -> String {
        let Self { tokens, records, .. } = self;
        format!(
            "GRANT SELECT, INSERT, UPDATE ON {tokens} TO {user};\n\
             GRANT SELECT, INSERT, UPDATE, DELETE ON {records} TO {user};\n"
        )
    }
}

/// Why a statement on the tables failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TableError {
    /// A table is missing, nothing has changed, and the connection can still be used.
    #[error(transparent)]
    Missing(Error),
    /// Anything else. A missing right must be [`Denied`](ErrorKind::Denied).
    #[error(transparent)]
    Failed(#[from] Error),
}

/// The outcome of a statement on the tables.
pub type TableResult<T> = Result<T, TableError>;

/// One server's statements. Each change is atomic, and durable before it returns. Only
/// [`Self::delete_expired`] sees a record that has expired by the server's clock.
#[async_trait]
pub trait TableConnection: Send + 'static {
    /// Whether [`Self::write`] also says `true` if the record already has the new version. A refused
    /// write then takes one round trip, not two.
    fn accepts_repeats(&self) -> bool {
        false
    }

    /// What an administrator runs to create the tables and let this connection's user use them.
    fn script(&self) -> String;

    /// Creates the tables that are missing, under a lock, since clients race to do so. Says `false`
    /// if it gave up waiting for that lock.
    async fn create_tables(&mut self) -> Result<bool>;

    /// Sets the namespace's counter to `max(counter, the server's time in µs since 1970 - 1) + count`,
    /// and returns that. If there is no counter, it may just add one and return `None`.
    async fn advance_counter(&mut self, count: u32) -> TableResult<Option<i64>>;

    /// The record under `key`.
    async fn select(&mut self, key: &Key) -> TableResult<Option<StoredRecord>>;

    /// Its version. Override this to leave the body on the server.
    async fn select_version(&mut self, key: &Key) -> TableResult<Option<String>> {
        Ok(self.select(key).await?.map(|record| record.version))
    }

    /// Stores `new` if the record has the version `old`, or if that is `None` and the record is
    /// absent. Says whether it did. An insert that loses a race is `false`, not an error.
    async fn write(&mut self, key: &Key, old: Option<&str>, new: &NewRecord) -> TableResult<bool>;

    /// See [`ServiceConnection::read_all`](super::ServiceConnection::read_all).
    async fn select_all(&mut self, keys: &[Key]) -> TableResult<Vec<BatchRead>> {
        Ok(vec![BatchRead::Skipped; keys.len()])
    }

    /// See [`ServiceConnection::swap_all`](super::ServiceConnection::swap_all). It accepts repeats.
    async fn write_all(&mut self, swaps: &[Swap]) -> TableResult<Vec<bool>> {
        let _ = swaps;
        Err(Error::new(ErrorKind::Unsupported, "this server writes one record at a time").into())
    }

    /// Deletes the record if it has the version `old`, and says whether it did.
    async fn delete(&mut self, key: &Key, old: &str) -> TableResult<bool>;

    /// Deletes at most `limit` expired records, and returns how many.
    async fn delete_expired(&mut self, limit: u32) -> TableResult<u32>;
}

impl Expiry {
    /// How long after the write the record expires. `None` if the write sets no new time.
    pub fn lifetime(self) -> Option<Duration> {
        match self {
            Self::After(lifetime) => Some(lifetime),
            Self::Never | Self::Unchanged => None,
        }
    }
}

impl dyn TableConnection {
    /// Runs `call`, and if a table is missing creates it and runs `call` once more.
    async fn run<A: Sync + ?Sized, T>(
        &mut self,
        argument: &A,
        call: for<'a> fn(&'a mut Self, &'a A) -> BoxFuture<'a, TableResult<T>>,
    ) -> Result<T> {
        let mut outcome = call(self, argument).await;
        if matches!(outcome, Err(TableError::Missing(_))) {
            if !self.create_tables().await.map_err(|error| self.explain(error))? {
                let message = "another client is still creating polylock's tables";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            outcome = call(self, argument).await;
        }
        outcome
            .map_err(|(TableError::Missing(error) | TableError::Failed(error))| self.explain(error))
    }

    /// Adds the script to a refusal. All that follows the first line can be run as it is.
    fn explain(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Denied {
            return error;
        }
        let cause = error.source().unwrap_or(&error).to_string().replace('\n', " ");
        let message = format!(
            "the user may not create or use the tables for tokens and records ({cause}); have an \
             administrator run this in the same database:\n{}",
            self.script()
        );
        Error::new(ErrorKind::Denied, message)
    }

    pub(super) async fn draw(&mut self, count: u32) -> Result<u64> {
        loop {
            let last = self.run(&count, |tables, &count| tables.advance_counter(count)).await?;
            if let Some(last) = last {
                let first = u64::try_from(i128::from(last) - i128::from(count) + 1);
                let message = "the token counter is negative";
                return first.map_err(|_| Error::new(ErrorKind::InvalidData, message));
            }
        }
    }

    pub(super) async fn read(&mut self, key: &Key) -> Result<Option<StoredRecord>> {
        self.run(key, |tables, key| tables.select(key)).await
    }

    pub(super) async fn swap(&mut self, swap: &Swap) -> Result<bool> {
        self.run(swap, |tables, swap| Box::pin(tables.compare_and_set(swap))).await
    }

    pub(super) async fn read_all(&mut self, keys: &[Key]) -> Result<Vec<BatchRead>> {
        self.run(keys, |tables, keys| tables.select_all(keys)).await
    }

    pub(super) async fn swap_all(&mut self, swaps: &[Swap]) -> Result<Vec<bool>> {
        self.run(swaps, |tables, swaps| tables.write_all(swaps)).await
    }

    async fn compare_and_set(&mut self, swap: &Swap) -> TableResult<bool> {
        let Swap { key, expected, new } = swap;
        let is_applied = match (expected.as_deref(), new) {
            (None, None) => return Ok(self.select_version(key).await?.is_none()),
            (Some(old), None) => self.delete(key, old).await?,
            (old, Some(new)) => self.write(key, old, new).await?,
        };
        if is_applied || (new.is_some() && self.accepts_repeats()) {
            return Ok(is_applied);
        }
        // It may be the repeat of a swap that was applied, and whose reply was lost.
        Ok(self.select_version(key).await?.as_ref() == new.as_ref().map(|new| &new.version))
    }

    pub(super) async fn sweep(&mut self, limit: u32) -> Result<u32> {
        self.run(&limit, |tables, &limit| tables.delete_expired(limit)).await
    }
}

/// What a diagnosis says about the tables, and about an attempt to read the server's locks, if the
/// server has a view of them. An outage during that attempt is an error, not a finding.
pub fn findings(has_tables: bool, inspection: Option<Result<()>>) -> Result<Vec<Finding>> {
    use Severity::{Good, Warning};
    let tables = if has_tables {
        Finding::new(Good, "tables", "the tables for tokens and records exist")
    } else {
        let detail = "the tables for tokens and records are missing or hidden; first use creates \
                      them if the user may";
        Finding::new(Warning, "tables", detail)
            .with_remedy("have an administrator run what `polylock schema` prints")
    };
    let inspection = match inspection {
        None => return Ok(vec![tables]),
        Some(Ok(())) => Finding::new(Good, "inspection", "`status` and `list` can read the locks"),
        Some(Err(error)) if error.kind() == ErrorKind::Unavailable => return Err(error),
        Some(Err(error)) => Finding::new(Warning, "inspection", "`status` and `list` do not work")
            .with_remedy(error.to_string()),
    };
    Ok(vec![tables, inspection])
}

#[cfg(test)]
mod tests;
