//! Logging for how long a guard said, or would have said, that it was held.

use polylock::Hold;

use super::log::{Log, with_causes};
use crate::clock::{MS, Micros, micros, now, sleep};
use crate::event::{Event, Name, Needs, Span};

/// A look at a guard that took longer than this was interrupted.
const PRECISION: Micros = MS;
const INTERVAL: Micros = 15 * MS;

/// Follows one guard. Drop it just before the guard.
pub(super) struct Watch {
    log: Log,
    hold: Hold,
    guard: u64,
    /// What is logged with the first promise.
    news: Option<(Vec<Name>, bool, Span)>,
    until: Micros,
    is_over: bool,
}

impl Watch {
    pub(super) fn new(
        log: &Log,
        hold: Hold,
        names: Vec<Name>,
        shared: bool,
        asked: Micros,
    ) -> Self {
        let news = Some((names, shared, Span { from: asked, to: now() }));
        let guard = log.next_guard();
        let mut watch = Self { log: log.clone(), hold, guard, news, until: 0, is_over: false };
        watch.look();
        watch
    }

    /// A time at which the guard was held, unless it is lost.
    ///
    /// The clock is read first, so a stop before the guard answers can only understate its promise.
    /// A second reading shows whether there was one, and then the look is repeated.
    fn look(&mut self) -> Option<Micros> {
        let guard = self.guard;
        while !self.is_over {
            let at = now();
            let left = self.hold.valid_for();
            let after = now();
            if left.is_zero() {
                self.is_over = true;
                let reason = self.hold.check().err().map(|error| with_causes(&error));
                if self.news.is_none() {
                    self.log.write(&Event::Lost { guard, at: after, reason: reason? });
                }
                break;
            }
            let until = at + micros(left);
            if let Some((names, shared, call)) = self.news.take() {
                self.log.write(&Event::Held { guard, names, shared, call, until });
                self.until = until;
            } else if until > self.until + PRECISION {
                self.log.write(&Event::Renewed { guard, at, until });
                self.until = until;
            }
            if after - at <= PRECISION {
                return Some(at);
            }
        }
        None
    }

    /// Follows the guard until `event`, whether or not it is lost meanwhile.
    pub(super) async fn during<T>(&mut self, event: impl Future<Output = T>) -> T {
        let mut event = std::pin::pin!(event);
        tokio::select! {
            biased;
            output = &mut event => output,
            () = self.until_lost() => event.await,
        }
    }

    pub(super) async fn until_lost(&mut self) {
        while self.look().is_some() {
            tokio::select! {
                () = self.hold.lost() => {}
                () = sleep(INTERVAL) => {}
            }
        }
    }

    pub(super) async fn fence(&mut self) -> Option<u64> {
        let hold = self.hold.clone();
        let token = self.during(hold.fence()).await;
        let token = self.log.ok(Needs::Store, token)?;
        self.log.write(&Event::Token { guard: self.guard, token });
        Some(token)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(at) = self.look() {
            self.log.write(&Event::Released { guard: self.guard, at });
        }
    }
}
