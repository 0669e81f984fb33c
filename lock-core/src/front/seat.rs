//! A granted lock, a guard's claim on it, and its release.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, select_all, try_join_all};

use super::client::Client;
use super::line::Want;
use super::queue::{self, Settling};
use crate::backend::{Grant, Key};
use crate::retry::within;
use crate::tasks::Adoptable;
use crate::{Error, ErrorKind, KeyKind, Mode, Result, telemetry};

/// The names of one acquire: at least one, distinct, in byte order.
#[derive(Clone, Debug)]
pub(super) enum Keys {
    One(Key),
    Several(Arc<[Key]>),
}

impl Keys {
    pub(super) fn new(mut keys: Vec<Key>) -> Result<Self> {
        keys.sort_unstable();
        keys.dedup();
        match keys.len() {
            0 => Err(Error::invalid("`lock_all` was given no names; give at least one")),
            1 => Ok(Self::One(keys.remove(0))),
            _ => Ok(Self::Several(keys.into())),
        }
    }

    pub(super) fn all(&self) -> &[Key] {
        match self {
            Self::One(key) => slice::from_ref(key),
            Self::Several(keys) => keys,
        }
    }

    /// The name in whose line the acquire waits. It waits in no other: holding a place in a later
    /// name's line while an earlier name is still taken would break the order that prevents deadlock.
    pub(super) fn first(&self) -> &Key {
        &self.all()[0]
    }

    pub(super) fn rest(&self) -> &[Key] {
        &self.all()[1..]
    }

    pub(super) fn want(&self, mode: Mode) -> Want {
        Want { mode, several: !self.rest().is_empty() }
    }
}

/// What the backend granted for one errand.
pub(super) struct Seat {
    pub(super) keys: Keys,
    pub(super) mode: Mode,
    pub(super) grant: Box<dyn Grant>,
    pub(super) further_grants: Box<[Box<dyn Grant>]>,
}

impl Seat {
    fn grants(&self) -> impl Iterator<Item = &dyn Grant> {
        std::iter::once(&self.grant).chain(&self.further_grants).map(|grant| &**grant)
    }

    pub(super) fn want(&self) -> Want {
        self.keys.want(self.mode)
    }

    pub(super) fn remaining(&self) -> Result<Duration> {
        let mut least = self.grant.validity().remaining()?;
        for grant in &self.further_grants {
            least = least.min(grant.validity().remaining()?);
        }
        Ok(least)
    }

    pub(super) fn is_valid(&self) -> bool {
        self.remaining().is_ok()
    }

    pub(super) fn lose(&self, cause: &Error) {
        self.grants().for_each(|grant| grant.validity().lose(cause.clone()));
    }

    pub(super) async fn ended(&self) {
        select_all(self.grants().map(|grant| Box::pin(grant.validity().ended()))).await;
    }

    pub(super) async fn confirm(&self) -> Result<()> {
        try_join_all(self.grants().map(|grant| grant.confirm())).await.map(|_| ())
    }

    /// Releases the grants that need no waiting, and returns the indices of the others.
    fn release_now(&self) -> (Result<()>, Vec<usize>) {
        let (mut result, mut unreleased) = (Ok(()), Vec::new());
        for (index, grant) in self.grants().enumerate() {
            match grant.release_now() {
                Some(outcome) => result = result.and(outcome),
                None => unreleased.push(index),
            }
        }
        (result, unreleased)
    }

    async fn release_rest(&self, unreleased: &[usize]) -> Result<()> {
        if let ([_], []) = (unreleased, &*self.further_grants) {
            return self.grant.release().await;
        }
        let grants: Vec<_> = self.grants().collect();
        join_all(unreleased.iter().map(|&index| grants[index].release()))
            .await
            .into_iter()
            .collect()
    }

    /// Releases a seat that no line has seen.
    pub(super) async fn discard(self) {
        let (_, unreleased) = self.release_now();
        log_failure(self.release_rest(&unreleased).await);
    }
}

