//! The way to the store: each request has a time limit, few run at once, and none is sent while the
//! store has asked for a pause.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::format::Body;
use super::snapshot::summary;
use super::store::{Changes, Content, DocumentId, DocumentKind, DocumentStore, Reading};
use crate::config::Settings;
use crate::retry::{Backoff, within};
use crate::tasks::Tasks;
use crate::{Error, ErrorKind, KeyKind, Result};

/// How many requests may be under way in each [`Lane`].
const AT_ONCE: usize = 32;
const USUAL_PAUSE: Duration = Duration::from_secs(1);
/// One wrong header must not stop a client for good.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
#[error("it wants no request for {0:?}")]
struct SlowDown(Duration);

/// The `Unavailable` of a store that wants fewer requests. The engine then sends none for
/// `retry_after`, which is a second if the store has not said, and at most a minute.
pub fn slow_down(retry_after: Option<Duration>) -> Error {
    let pause = retry_after.unwrap_or(USUAL_PAUSE).min(LONGEST_PAUSE);
    Error::new(ErrorKind::Unavailable, "the store is overloaded or limits this client's rate")
        .with_source(SlowDown(pause))
}

/// Renewals and releases never wait behind a crowd of other calls.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Holders,
    Others,
}

/// The outcome of a write.
pub(super) enum Written<V> {
    /// With the document's version, or `None` if it is now absent.
    Applied(Option<V>),
    Refused,
}

pub(super) struct Requests<S> {
    pub(super) store: S,
    pub(super) settings: Settings,
    lanes: [Semaphore; 2],
    paused_until: Mutex<Instant>,
    tasks: Tasks,
}

impl<S: DocumentStore> Requests<S> {
    pub(super) fn new(store: S, settings: &Settings) -> Arc<Self> {
        let lanes = [Semaphore::new(AT_ONCE), Semaphore::new(AT_ONCE)];
        let (paused_until, tasks) = (Mutex::new(Instant::now()), Tasks::on_this_runtime());
        Arc::new(Self { store, settings: settings.clone(), lanes, paused_until, tasks })
    }

    /// The resolution of the store's clock, in the milliseconds that documents count in.
    pub(super) fn step(&self) -> u64 {
        (self.store.clock_step().as_nanos().div_ceil(1_000_000) as u64).max(1)
    }

    /// The request has a task of its own, so that a caller who stops polling keeps no place in the lane.
    async fn send<T, F>(
        self: &Arc<Self>,
        lane: Lane,
        request: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (this, request) = (Arc::clone(self), request(Arc::clone(self)));
        let limit = Instant::now() + self.settings.io_timeout();
        let in_turn = within(self.settings.io_timeout(), async move {
            let _permit = this.lanes[lane as usize].acquire().await;
            this.wait_out_pause(limit).await?;
            request.await.inspect_err(|error| {
                if let Some(SlowDown(pause)) = error.source().and_then(|it| it.downcast_ref()) {
                    let mut until = this.paused_until.lock();
                    *until = until.max(Instant::now() + *pause);
                }
            })
        });
        // The task's own limit does not fire while its runtime is blocked, and the caller's may not be.
        within(self.settings.io_timeout(), self.tasks.run(in_turn)).await?
    }

    async fn wait_out_pause(&self, limit: Instant) -> Result<()> {
        loop {
            let until = *self.paused_until.lock();
            match until.saturating_duration_since(Instant::now()) {
                Duration::ZERO => return Ok(()),
                left if until >= limit => return Err(slow_down(Some(left))),
                _ => sleep_until(until).await,
            }
        }
    }

    pub(super) async fn get(
        self: &Arc<Self>,
        lane: Lane,
        id: &DocumentId,
    ) -> Result<Reading<S::Version>> {
        let id = id.clone();
        self.send(lane, async move |it| it.store.get(&id).await).await
    }

    /// Puts `body` in place of `version`. An empty one is not kept if the store can delete.
    pub(super) async fn write(
        self: &Arc<Self>,
        lane: Lane,
        id: &DocumentId,
        version: Option<&S::Version>,
        mut body: Body,
    ) -> Result<Written<S::Version>> {
        let (id, version) = (id.clone(), version.cloned());
        if !body.is_empty() {
            body.key = Some(id.key.as_str().to_owned());
        } else if self.store.can_delete() {
            let Some(version) = version.clone() else { return Ok(Written::Applied(None)) };
            // Other programs expect their lock to stay, and may lack the right to create it.
            if id.key.kind() != KeyKind::Raw {
                let delete = async move |it: Arc<Self>| it.store.delete(&id, &version).await;
                let is_deleted = self.send(lane, delete).await?;
                return Ok(if is_deleted { Written::Applied(None) } else { Written::Refused });
            }
        }
        let content = Content { holder: summary(&body.holders), body: body.encode() };
        let request = async move |it: Arc<Self>| match &version {
            Some(version) => it.store.replace(&id, version, &content).await,
            None => it.store.create(&id, &content).await,
        };
        Ok(self
            .send(lane, request)
            .await?
            .map_or(Written::Refused, |new| Written::Applied(Some(new))))
    }

    /// All of this namespace's documents of one kind.
    pub(super) async fn list(
        self: &Arc<Self>,
        kind: DocumentKind,
    ) -> Result<Vec<Reading<S::Version>>> {
        let (mut readings, mut next) = (Vec::new(), None::<String>);
        loop {
            let request = async move |it: Arc<Self>| {
                it.store.list(it.settings.namespace(), kind, next.as_deref()).await
            };
            let page = self.send(Lane::Others, request).await?;
            readings.extend(page.readings);
            next = page.next;
            if next.is_none() {
                return Ok(readings);
            }
        }
    }

    pub(super) async fn watch(
        self: &Arc<Self>,
        id: &DocumentId,
        version: &S::Version,
    ) -> Result<Changes<S::Version>> {
        let (id, version) = (id.clone(), version.clone());
        self.send(Lane::Others, async move |it| it.store.watch(&id, &version).await).await
    }

    pub(super) fn races(&self) -> Races {
        let give_up = Instant::now() + self.settings.io_timeout();
        Races { backoff: None, give_up }
    }
}

/// Paces one call while other clients' writes keep coming before its own.
pub(super) struct Races {
    /// `None` until the first is lost.
    backoff: Option<Backoff>,
    give_up: Instant,
}

impl Races {
    pub(super) fn is_first_try(&self) -> bool {
        self.backoff.is_none()
    }

    /// Waits before the next try, except after the first race.
    pub(super) async fn lost(&mut self) -> Result<()> {
        match &mut self.backoff {
            None => self.backoff = Some(Backoff::polling()),
            Some(backoff) if Instant::now() < self.give_up => sleep(backoff.next()).await,
            Some(_) => {
                let message = "the store refused every write for `io_timeout`; too many clients \
                               are changing one document";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        Ok(())
    }
}
