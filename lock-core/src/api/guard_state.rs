//! The one place that decides whether a guard still holds its lock.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::Client;
use crate::backend::Swap;
use crate::context::Context;
use crate::flag::Flag;
use crate::key::Key;
use crate::queue::Share;
use crate::retry::{retry, within};
use crate::telemetry::Report;
use crate::time::FOR_EVER;
use crate::{Capability, Error, ErrorKind, KeyKind, Mode, Result};

/// What a guard and its views share.
pub(super) struct GuardState {
    client: Arc<Client>,
    share: Share,
    since: Instant,
    /// When `max_hold` runs out.
    limit: Option<Instant>,
    released: Flag,
    loss_reported: AtomicBool,
    is_retry: AtomicBool,
    /// Boxed on first use, since most guards never draw a token.
    fenced: OnceLock<Box<Fenced>>,
}

#[derive(Default)]
struct Fenced {
    token: OnceCell<u64>,
    /// A leader's second lock, which is named by the token and ends with this guard.
    term: OnceLock<Share>,
}

impl GuardState {
    #[inline]
    pub(super) fn begin(
        client: Arc<Client>,
        share: Share,
        since: Instant,
        max_hold: Option<Duration>,
    ) -> Arc<Self> {
        let limit = max_hold.filter(|span| *span < FOR_EVER).map(|span| since + span);
        let state = Arc::new(Self {
            client,
            share,
            since,
            limit,
            released: Flag::default(),
            loss_reported: AtomicBool::new(false),
            is_retry: AtomicBool::new(false),
            fenced: OnceLock::new(),
        });
        if let Some(limit) = limit {
            state.context().tasks.spawn(Arc::clone(&state).enforce(limit));
        }
        state
    }

    /// The holder is told at `limit`, and has one more lease in which to stop.
    async fn enforce(self: Arc<Self>, limit: Instant) {
        tokio::select! {
            biased;
            () = self.released.wait() => {}
            () = sleep_until(limit + self.context().settings.lease()) => {
                let _ = self.check();
                self.share.give_up();
            }
        }
    }

    fn context(&self) -> &Context {
        &self.client.context
    }

    fn key(&self) -> &Key {
        self.share.lock.keys.first()
    }