/// One guard's share in a seat. Dropping it gives that share up.
pub(super) struct Claim {
    pub(super) client: Arc<Client>,
    pub(super) seat: Arc<Seat>,
    given_up: AtomicBool,
}

impl Claim {
    pub(super) fn new(client: &Arc<Client>, seat: Arc<Seat>) -> Self {
        Self { client: Arc::clone(client), seat, given_up: AtomicBool::new(false) }
    }

    fn leave(&self) -> Release {
        let (client, seat) = (&self.client, &self.seat);
        if self.given_up.swap(true, Ordering::SeqCst) {
            return Release::Done(Ok(()));
        }
        let mut released_now = None;
        let must_release = queue::change(client, seat.keys.first(), |line, mail| {
            let must_release = line.leave(seat, mail);
            if must_release && let Keys::One(_) = seat.keys {
                released_now = seat.grant.release_now().inspect(|_| line.end_settling());
            }
            must_release
        });
        match released_now {
            Some(result) => {
                announce(client, seat);
                Release::Done(result)
            }
            None if must_release => Release::begin(client, seat),
            None => Release::Done(Ok(())),
        }
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.given_up.load(Ordering::SeqCst)
    }

    /// Gives the share up without waiting.
    pub(super) fn give_up(&self) {
        self.leave().detach();
    }

    /// Gives the share up and reports how that went. The release goes on if the caller leaves.
    pub(super) async fn release(&self) -> Result<()> {
        match self.leave() {
            Release::Done(result) => result,
            Release::Pending(pending) => {
                let tasks = &self.client.tasks;
                let adopt = |rest| tasks.spawn_chore(async { log_failure(rest.await) });
                let release = Adoptable::new(Box::pin(pending.finish()), adopt);
                within(self.client.settings.io_timeout(), release).await
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.give_up();
    }
}

/// Releases every seat of `key`, whoever still occupies it.
pub(super) fn release_all(client: &Arc<Client>, key: &Key) {
    for seat in queue::change(client, key, |line, _| line.vacate()) {
        Release::begin(client, &seat).detach();
    }
}

enum Release {
    Done(Result<()>),
    Pending(PendingRelease),
}

struct PendingRelease {
    seat: Arc<Seat>,
    so_far: Result<()>,
    unreleased: Vec<usize>,
    settling: Settling,
    client: Arc<Client>,
}

impl Release {
    /// For a seat that its line has dropped and counts as settling.
    fn begin(client: &Arc<Client>, seat: &Arc<Seat>) -> Self {
        let settling = Settling::begun_on_first(client, &seat.keys);
        let (so_far, unreleased) = seat.release_now();
        if unreleased.is_empty() {
            drop(settling);
            announce(client, seat);
            return Self::Done(so_far);
        }
        let (client, seat) = (Arc::clone(client), Arc::clone(seat));
        Self::Pending(PendingRelease { seat, so_far, unreleased, settling, client })
    }

    fn detach(self) {
        match self {
            Self::Done(result) => log_failure(result),
            Self::Pending(pending) => {
                let client = Arc::clone(&pending.client);
                client.tasks.spawn_chore(async { log_failure(pending.finish().await) });
            }
        }
    }
}

impl PendingRelease {
    async fn finish(self) -> Result<()> {
        let result = self.so_far.and(self.seat.release_rest(&self.unreleased).await);
        drop(self.settling);
        announce(&self.client, &self.seat);
        result.map_err(|error| self.client.describe(Some(self.seat.keys.first()), error))
    }
}

fn announce(client: &Client, seat: &Seat) {
    if let KeyKind::Slot(_) = seat.keys.first().kind() {
        client.permit_freed.notify_waiters();
    }
}

/// A loss is the guard's to report.
fn log_failure(result: Result<()>) {
    if let Err(error) = result
        && !error.is(ErrorKind::Lost)
    {
        telemetry::unseen("a release", &error);
    }
}
