//! One library's turn in a round: tasks that lock and release for a fixed time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use tokio::task::{JoinSet, spawn_blocking, yield_now};

use crate::Client;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    /// Each task has a name of its own.
    Distinct,
    /// All tasks want one name, and hold it this long.
    One(Duration),
}

#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    pub tasks_each: usize,
    pub names: Names,
    pub window: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Cycles a second.
    pub rate: f64,
    /// The 99th percentile of the wait for one name, in seconds.
    pub p99: f64,
    /// Jain's index of the clients' shares.
    pub fairness: f64,
    /// This process's processor time for each cycle, in seconds.
    pub cpu: f64,
}

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    is_taken: AtomicBool,
    has_overlapped: AtomicBool,
}

#[derive(Default)]
struct Tally {
    cycles: u64,
    waits: Vec<Duration>,
}

pub fn fresh_name() -> String {
    format!("bench-{:08x}", fastrand::u32(..))
}

impl Load {
    /// `clients` has at least two, since the check of exclusion needs a rival.
    pub async fn run<C: Client>(self, clients: &[Arc<C>]) -> Result<Sample> {
        let (shared, name) = (Arc::new(Shared::default()), fresh_name());
        let (began, cpu_before) = (Instant::now(), cpu_time()?);
        let mut tasks = JoinSet::new();
        for task in 0..self.clients * self.tasks_each {
            let index = task % self.clients;
            let (client, shared) = (Arc::clone(&clients[index]), Arc::clone(&shared));
            let name = name.clone();
            match self.names {
                Names::Distinct => tasks.spawn(async move {
                    (index, cycle_alone(&*client, &format!("{name}-{task}"), &shared).await)
                }),
                Names::One(hold) => tasks
                    .spawn(async move { (index, contend(&*client, &name, hold, &shared).await) }),
            };
        }
        // On a thread, since busy workers fire timers late.
        let timer = Arc::clone(&shared);
        let window = spawn_blocking(move || {
            thread::sleep(self.window);
            timer.is_over.store(true, Ordering::Relaxed);
            began.elapsed()
        });
        let (mut shares, mut waits) = (vec![0.0; self.clients], Vec::new());
        while let Some(task) = tasks.join_next().await {
            let (index, tally) = task?;
            let tally = tally?;
            shares[index] += tally.cycles as f64;
            waits.extend(tally.waits);
        }
        let cpu = cpu_time()? - cpu_before;
        ensure!(!shared.has_overlapped.load(Ordering::SeqCst), "two tasks held the lock at once");
        clients[0].check(&clients[1], &name, waits.len() as u64).await?;

        let cycles: f64 = shares.iter().sum();
        Ok(Sample {
            rate: cycles / window.await?.as_secs_f64(),
            p99: p99(&mut waits).as_secs_f64(),
            fairness: jain(&shares),
            cpu: cpu.as_secs_f64() / cycles,
        })
    }
}

/// Reads no clock, which would cost as much as a lock in memory does.
async fn cycle_alone(client: &impl Client, name: &str, shared: &Shared) -> Result<Tally> {
    let mut tally = Tally::default();
    loop {
        client.hold(name, async {}).await?;
        if shared.is_over.load(Ordering::Relaxed) {
            return Ok(tally);
        }
        tally.cycles += 1;
        // A lock that never has to wait would keep the other tasks from running at all.
        if tally.cycles % 128 == 0 {
            yield_now().await;
        }
    }
}

/// A wait that outlasts the window counts as a wait, so that starvation shows, but not as a cycle.
async fn contend<C: Client>(
    client: &C,
    name: &str,
    hold: Duration,
    shared: &Shared,
) -> Result<Tally> {
    let mut tally = Tally::default();
    loop {
        let asked = Instant::now();
        let work = async {
            if C::IS_LOCK && shared.is_taken.swap(true, Ordering::SeqCst) {
                shared.has_overlapped.store(true, Ordering::SeqCst);
            }
            tally.waits.push(asked.elapsed());
            if !hold.is_zero() {
                // Tokio's timer would round 1 ms up to 2.
                let _ = spawn_blocking(move || thread::sleep(hold)).await;
            }
            shared.is_taken.store(false, Ordering::SeqCst);
        };
        client.hold(name, work).await?;
        if shared.is_over.load(Ordering::Relaxed) {
            return Ok(tally);
        }
        tally.cycles += 1;
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// By nearest rank.
fn p99(waits: &mut [Duration]) -> Duration {
    waits.sort_unstable();
    let rank = (waits.len() * 99).div_ceil(100);
    rank.checked_sub(1).map_or(Duration::ZERO, |index| waits[index])
}

fn jain(shares: &[f64]) -> f64 {
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::tests::NoLock;

    #[test]
    fn p99_is_the_99th_of_100() {
        let mut waits: Vec<_> = (1..=100).rev().map(Duration::from_secs).collect();
        assert_eq!(p99(&mut waits), Duration::from_secs(99));
    }

    #[test]
    fn fairness_runs_from_one_client_to_all() {
        assert_eq!(jain(&[3.0, 3.0, 3.0, 3.0]), 1.0);
        assert_eq!(jain(&[3.0, 0.0, 0.0, 0.0]), 0.25);
    }

    #[tokio::test]
    async fn overlapping_holders_fail_the_round() {
        let (names, window) = (Names::One(Duration::from_millis(5)), Duration::from_millis(20));
        let load = Load { clients: 2, tasks_each: 2, names, window };
        let error = load.run(&[Arc::new(NoLock), Arc::new(NoLock)]).await.unwrap_err();
        assert_eq!(error.to_string(), "two tasks held the lock at once");
    }
}
