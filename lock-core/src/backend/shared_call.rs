//! One call at a time, whose answer serves everybody who asked before it began.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Mutex, oneshot};

use crate::flag::Flag;
use crate::tasks::Tasks;
use crate::{Error, Result};

/// Lets many callers share one request to a server.
///
/// The calls run in tasks. A caller that keeps its future without polling it therefore holds up nobody,
/// provided that each call limits its own time.
pub struct SharedCall<T> {
    tasks: Tasks,
    state: Arc<State<T>>,
}

struct State<T> {
    begun: AtomicU64,
    /// The last answer, and how many calls had begun before its own.
    last: Mutex<Option<(u64, Result<T>)>>,
    closed: Flag,
}

impl<T: Clone + Send + 'static> SharedCall<T> {
    /// Its calls run on the present tokio runtime. Once that has shut down, they are `Closed`.
    pub fn on_this_runtime() -> Self {
        Self::on(Tasks::on_this_runtime())
    }

    pub(crate) fn on(tasks: Tasks) -> Self {
        let (begun, last, closed) = Default::default();
        Self { tasks, state: Arc::new(State { begun, last, closed }) }
    }

    /// The answer of a call that begins after this one: `call`, or another caller's.
    ///
    /// # Cancel safety
    /// Dropping the future ends `call`, and the next caller goes on.
    pub async fn fresh(&self, call: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        self.tasks.run(self.until_closed(self.share(call))).await?
    }

    /// Like [`Self::fresh`], for a call that must finish even if each of its callers has little time.
    ///
    /// # Cancel safety
    /// `call` goes on when the future is dropped.
    pub async fn fresh_to_end(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (call, (reply, answer)) = (self.until_closed(self.share(call)), oneshot::channel());
        self.tasks.spawn(async move { drop(reply.send(call.await)) });
        answer.await.map_err(|_| Error::runtime_gone())?
    }

    /// Runs `other` while no call is under way.
    ///
    /// # Cancel safety
    /// Dropping the future ends `other`, and the next caller goes on.
    pub async fn between_calls<U: Send + 'static>(
        &self,
        other: impl Future<Output = Result<U>> + Send + 'static,
    ) -> Result<U> {
        let state = Arc::clone(&self.state);
        let in_turn = self.until_closed(async move {
            let _last = state.last.lock().await;
            other.await
        });
        self.tasks.run(in_turn).await?
    }

    /// Ends the calls that are under way. They and all later ones are `Closed`.
    pub fn close(&self) {
        self.state.closed.set();
    }

    fn share<F>(&self, call: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: Future<Output = Result<T>>,
    {
        let (state, call) = (Arc::clone(&self.state), Box::pin(call));
        let too_early = state.begun.load(Ordering::SeqCst);
        async move {
            let mut last = state.last.lock().await;
            if let Some((number, answer)) = &*last
                && *number >= too_early
            {
                return answer.clone();
            }
            let number = state.begun.fetch_add(1, Ordering::SeqCst);
            let answer = call.await;
            *last = Some((number, answer.clone()));
            answer
        }
    }

    fn until_closed<U, F>(&self, work: F) -> impl Future<Output = Result<U>> + use<T, U, F>
    where
        F: Future<Output = Result<U>>,
    {
        let state = Arc::clone(&self.state);
        async move {
            tokio::select! {
                biased;
                () = state.closed.wait() => Err(Error::closed()),
                outcome = work => outcome,
            }
        }
    }
}

impl<T> fmt::Debug for SharedCall<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCall").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::ErrorKind;

    const SECOND: Duration = Duration::from_secs(1);

    async fn slowly(answer: u8) -> Result<u8> {
        sleep(SECOND).await;
        Ok(answer)
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_the_next_call_and_never_the_one_under_way() {
        let shared = SharedCall::on_this_runtime();
        let ask = async |after: u32, answer| {
            sleep(SECOND / 10 * after).await;
            shared.fresh(slowly(answer)).await.unwrap()
        };
        assert_eq!(tokio::join!(ask(0, 1), ask(1, 2), ask(2, 3)), (1, 2, 2));
        assert_eq!(ask(0, 4).await, 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_stops_polling_holds_up_nobody() {
        let shared = SharedCall::on_this_runtime();
        let mut kept = [shared.fresh(slowly(1)).boxed(), shared.between_calls(slowly(2)).boxed()];
        assert!(kept.iter_mut().all(|call| call.now_or_never().is_none()));
        sleep(SECOND / 2).await;
        assert_eq!(timeout(SECOND * 3, shared.fresh(slowly(3))).await.unwrap().unwrap(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_call_that_must_finish_outlives_its_caller() {
        let shared = SharedCall::on_this_runtime();
        assert!(timeout(SECOND, shared.fresh(pending())).await.is_err());
        let (report, has_finished) = oneshot::channel();
        let call = slowly(1).inspect(|_| report.send(()).unwrap());
        assert!(timeout(SECOND / 2, shared.fresh_to_end(call)).await.is_err());
        timeout(SECOND, has_finished).await.unwrap().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn closing_ends_present_and_later_calls() {
        let shared = SharedCall::on_this_runtime();
        let close = sleep(SECOND).map(|()| shared.close());
        let (present, ()) = tokio::join!(shared.fresh_to_end(pending()), close);
        for outcome in [present, shared.fresh(slowly(1)).await] {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Closed);
        }
    }
}
