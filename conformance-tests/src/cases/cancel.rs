//! Clause 6: no dropped future and no timeout leaves a lock without an owner.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use futures_util::FutureExt;
use lock_core::Locks;

use super::prelude::*;

cases! {
    a_future_that_is_kept_but_not_polled_stops_no_other_locks_renewals: [],
    many_futures_that_are_kept_but_not_polled_hold_up_no_other_name: [],
    a_fence_that_is_kept_but_not_polled_holds_up_no_other: [Fencing],
    a_thousand_futures_dropped_at_random_leak_no_lock: [Heavy],
    a_future_dropped_after_any_poll_leaves_no_holder: [],
    a_cancelled_waiter_leaves_no_holder_and_no_waiter: [],
    a_cancelled_wait_does_not_disturb_the_next: [],
    a_release_right_at_the_deadline_leaves_a_guard_or_a_free_lock: [Heavy],
    a_grant_that_arrives_after_the_caller_left_is_undone: [Proxied],
    a_grant_whose_reply_is_lost_is_recognised_or_undone: [Proxied],
    one_attempt_is_made_after_the_clients_own_pending_release: [],
}

/// Polls `future` at most `polls` times, each when it is woken, and says whether it finished.
async fn drop_after(polls: u32, future: impl IntoFuture) -> bool {
    let (mut future, mut left) = (pin!(future.into_future()), polls);
    poll_fn(|cx| {
        if left > 0 && future.as_mut().poll(cx).is_ready() {
            return Poll::Ready(true);
        }
        left = left.saturating_sub(1);
        if left == 0 { Poll::Ready(false) } else { Poll::Pending }
    })
    .await
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Acquire,
    TryNow,
    Release,
    LockAll,
    Permit,
    Read,
    Fence,
}

impl Call {
    fn all(t: &Fixture) -> Vec<Self> {
        let mut calls =
            vec![Self::Acquire, Self::TryNow, Self::Release, Self::LockAll, Self::Permit];
        calls.extend(t.has(Shared).then_some(Self::Read));
        calls.extend(t.has(Fencing).then_some(Self::Fence));
        calls
    }

    /// Makes the call on `name`, drops it after `polls`, and says whether it had finished.
    async fn abandon(self, locks: &Locks, name: &str, polls: u32) -> Verdict<bool> {
        Ok(match self {
            Self::Acquire => drop_after(polls, locks.lock(name)).await,
            Self::TryNow => drop_after(polls, locks.lock(name).try_now()).await,
            Self::LockAll => drop_after(polls, locks.lock_all(["first", name])).await,
            Self::Permit => drop_after(polls, locks.semaphore(name, 2)).await,
            Self::Read => drop_after(polls, locks.lock(name).shared()).await,
            Self::Release => drop_after(polls, take(locks.lock(name)).await?.release()).await,
            Self::Fence => {
                let guard = take(locks.lock(name)).await?;
                let finished = drop_after(polls, guard.fence()).await;
                guard.check()?;
                finished
            }
        })
    }
}

/// Checks that `locks` promptly gets everything that a [`Call`] on `name` touches.
async fn nothing_leaked(locks: &Locks, name: &str) -> Verdict {
    let permit = locks.semaphore(name, 2);
    let mut guards = Vec::new();
    for acquire in [locks.lock_all(["first", name]), permit.clone(), permit] {
        let guard = acquire.timeout(PROMPTLY).await;
        guards.push(guard.map_err(|error| format!("a dropped future leaked a lock: {error}"))?);
    }
    try_join_all(guards.into_iter().map(|guard| guard.release())).await?;
    Ok(())
}

async fn a_future_dropped_after_any_poll_leaves_no_holder(t: Fixture) -> Verdict {
    let [a, b] = t.clients("").await?;
    for call in Call::all(&t) {
        for polls in 0.. {
            let finished = call.abandon(&a, "x", polls).await?;
            nothing_leaked(&b, "x").await?;
            if finished {
                break;
            }
        }
    }
    nothing_leaked(&a, "x").await
}

