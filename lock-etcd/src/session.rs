//! The etcd lease that all of a client's holders and waiters share.
//!
//! A lease for each lock would cost a third write. But a shared lease also keeps alive a key that
//! nobody wants, such as that of an attempt which arrives after it was undone. So any write in doubt
//! retires the lease. The wanted keys move to the next one as they are renewed, and the rest expire.
//!
//! Each lease has a higher id than the last, and is asked for after the last one's final renewal.
//! Moving a key to a higher id therefore never shortens its life.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use lock_core::Result;
use lock_core::backend::{Moment, SharedCall, unique_id};
use parking_lot::Mutex;

use crate::connect::Cluster;
use crate::error::leader_changed;
use crate::proto::{LeaseGrant, LeaseKeepAlive};

pub(crate) struct Session {
    cluster: Arc<Cluster>,
    next_id: AtomicI64,
    /// The lease's id, and when its last confirmed renewal was sent.
    present: Mutex<Option<(i64, Moment)>>,
    renewing: SharedCall<i64>,
}

impl Session {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Result<Self> {
        let random = i64::from_str_radix(&unique_id()?[..15], 16).expect("an id is hex");
        let (present, renewing) = (Mutex::default(), SharedCall::on_this_runtime());
        Ok(Self { cluster, next_id: AtomicI64::new(random + 1), present, renewing })
    }

    /// How much of a `lease` is promised to a claim. For the rest of it, one renewal serves them all.
    pub(crate) fn promise(lease: Duration) -> Duration {
        lease - lease / 20
    }

    /// A lease that lasts at least for the [promise](Self::promise), from when this was called.
    pub(crate) async fn lease(self: &Arc<Self>) -> Result<i64> {
        if let Some(id) = self.fresh() {
            return Ok(id);
        }
        let this = Arc::clone(self);
        Box::pin(self.renewing.fresh_to_end(async move { this.renew().await })).await
    }

    pub(crate) fn close(&self) {
        self.renewing.close();
    }

    /// Lets the present lease run out.
    pub(crate) fn retire(&self) {
        *self.present.lock() = None;
    }

    fn fresh(&self) -> Option<i64> {
        let (lease, (id, sent)) = (self.cluster.config.settings.lease(), (*self.present.lock())?);
        (sent.elapsed() + Self::promise(lease) <= lease).then_some(id)
    }

    async fn renew(&self) -> Result<i64> {
        if let Some(id) = self.fresh() {
            return Ok(id);
        }
        let (lease, sent) = (self.cluster.config.settings.lease(), Moment::now());
        let alive = self.present.lock().filter(|(_, renewed)| renewed.elapsed() < lease);
        if let Some((id, _)) = alive
            && self.keep_alive(id).await?
        {
            // It may have been retired meanwhile, and must then stay so.
            if let Some((_, renewed)) = &mut *self.present.lock() {
                *renewed = sent;
            }
            return Ok(id);
        }
        let (id, sent) = (self.next_id.fetch_add(1, Relaxed), Moment::now());
        self.retire();
        self.cluster.call(LeaseGrant { ttl: lease.as_secs() as i64, id }).await?;
        *self.present.lock() = Some((id, sent));
        Ok(id)
    }

    async fn keep_alive(&self, id: i64) -> Result<bool> {
        let renewal = self.cluster.call(LeaseKeepAlive { id }).await?;
        // A leader renews without asking the others, even if they have replaced it. A read shows that
        // it still led afterwards, and any later leader starts every lease afresh.
        if self.cluster.probe().await?.header.raft_term != renewal.header.raft_term {
            return Err(leader_changed());
        }
        Ok(renewal.ttl > 0)
    }
}
