//! Taking, renewing and releasing locks.
//!
//! Every write compares first, so a copy that arrives late touches no other claim's key.

use std::sync::Arc;

use futures_util::future::join_all;
use lock_core::backend::{Inspector, Key, RecordStore, TokenStore, unique_id};
use lock_core::lease::{Claim, LeaseStore, Turn, Wakeups};
use lock_core::{Capability, Mode, Result, async_trait};
use scopeguard::{ScopeGuard, guard as on_drop};
use tokio::try_join;

use crate::clock::Clock;
use crate::config::Config;
use crate::connect::Cluster;
use crate::error::Refusal;
use crate::format::{Queue, signature};
use crate::inspect::Inspection;
use crate::proto::Relation::Equal;
use crate::proto::{Compare, KeyValue, Op, Range, Txn, TxnResponse};
use crate::records::Records;
use crate::releases::Releases;
use crate::session::Session;
use crate::slots::Slots;
use crate::tokens::Tokens;
use crate::watches::Watches;

pub(crate) const NAME: &str = "etcd";

pub(crate) struct Store {
    cluster: Arc<Cluster>,
    clock: Arc<Clock>,
    /// Random, and in each of this client's keys.
    id: String,
    session: Arc<Session>,
    slots: Slots,
    releases: Releases,
    watches: Watches,
    tokens: Tokens,
    records: Records,
    inspection: Inspection,
}

impl Store {
    pub(crate) async fn connect(config: Config) -> Result<Self> {
        let cluster = Cluster::connect(config).await?;
        let clock = Arc::new(Clock::new(cluster.clone()));
        Ok(Self {
            id: unique_id()?[..16].to_owned(),
            session: Arc::new(Session::new(cluster.clone())?),
            slots: Slots::default(),
            releases: Releases::new(cluster.clone()),
            watches: Watches::default(),
            tokens: Tokens::new(cluster.clone(), clock.clone()),
            records: Records::new(cluster.clone(), clock.clone()),
            inspection: Inspection::new(cluster.clone(), clock.clone()),
            clock,
            cluster,
        })
    }

    /// The claim's key and value.
    fn entry(&self, claim: &Claim) -> (String, String) {
        let key = self.cluster.layout.entry(&claim.key, claim.mode, &self.id, self.slots.of(claim));
        (key, signature(&claim.owner))
    }

    fn queue_of(&self, key: &Key) -> Range {
        Range::prefix(&self.cluster.layout.queue(key))
    }

    /// Sends a transaction that adds a key. If it fails or is dropped, that key may still appear.
    async fn add(&self, txn: Txn) -> Result<TxnResponse> {
        let doubt = on_drop(&*self.session, Session::retire);
        let answer = self.cluster.call(txn).await;
        // After a refusal no key appears later. A full server may have added it all the same, but the
        // engine's unlock removes that, and such a server would grant the holders no other lease.
        let is_refused = |error: &lock_core::Error| {
            error.kind() == lock_core::ErrorKind::Denied
                || matches!(Refusal::of(error), Some(Refusal::NoSpace | Refusal::Overloaded))
        };
        if answer.as_ref().err().is_none_or(is_refused) {
            ScopeGuard::into_inner(doubt);
        }
        answer
    }

    /// Makes the key that was `found` last as long as `lease`, and says whether it is the claim's.
    async fn keep(&self, claim: &Claim, found: Option<&KeyValue>, lease: i64) -> Result<bool> {
        let (key, value) = self.entry(claim);
        let Some(found) = found.filter(|it| it.value == value.as_bytes()) else { return Ok(false) };
        if found.lease >= lease {
            return Ok(true);
        }
        let is_older =
            [Compare::value_is(&*key, Equal, value.as_bytes()), Compare::lease_below(&key, lease)];
        let moving = Txn::when(is_older, [Op::put(&key, &value, Some(lease))]).or_get(&key);
        let moved = self.cluster.call(moving).await.inspect_err(|error| {
            if Refusal::of(error) == Some(Refusal::NoLease) {
                self.session.retire();
            }
        })?;
        Ok(moved.succeeded || moved.reads().flatten().any(|it| it.value == value.as_bytes()))
    }

