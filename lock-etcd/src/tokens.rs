//! Fencing tokens. etcd's revisions would rise too, but they are far below other backends' tokens,
//! and fall when a snapshot is restored.
//!
//! etcd cannot add to a value, and with compare-and-set a distant client would lose every race against
//! a near one. But etcd counts the writes of each key. So a client draws a block of tokens by writing
//! the key that is named after the block's size, and the counter is the sum of all blocks and an offset.
//! Clients raise the offset to keep up with the clock. No part ever falls, and no draw can lose a race.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use lock_core::ErrorKind::Unavailable;
use lock_core::backend::{TokenStore, within};
use lock_core::{Error, Result, async_trait};

use crate::clock::{Clock, Precision};
use crate::connect::Cluster;
use crate::format::Counter;
use crate::proto::Relation::Greater;
use crate::proto::{Compare, Op, Range, Txn};

pub(crate) struct Tokens {
    cluster: Arc<Cluster>,
    clock: Arc<Clock>,
}

impl Tokens {
    pub(crate) fn new(cluster: Arc<Cluster>, clock: Arc<Clock>) -> Self {
        Self { cluster, clock }
    }

    async fn advance(&self, count: u32) -> Result<u64> {
        let (layout, size) = (&self.cluster.layout, u64::from(count).next_power_of_two());
        let parts = Range::prefix(&layout.counter());
        let before = Counter::read(layout, self.cluster.call(parts.clone()).await?.kvs)?;
        let now = self.clock.now(Precision::Second).await?;
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;

        // With this offset, the next token is `now` plus whatever others have drawn since `before`.
        let (key, offset) = (layout.offset(), Counter::text(now.saturating_sub(before.drawn + 1)));
        let draw = [Op::put(&layout.block(size), "", Some(0)), Op::get(parts)];
        let raise_and_draw = [Op::put(&key, &offset, Some(0))].into_iter().chain(draw.clone());
        let is_higher = Compare::value_is(key, Greater, offset.as_bytes());
        let txn = Txn { failure: raise_and_draw.collect(), ..Txn::when([is_higher], draw) };
        let after = Counter::read(layout, self.cluster.call(txn).await?.reads().flatten())?;
        let first = after.offset + after.drawn - size + 1;
        // That is at least `now`, unless blocks in `before` are gone. The core draws again on `Unavailable`.
        if first < now {
            return Err(Error::new(Unavailable, "the counter of tokens has just been deleted"));
        }
        Ok(first)
    }
}

#[async_trait]
impl TokenStore for Tokens {
    async fn draw(&self, count: u32) -> Result<u64> {
        within(self.cluster.config.settings.io_timeout(), self.advance(count)).await
    }
}