async fn a_thousand_futures_dropped_at_random_leak_no_lock(t: Fixture) -> Verdict {
    const NAMES: [&str; 6] = ["p", "q", "r", "s", "t", "u"];
    let (clients, calls, mut rng) = (t.clients::<3>("").await?, Call::all(&t), t.rng());
    let task = async |(locks, mut rng): (&Locks, fastrand::Rng)| -> Verdict {
        let mut dropped = 0;
        // A call that ends in its first poll can still be dropped before it, or drop its guard.
        while dropped < 250 {
            let (call, name) = (calls[rng.usize(..calls.len())], NAMES[rng.usize(..NAMES.len())]);
            let abandon = call.abandon(locks, name, rng.u32(0..6));
            // A waiter is dropped by the clock, since nothing may wake it for its next poll.
            let finished = tokio::time::timeout(ms(rng.u64(1..20)), abandon).await;
            dropped += u32::from(!finished.unwrap_or(Ok(false))?);
        }
        Ok(())
    };
    let tasks = try_join_all([0, 0, 1, 1].map(|client| task((&clients[client], rng.fork()))));
    // It makes some of the calls wait, also where an uncontended one ends in its first poll.
    let rival = async {
        loop {
            let acquire = clients[2].lock(NAMES[rng.usize(..NAMES.len())]);
            let _guard = tokio::time::timeout(ms(50), acquire).await;
            sleep(ms(10)).await;
        }
    };
    tokio::select! {
        done = tasks => drop(done?),
        () = rival => {}
    }
    for client in clients.iter().rev() {
        for name in NAMES {
            nothing_leaked(client, name).await?;
        }
    }
    if t.has(Inspect) {
        let is_empty = async || Ok(clients[2].list().await?.is_empty());
        eventually(PROMPTLY, "the list of locks to be empty", is_empty).await?;
    }
    Ok(())
}

async fn a_cancelled_waiter_leaves_no_holder_and_no_waiter(t: Fixture) -> Verdict {
    let [a, b, c] = t.clients("").await?;
    let guard = take(a.lock("x")).await?;
    let cancelled = waiter(b.lock("x"));
    t.queued(&a, "x", 1).await?;
    cancelled.abort();
    t.queued(&a, "x", 0).await?;
    expect_kind(b.lock("x").timeout(ms(100)).await, TimedOut)?;
    t.queued(&a, "x", 0).await?;
    guard.release().await?;
    take(c.lock("x")).await?.release().await?;
    take(b.lock("x")).await.map(drop)
}

async fn a_cancelled_wait_does_not_disturb_the_next(t: Fixture) -> Verdict {
    let [a, b] = t.clients("").await?;
    let held = take(b.lock("held")).await?;
    for _ in 0..3 {
        let (x, y) = (take(a.lock("x")).await?, take(a.lock("y")).await?);
        let cancelled = waiter(b.lock("x"));
        t.queued(&a, "x", 1).await?;
        cancelled.abort();
        let next = waiter(b.lock("y"));
        x.release().await?;
        t.queued(&a, "y", 1).await?;
        ensure!(!next.is_finished(), "the wait for y ended early: {:?}", next.await);
        y.release().await?;
        enters(PROMPTLY, next).await?.release().await?;
    }
    is_busy(a.lock("held")).await?;
    Ok(held.release().await?)
}

async fn a_release_right_at_the_deadline_leaves_a_guard_or_a_free_lock(t: Fixture) -> Verdict {
    let ([a, b], mut rng) = (t.clients("").await?, t.rng());
    for _ in 0..200 {
        let guard = take(a.lock("x")).await?;
        let racer = waiter(b.lock("x").timeout(ms(5)));
        std::thread::sleep(Duration::from_micros(rng.u64(3500..7000)));
        guard.release().await?;
        match racer.await? {
            Ok(guard) => {
                is_busy(a.lock("x")).await?;
                guard.release().await?;
            }
            timed_out => drop(expect_kind(timed_out, TimedOut)?),
        }
    }
    take(a.lock("x")).await.map(drop)
}