    /// The claim's turn in a queue that has these `entries`.
    async fn turn(&self, claim: &Claim, entries: Vec<KeyValue>, lease: i64) -> Result<Turn> {
        let queue = Queue::new(&claim.key, entries);
        let (own, ahead) = queue.find(&signature(&claim.owner)).unzip();
        let has_place = self.keep(claim, own, lease).await?;
        if let (true, Some(ahead)) = (has_place, ahead.flatten()) {
            self.watches.watch(&self.cluster, &claim.owner, &ahead.key);
            return Ok(Turn::Queued(claim.lease));
        }
        self.watches.stop(&claim.owner);
        Ok(if has_place { Turn::Granted } else { Turn::Busy })
    }
}

#[async_trait]
impl LeaseStore for Store {
    fn name(&self) -> &'static str {
        NAME
    }

    fn supports(&self, capability: Capability) -> bool {
        Capability::ALL.contains(&capability)
    }

    async fn try_lock(&self, claim: &Claim) -> Result<bool> {
        let (lease, (key, value)) = (self.session.lease().await?, self.entry(claim));
        let conflicts = Range::prefix(&self.cluster.layout.conflicts(&claim.key, claim.mode));
        let is_free = [Compare::absent(conflicts), Compare::absent(Range::key(&*key))];
        Ok(self.add(Txn::when(is_free, [Op::put(&key, &value, Some(lease))])).await?.succeeded)
    }

    async fn queue(&self, claim: &Claim) -> Result<Turn> {
        let (lease, (key, value)) = (self.session.lease().await?, self.entry(claim));
        let join = [Op::put(&key, &value, Some(lease)), Op::get(self.queue_of(&claim.key))];
        let joined = self.add(Txn::when([Compare::absent(Range::key(key))], join)).await?;
        self.turn(claim, joined.reads().flatten().collect(), lease).await
    }

    async fn keep_place(&self, claim: &Claim) -> Result<Turn> {
        let queue = self.cluster.call(self.queue_of(&claim.key));
        let (lease, queue) = try_join!(self.session.lease(), queue)?;
        self.turn(claim, queue.kvs, lease).await
    }

    async fn renew(&self, claim: &Claim) -> Result<bool> {
        self.renew_all(&[claim]).await.remove(0)
    }

    async fn renew_all(&self, claims: &[&Claim]) -> Vec<Result<bool>> {
        let keys = claims.iter().map(|claim| Range::key(self.entry(claim).0)).collect();
        match try_join!(self.session.lease(), self.cluster.read_all(keys)) {
            Ok((lease, found)) => {
                let found = claims.iter().zip(&found);
                join_all(found.map(|(claim, found)| self.keep(claim, found.first(), lease))).await
            }
            Err(error) => vec![Err(error); claims.len()],
        }
    }

    async fn unlock(&self, claim: &Claim) -> Result<bool> {
        self.watches.stop(&claim.owner);
        let (key, value) = self.entry(claim);
        // The engine gives up on a key that cannot be deleted, and counts on its expiry.
        let doubt = on_drop(&*self.session, Session::retire);
        let was_held = self.releases.delete(key, value).await?;
        ScopeGuard::into_inner(doubt);
        Ok(was_held)
    }

    async fn looks_taken(&self, keys: &[Key]) -> Result<Vec<bool>> {
        let queues = self.cluster.read_all(keys.iter().map(|key| self.queue_of(key)).collect());
        Ok(queues.await?.iter().map(|queue| !queue.is_empty()).collect())
    }

    async fn raw_name(&self, key: &str, mode: Mode) -> Result<String> {
        self.cluster.layout.raw_name(key, mode)
    }

    fn wakeups(&self) -> Option<&Wakeups> {
        Some(&self.watches.wakeups)
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(&self.tokens)
    }

    fn records(&self) -> Option<&dyn RecordStore> {
        Some(&self.records)
    }

    fn inspector(&self) -> Option<&dyn Inspector> {
        Some(&self.inspection)
    }

    async fn close(&self) {
        self.session.close();
        self.clock.close();
        self.cluster.close();
    }
}