    #[inline]
    pub(super) fn report(&self) -> Report<'_> {
        let backend = self.context().backend.name();
        Report { backend, key: self.key(), mode: self.share.lock.mode }
    }

    pub(super) fn check(&self) -> Result<()> {
        let kept = self.check_kept();
        // Read last, so that a `true` from `is_held` is never older than the start of a release.
        if self.released.is_set() {
            return Err(self.describe(Error::new(ErrorKind::Lost, "the guard was released")));
        }
        kept.map_err(|error| self.note_loss(error))
    }

    #[inline]
    fn check_kept(&self) -> Result<()> {
        self.share.lock.check()?;
        if self.context().closed.is_set() {
            return Err(Error::new(ErrorKind::Lost, "the client was closed"));
        }
        // `enforce` gives the share up. Under a test's paused clock, another thread's time may lag.
        if self.limit.is_some_and(|limit| limit <= Instant::now()) || self.share.is_given_up() {
            return Err(Error::new(ErrorKind::Lost, "`max_hold` has passed"));
        }
        Ok(())
    }

    /// Zero once the guard no longer holds the lock.
    pub(super) fn remaining(&self) -> Duration {
        let left = self.share.lock.remaining().unwrap_or_default();
        let left = left.min(self.context().settings.lease());
        let allowed =
            self.limit.map_or(left, |limit| limit.saturating_duration_since(Instant::now()));
        self.check().map_or(Duration::ZERO, |()| left.min(allowed))
    }

    fn describe(&self, error: Error) -> Error {
        self.context().describe(Some(self.key()), error)
    }

    #[cold]
    fn note_loss(&self, error: Error) -> Error {
        let error = self.describe(error);
        if !self.loss_reported.swap(true, Ordering::Relaxed) {
            self.report().lost(&error);
        }
        error
    }

    fn fail(&self, error: Error) -> Error {
        if error.is(ErrorKind::Lost) {
            return self.note_loss(error);
        }
        self.context().fail(Some(self.key()), error)
    }

    /// Ends when the guard no longer holds the lock, and says why.
    pub(super) async fn ended(&self) -> Error {
        loop {
            if let Err(error) = self.check() {
                return error;
            }
            let limit = async {
                match self.limit {
                    Some(limit) => sleep_until(limit).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = self.released.wait() => {}
                () = self.context().closed.wait() => {}
                () = self.share.lock.ended() => {}
                () = limit => {}
            }
        }
    }

    /// Runs `call`, which counts only if the lock is held before and after it.
    async fn while_held<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        self.context().check_runtime().map_err(|error| self.fail(error))?;
        let result = tokio::select! {
            biased;
            result = call => result,
            error = self.ended() => return Err(error),
        };
        self.check()?;
        result.map_err(|error| self.fail(error))
    }

    async fn ask_server(&self) -> Result<()> {
        let io_timeout = self.context().settings.io_timeout();
        retry(io_timeout, || within(io_timeout, self.share.lock.confirm())).await
    }

    /// Asks the server whether the lock is still held.
    pub(super) async fn confirm(&self) -> Result<()> {
        self.while_held(self.ask_server()).await
    }

    pub(super) async fn fence(self: &Arc<Self>) -> Result<u64> {
        let context = self.context();
        if self.share.lock.mode == Mode::Shared || matches!(self.key().kind(), KeyKind::Slot(_)) {
            let message = "shared and semaphore guards have no token; take an exclusive lock";
            return Err(self.fail(Error::new(ErrorKind::Unsupported, message)));
        }
        context.require(Capability::Fencing).map_err(|error| self.fail(error))?;
        let state = Arc::clone(self);
        let mut token = Box::pin(async move { state.token().await });
        // A known token, or one from memory, needs no task. Any other does, since other callers wait for it.
        if let Some(token) = token.as_mut().now_or_never() {
            return token;
        }
        tokio::select! {
            biased;
            token = context.tasks.run(token) => token.map_err(|error| self.fail(error))?,
            error = self.ended() => Err(error),
        }
    }

    async fn token(&self) -> Result<u64> {
        // Still holding the lock after the draw proves that every later holder draws later.
        let draw = || {
            self.while_held(async {
                let token = self.client.tokens.draw().await?;
                self.ask_server().await.map(|()| token)
            })
        };
        self.fenced.get_or_init(Box::default).token.get_or_try_init(draw).await.copied()
    }

    pub(super) fn is_retry(&self) -> bool {
        self.is_retry.load(Ordering::Relaxed)
    }

    pub(super) fn set_retry(&self) {
        self.is_retry.store(true, Ordering::Relaxed);
    }

    /// Makes the lock of a leader's term end with this guard, and this guard's hold with that lock.
    pub(super) fn join_term(self: &Arc<Self>, term: Share) {
        let (state, lock) = (Arc::clone(self), Arc::clone(&term.lock));
        self.fenced.get_or_init(Box::default).term.get_or_init(|| term);
        self.context().tasks.spawn(async move {
            tokio::select! {
                biased;
                _ = state.ended() => {}
                () = lock.ended() => lock.check().unwrap_or_else(|cause| state.share.lock.lose(&cause)),
            }
            // A guard that was released or dropped has let go of it already.
            state.term().filter(|_| !state.released.is_set()).into_iter().for_each(Share::give_up);
        });
    }

    #[inline]
    fn term(&self) -> Option<&Share> {
        self.fenced.get()?.term.get()
    }

    /// Marks the guard as released, and says whether it was still held. `None` the second time.
    #[inline]
    fn end(&self) -> Option<Result<()>> {
        if self.released.is_set() {
            return None;
        }
        let held = self.check();
        self.released.set();
        self.report().released(self.since);
        Some(held)
    }

    /// Ends the guard first, since the server may let go at any moment from here on. The lock stays
    /// with the share, for a write that has to be repeated.
    pub(super) async fn swap_and_release(&self, swap: &Swap) -> Result<Option<bool>> {
        if !matches!(self.end(), Some(Ok(()))) {
            return Ok(None);
        }
        within(self.context().settings.io_timeout(), self.share.swap_and_release(swap)).await
    }

    /// Whether the lock is still renewed, whether or not the guard has ended.
    pub(super) fn is_kept(&self) -> bool {
        self.check_kept().is_ok()
    }

    pub(super) fn give_up(&self) {
        self.end();
        self.term().into_iter().for_each(Share::give_up);
        self.share.give_up();
    }

    pub(super) async fn release(&self) -> Result<()> {
        let held = self.end().unwrap_or(Ok(()));
        if let Some(term) = self.term().filter(|_| self.context().check_runtime().is_ok()) {
            // First, so that this leader is no longer named when the next holder enters.
            let _ =
                Box::pin(timeout(self.context().settings.io_timeout() / 10, term.release())).await;
        }
        let released = match self.context().check_runtime() {
            Ok(()) => self.share.release().await,
            gone => gone.inspect_err(|_| self.share.give_up()),
        };
        held?;
        released.map_err(|error| self.fail(error))
    }
}