/// Lets an attempt of `a` at `x` reach the server while its reply does not come back.
async fn unanswered_attempt(link: &Link, a: &Locks, fault: fn(&Proxy)) -> Verdict<Waiter> {
    take(a.lock("x")).await?.release().await?;
    link.each(fault);
    let sent = || link.most(|proxy| proxy.counters().request_chunks);
    let before = sent();
    let attempt = waiter(a.lock("x"));
    eventually(PROMPTLY, "the attempt to be sent", async || Ok(sent() > before)).await?;
    sleep(A_WHILE).await;
    ensure!(!attempt.is_finished(), "the attempt ended with no reply: {:?}", attempt.await);
    Ok(attempt)
}

async fn a_grant_that_arrives_after_the_caller_left_is_undone(t: Fixture) -> Verdict {
    let ((link, a), b) = (t.linked_client("").await?, t.client().await?);
    let attempt = unanswered_attempt(&link, &a, Proxy::hold_replies).await?;
    attempt.abort();
    let _ = attempt.await;
    link.each(Proxy::heal);
    take(b.lock("x")).await?.release().await?;
    take(a.lock("x")).await.map(drop)
}

async fn a_grant_whose_reply_is_lost_is_recognised_or_undone(t: Fixture) -> Verdict {
    let ((link, a), b) = (t.linked_client("").await?, t.client().await?);
    let attempt = unanswered_attempt(&link, &a, Proxy::discard_replies).await?;
    link.each(Proxy::heal);
    let guard = enters(PROMPTLY, attempt).await?;
    is_busy(b.lock("x")).await?;
    guard.release().await?;
    take(b.lock("x")).await?.release().await?;

    let attempt = unanswered_attempt(&link, &a, Proxy::discard_replies).await?;
    attempt.abort();
    let _ = attempt.await;
    link.each(Proxy::heal);
    take(b.lock("x")).await.map(drop)
}

async fn one_attempt_is_made_after_the_clients_own_pending_release(t: Fixture) -> Verdict {
    let a = t.client().await?;
    for _ in 0..50 {
        drop(take_now(a.lock("x")).await?);
        drop(a.lock("x").timeout(Duration::ZERO).await?);
        drop(take_now(a.lock_all(["w", "x"])).await?);
    }
    Ok(())
}

async fn a_future_that_is_kept_but_not_polled_stops_no_other_locks_renewals(t: Fixture) -> Verdict {
    let a = t.client_with("lease=3s").await?;
    let (guard, mut kept) = (take(a.lock("held")).await?, Vec::new());
    for polls in 1..=3 {
        sleep(A_WHILE).await;
        let mut acquire = a.lock(polls.to_string()).into_future();
        for _ in 0..polls {
            if (&mut acquire).now_or_never().is_some() {
                break;
            }
            sleep(ms(1)).await;
        }
        kept.push(acquire);
    }
    sleep(LEASE).await;
    Ok(guard.release().await?)
}

/// Polls `future` once, and keeps it.
fn begun<F: IntoFuture>(future: F) -> Pin<Box<F::IntoFuture>> {
    let mut future = Box::pin(future.into_future());
    drop(future.as_mut().now_or_never());
    future
}

/// A stream's `buffer_unordered` keeps them so, while the body of its loop awaits something else.
async fn many_futures_that_are_kept_but_not_polled_hold_up_no_other_name(t: Fixture) -> Verdict {
    let a = t.client_with("io_timeout=60s").await?;
    let guards = try_join_all((0..40).map(|name| take(a.lock(format!("held {name}"))))).await?;
    let guard = take(a.lock("held")).await?;
    let _releases = Vec::from_iter(guards.into_iter().map(|guard| begun(guard.release())));
    let _attempts = Vec::from_iter((0..40).map(|name| begun(a.lock(name.to_string()))));
    within(PROMPTLY, "the other calls", async {
        guard.release().await?;
        a.lock("other").await?.release().await
    })
    .await??;
    Ok(())
}

async fn a_fence_that_is_kept_but_not_polled_holds_up_no_other(t: Fixture) -> Verdict {
    let guard = take(t.client().await?.lock("x")).await?;
    let _kept = begun(guard.fence());
    let token = within(PROMPTLY, "a second call", guard.fence()).await??;
    ensure!(guard.fence().await? == token, "the guard changed its token");
    Ok(())
}
