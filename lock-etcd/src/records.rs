//! Records. A record's value is its version, a space and its body, and a lease expires it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lock_core::backend::{Expiry, Key, Moment, RecordStore, StoredRecord, Swap, within};
use lock_core::{Result, async_trait};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::{Clock, Precision};
use crate::connect::{Cluster, shut_down};
use crate::error::Refusal;
use crate::format::unreadable;
use crate::proto::Relation::{Greater, Less};
use crate::proto::{Compare, LeaseGrant, Op, Range, Txn};

/// For each write, etcd checks a user's right to every key of its lease.
const RECORDS_PER_LEASE: u32 = 256;

struct RecentLease {
    id: Arc<OnceCell<i64>>,
    first_wanted: Moment,
    records: u32,
}

pub(crate) struct Records {
    cluster: Arc<Cluster>,
    clock: Arc<Clock>,
    /// By `keep` in seconds.
    leases: Mutex<HashMap<u64, RecentLease>>,
}

/// By how many seconds a lease outlasts `keep`. The records written in that time share it, since
/// etcd holds every lease in memory.
fn spare(keep: u64) -> u64 {
    (keep / 20).min(60)
}

impl Records {
    pub(crate) fn new(cluster: Arc<Cluster>, clock: Arc<Clock>) -> Self {
        Self { cluster, clock, leases: Mutex::default() }
    }

    async fn lease_for(&self, keep: Duration) -> Result<i64> {
        let keep = keep.as_millis().div_ceil(1000) as u64;
        let id = {
            let mut leases = self.leases.lock();
            leases.retain(|&keep, it| {
                it.first_wanted.elapsed().as_secs() < spare(keep) && it.records < RECORDS_PER_LEASE
            });
            let new =
                || RecentLease { id: Arc::default(), first_wanted: Moment::now(), records: 0 };
            let lease = leases.entry(keep).or_insert_with(new);
            lease.records += 1;
            Arc::clone(&lease.id)
        };
        let (cluster, ttl) = (Arc::clone(&self.cluster), (keep + spare(keep)) as i64);
        let grant = async move { Ok(cluster.call(LeaseGrant { ttl, id: 0 }).await?.id) };
        // In a task, since others wait for it and this caller may stop polling.
        let granted = async move { id.get_or_try_init(|| grant).await.copied() };
        AbortOnDropHandle::new(self.cluster.runtime.spawn(granted)).await.map_err(shut_down)?
    }

    async fn write(&self, Swap { key, expected, new, .. }: &Swap) -> Result<bool> {
        let key = self.cluster.layout.record(key);
        let is_expected = match expected {
            None => vec![Compare::absent(Range::key(&*key))],
            // Just the values that begin with the version and a space lie between these two.
            Some(version) => vec![
                Compare::value_is(&*key, Greater, format!("{version} ").as_bytes()),
                Compare::value_is(&*key, Less, format!("{version}!").as_bytes()),
            ],
        };
        let change = match new {
            None => Op::delete(&*key),
            Some(new) => {
                let lease = match new.expiry {
                    Expiry::After(keep) => Some(self.lease_for(keep).await?),
                    Expiry::Unchanged if expected.is_some() => None,
                    Expiry::Unchanged | Expiry::Never => Some(0),
                };
                Op::put(&key, &format!("{} {}", new.version, new.body), lease)
            }
        };
        let answer = self.cluster.call(Txn::when(is_expected, [change]).or_get(&key)).await?;
        Ok(answer.succeeded
            || match (new, answer.reads().flatten().next()) {
                (Some(new), Some(found)) => found.value.starts_with(new.version.as_bytes()),
                (new, found) => new.is_none() && found.is_none(),
            })
    }
}

#[async_trait]
impl RecordStore for Records {
    async fn read(&self, key: &Key) -> Result<Option<StoredRecord>> {
        let key = self.cluster.layout.record(key);
        let found = self.cluster.call(Range::key(&*key)).await?.kvs.pop();
        let Some(found) = found else { return Ok(None) };
        let parts = str::from_utf8(&found.value).ok().and_then(|value| value.split_once(' '));
        let (version, body) = parts.ok_or_else(|| unreadable(&key))?;
        Ok(Some(StoredRecord::new(version, body)))
    }

    async fn swap(&self, swap: &Swap) -> Result<bool> {
        let written = within(self.cluster.config.settings.io_timeout(), self.write(swap)).await;
        written.inspect_err(|error| {
            if Refusal::of(error) == Some(Refusal::NoLease) {
                self.leases.lock().clear();
            }
        })
    }

    async fn now(&self) -> Result<SystemTime> {
        self.clock.now(Precision::Step).await
    }

    /// etcd takes requests of 1.5 MiB by default.
    fn largest_record(&self) -> usize {
        1 << 20
    }
}
