//! A semaphore: one lock for each permit, and a gate lock at which waiters queue.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::Client;
use crate::key::Key;
use crate::keys::Keys;
use crate::queue::Share;
use crate::retry::Backoff;
use crate::time::Deadline;
use crate::{ErrorKind, KeyKind, Mode, Result};

pub(super) const MAX_PERMITS: u16 = 1024;
/// The least time between two rescans of one waiter, and of one client.
const RESCAN_PERIOD: Duration = Duration::from_secs(1);
const RESCAN_GAP: Duration = Duration::from_millis(100);
/// How many slots a scan tries before it asks which of the others look taken. That costs more than a
/// few tries, which are enough unless most are taken. The simulation's semaphore has only two.
const FIRST_TRIES: u16 = if cfg!(test) { 1 } else { 4 };
const LONGEST_REST_A_TRY: Duration = Duration::from_micros(400);

pub(super) async fn acquire(
    client: &Client,
    gate: &Key,
    permits: u16,
    deadline: Deadline,
) -> Result<Option<Share>> {
    let found = scan(client, gate, permits, deadline).await?.permit;
    if found.is_some() || deadline.is_over() {
        return Ok(found);
    }
    // The gate only keeps the number of scanners down. Losing it harms nobody.
    let gate_keys = Keys::One(gate.clone());
    let mut gate_share = tokio::select! {
        biased;
        entered = client.queues.acquire(&gate_keys, Mode::Exclusive, deadline) => entered?,
        permit = rescan(client, gate, permits) => return Ok(Some(permit)),
    };
    let mut polling = Backoff::up_to(client.context.backend.poll_period());
    loop {
        let freed_here = client.queues.permit_released.notified();
        let began = Instant::now();
        // The gate may have taken the client's last room, so its holder's scan does not wait for any.
        let scan_deadline = if gate_share.is_some() { deadline.at_latest(began) } else { deadline };
        let found = match scan(client, gate, permits, scan_deadline).await {
            Err(error) if error.is(ErrorKind::Capacity) && gate_share.take().is_some() => continue,
            found => found?,
        };
        if found.permit.is_some() || deadline.is_over() {
            return Ok(found.permit);
        }
        tokio::select! {
            biased;
            () = freed_here => {}
            () = sleep(polling.next().max(found.rest)) => {}
            () = deadline.over() => {}
            () = client.context.closed.wait() => {}
        }
    }
}

/// Scans now and then while waiting for the gate, whose holder may know of fewer permits. The client's
/// waiters take turns, so that their number costs nothing.
async fn rescan(client: &Client, gate: &Key, permits: u16) -> Share {
    loop {
        sleep(RESCAN_PERIOD).await;
        let _only_scanner = turn_to_rescan(client).await;
        let began = Instant::now();
        let rest = match scan(client, gate, permits, Deadline::now()).await {
            Ok(Scan { permit: Some(permit), .. }) => return permit,
            Ok(Scan { rest, .. }) => rest,
            // The wait at the gate reports whatever is wrong.
            Err(_) => began.elapsed(),
        };
        sleep(rest.max(RESCAN_GAP)).await;
    }
}

/// The turn lasts until the result is dropped, and for at most `io_timeout`. A task hands it out, and
/// passes over a waiter that is no longer polled.
async fn turn_to_rescan(client: &Client) -> Option<mpsc::Sender<()>> {
    let (turns, limit) =
        (Arc::clone(&client.semaphore_rescan), client.context.settings.io_timeout());
    let (mut waiter, turn) = oneshot::channel();
    client.context.tasks.spawn(async move {
        let _turn = tokio::select! {
            biased;
            () = waiter.closed() => return,
            turn = turns.lock() => turn,
        };
        // A message says that the waiter has taken its turn, and closing that it has finished.
        let (turn, mut signs) = mpsc::channel(1);
        drop(waiter.send(turn));
        if timeout(RESCAN_GAP, signs.recv()).await.is_ok() {
            let _ = timeout(limit, signs.recv()).await;
        }
    });
    turn.await.ok().inspect(|turn| _ = turn.try_send(()))
}

/// What a scan has found, and for how long after it the next one should wait.
struct Scan {
    permit: Option<Share>,
    rest: Duration,
}

/// Tries each slot that may be free once, from a random start so that clients seldom collide.
async fn scan(client: &Client, gate: &Key, permits: u16, deadline: Deadline) -> Result<Scan> {
    let (began, start) = (Instant::now(), fastrand::u16(..permits));
    let slot_at = |step: u16| gate.with_kind(KeyKind::Slot((start + step) % permits));
    // Many taken slots behind a slow link can use up the time, and that is not an outage.
    let cut_off = deadline.at.map(|at| at + client.context.settings.io_timeout() / 2);
    let deadline = Deadline { waits_for_holders: false, ..deadline };
    let (mut permit, mut tries, mut is_taken) = (None, 0, Vec::new().into_iter());
    for step in 0..permits {
        if step == FIRST_TRIES && permits >= 2 * FIRST_TRIES && client.context.is_remote {
            let others: Vec<_> = (step..permits).map(slot_at).collect();
            is_taken = Box::pin(look_at(client, &others, cut_off)).await.into_iter();
        }
        if is_taken.next() == Some(true) {
            continue;
        }
        tries += 1;
        permit =
            client.queues.acquire(&Keys::One(slot_at(step)), Mode::Exclusive, deadline).await?;
        if permit.is_some() || cut_off.is_some_and(|cut_off| Instant::now() >= cut_off) {
            break;
        }
    }
    Ok(Scan { permit, rest: rest_after(began.elapsed(), tries) })
}

/// Which of `slots` look taken. Without an answer all are tried, which reports whatever is wrong.
async fn look_at(client: &Client, slots: &[Key], cut_off: Option<Instant>) -> Vec<bool> {
    let context = &client.context;
    let limit = Instant::now() + context.settings.io_timeout() / 4;
    tokio::select! {
        biased;
        () = context.closed.wait() => Vec::new(),
        answers = context.backend.looks_taken(slots) => answers.unwrap_or_default(),
        () = sleep_until(cut_off.map_or(limit, |cut_off| cut_off.min(limit))) => Vec::new(),
    }
}

/// Scans get at most half of the time, and a tenth if that delays nobody for long. A few tries are
/// little work for the server, however long a slow link makes them take.
fn rest_after(took: Duration, tries: u32) -> Duration {
    (took * 9).min(LONGEST_REST_A_TRY * tries).max(took)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scan_of_many_tries_is_followed_by_a_long_rest() {
        let rest = |took, tries| rest_after(Duration::from_millis(took), tries).as_millis();
        assert_eq!([rest(1, 2), rest(80, 4)], [1, 80]);
        assert_eq!([rest(30, 1024), rest(100, 1024), rest(2000, 1024)], [270, 409, 2000]);
    }
}
