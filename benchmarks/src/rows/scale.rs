//! The same work at two sizes. Each measurement has a new process, so that its memory can be read.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError::Timeout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use measure::Client;
use measure::Spread;
use measure::load::fresh_name;
use measure::once::Fresh;
use polylock::{Guard, Locks, connect};
use tokio::sync::Barrier;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::Track;
use crate::clients::ours::Plain;
use crate::clients::redis::connection;
use crate::race::STUCK;
use crate::report::{Figure, Line};
use crate::servers::with_option;

/// The default.
const LEASE: Duration = Duration::from_secs(10);

/// What one lock, waiter or task costs.
#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    bytes: f64,
    /// On Redis, the scripts run during a lease. On PostgreSQL, the connections that hold locks.
    on_server: f64,
}

impl Track<'_> {
    /// Pairs of costs, at `count` and at ten times that.
    async fn sizes(&self, work: &str, url: &str, count: usize, rounds: usize) -> Result<Sizes> {
        let mut pairs = Vec::new();
        for _ in 0..self.plan.rounds(rounds) {
            pairs.push([in_child(work, url, count).await?, in_child(work, url, count * 10).await?]);
        }
        Ok(Sizes(pairs))
    }

    pub(super) async fn held_on_redis(&self) -> Result<Vec<Line>> {
        let sizes = self.sizes("hold", self.url, 10_000, 2).await?;
        let bytes = |size| sizes.at(size, |cost| cost.bytes);
        Ok(vec![
            sizes.growth("time to take and release each", |cost| cost.seconds),
            Line::new("client bytes each, at 10,000", bytes(0)),
            Line::new("client bytes each, at 100,000", bytes(1)),
            Line::new("scripts a lease, at 100,000", sizes.at(1, |cost| cost.on_server)),
        ])
    }

    pub(super) async fn held_on_postgres(&self) -> Result<Vec<Line>> {
        let sizes = self.sizes("hold", self.url, 400, 2).await?;
        let connections = sizes.at(1, |cost| cost.on_server);
        Ok(vec![
            sizes.growth("time to take and release each", |cost| cost.seconds),
            Line::new("connections at 4,000, `scope=session`", connections),
        ])
    }

    pub(super) async fn waiters(&self) -> Result<Vec<Line>> {
        let sizes = self.sizes("wait", self.url, 1000, 7).await?;
        Ok(vec![
            sizes.growth("time for each hand-over", |cost| cost.seconds),
            sizes.growth("memory for each waiter", |cost| cost.bytes),
        ])
    }

    pub(super) async fn burst(&self, work: &str) -> Result<Vec<Line>> {
        let sizes = self.sizes(work, self.url, 1000, 5).await?;
        Ok(vec![
            sizes.growth("time for each task", |cost| cost.seconds),
            sizes.growth("memory for each task", |cost| cost.bytes),
        ])
    }
}

struct Sizes(Vec<[Cost; 2]>);

impl Sizes {
    fn at(&self, size: usize, of: fn(Cost) -> f64) -> Figure {
        Figure::plain(Spread::of(self.0.iter().map(|pair| of(pair[size]))))
    }

    fn growth(&self, measure: &str, of: fn(Cost) -> f64) -> Line {
        let spread = Spread::of(self.0.iter().map(|&[small, large]| of(large) / of(small)));
        Line::new(measure, Figure::ratio(spread, "the smaller size"))
    }
}

async fn in_child(work: &str, url: &str, count: usize) -> Result<Cost> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--scale", work, url, &count.to_string()]).stderr(Stdio::inherit());
    let output = spawn_blocking(move || command.output()).await??;
    ensure!(output.status.success(), "the measurement at {count} failed");
    let text = String::from_utf8(output.stdout)?;
    let numbers = text.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [seconds, bytes, on_server] = numbers[..] else { bail!("unexpected output: {text}") };
    eprintln!("        {count:7}: {:7.2} µs and {bytes:5.0} bytes each", seconds * 1e6);
    Ok(Cost { seconds, bytes, on_server })
}

/// The other side of [`in_child`].
pub async fn child(work: &str, url: &str, count: usize) -> Result<()> {
    let Cost { seconds, bytes, on_server } = match work {
        "hold" => timeout(STUCK, hold(url, count)).await??,
        "wait" => timeout(STUCK, wait(url, count)).await??,
        "lock" => timeout(STUCK, burst(url, count, Plain)).await??,
        "once" => timeout(STUCK, burst(url, count, |locks| Fresh::new(Plain(locks)))).await??,
        _ => bail!("there is no work called `{work}`"),
    };
    println!("{seconds} {bytes} {on_server}");
    Ok(())
}

fn resident_bytes() -> Result<f64> {
    Ok(memory_stats::memory_stats().context("reading this process's memory")?.physical_mem as f64)
}

fn numbered(prefix: &str, number: usize) -> String {
    format!("{prefix}-{number}")
}

async fn take_named(locks: &Locks, prefix: &str, count: usize) -> Result<Vec<Guard>> {
    let acquires = (0..count).map(|number| locks.lock(numbered(prefix, number)).into_future());
    Ok(stream::iter(acquires).buffer_unordered(64).try_collect().await?)
}

pub(super) async fn take_many(locks: &Locks, count: usize) -> Result<Vec<Guard>> {
    take_named(locks, &fresh_name(), count).await
}

async fn release_all(guards: Vec<Guard>) -> Result<()> {
    Ok(stream::iter(guards).map(Guard::release).buffer_unordered(64).try_collect().await?)
}

/// Holds `count` locks for longer than their lease. Every release must find its lock still held.
async fn hold(url: &str, count: usize) -> Result<Cost> {
    let is_redis = url.starts_with("redis");
    let scope = if is_redis { "" } else { "&scope=session" };
    let our_url = with_option(url, &format!("lease={}s{scope}", LEASE.as_secs()));
    let (locks, rival, prefix) = (connect(&our_url).await?, connect(&our_url).await?, fresh_name());
    // Logins are not timed: the smaller size would need none on PostgreSQL, and the larger seven.
    release_all(take_many(&locks, if is_redis { 200 } else { count }).await?).await?;

    let (bytes_before, began) = (resident_bytes()?, Instant::now());
    let guards = take_named(&locks, &prefix, count).await?;
    let taking = began.elapsed();
    let scripts_before = if is_redis { scripts_run(url).await? } else { 0.0 };
    sleep(LEASE).await;
    let bytes = resident_bytes()? - bytes_before;
    let on_server = match is_redis {
        true => scripts_run(url).await? - scripts_before,
        false => holding_connections(url).await?,
    };
    for number in (0..count).step_by(count / 20) {
        let taken = rival.lock(numbered(&prefix, number)).try_now().await?;
        ensure!(taken.is_none(), "a second client took a lock that was held");
    }
    let began = Instant::now();
    release_all(guards).await.context("a lock was lost")?;
    let seconds = (taking + began.elapsed()).as_secs_f64();
    Ok(Cost { seconds: seconds / count as f64, bytes: bytes / count as f64, on_server })
}

async fn scripts_run(url: &str) -> Result<f64> {
    let info: String =
        redis::cmd("INFO").arg("commandstats").query_async(&mut connection(url).await?).await?;
    let scripts = info.lines().filter(|line| line.starts_with("cmdstat_eval"));
    let calls = scripts.filter_map(|line| line.split(['=', ',']).nth(1));
    Ok(calls.map(str::parse::<f64>).sum::<Result<_, _>>()?)
}

async fn holding_connections(url: &str) -> Result<f64> {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let query = "SELECT count(DISTINCT pid)::float8 FROM pg_locks WHERE locktype = 'advisory'";
    Ok(client.query_one(query, &[]).await?.try_get(0)?)
}

/// Lines `count` tasks up behind another client, and times them from the first grant to the last.
async fn wait(url: &str, count: usize) -> Result<Cost> {
    let (locks, rival, name) = (connect(url).await?, connect(url).await?, fresh_name());
    locks.lock(&name).await?.release().await?;
    let blocker = rival.lock(&name).await?;
    let (started, is_taken) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(true)));
    let (bytes_before, mut waiters) = (resident_bytes()?, JoinSet::new());
    for _ in 0..count {
        let (acquire, started, is_taken) = (locks.lock(&name), started.clone(), is_taken.clone());
        waiters.spawn(async move {
            started.fetch_add(1, SeqCst);
            let guard = acquire.await?;
            ensure!(!is_taken.swap(true, SeqCst), "two tasks held the lock at once");
            let entered = Instant::now();
            is_taken.store(false, SeqCst);
            guard.release().await?;
            Ok(entered)
        });
    }
    while started.load(SeqCst) < count {
        sleep(Duration::from_millis(5)).await;
    }
    let bytes = resident_bytes()? - bytes_before;
    is_taken.store(false, SeqCst);
    blocker.release().await?;
    let mut entries = waiters.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    entries.sort_unstable();
    let seconds = (entries[count - 1] - entries[0]).as_secs_f64() / (count - 1) as f64;
    Ok(Cost { seconds, bytes: bytes / count as f64, on_server: 0.0 })
}

/// Starts `count` tasks together, each with a name of its own, and times them until the last ends.
async fn burst<C: Client>(url: &str, count: usize, wrap: fn(Locks) -> C) -> Result<Cost> {
    let (client, rival) = (Arc::new(wrap(connect(url).await?)), wrap(connect(url).await?));
    // Few at a time, so that they open connections and leave little freed memory to be used again.
    for _ in 0..10 {
        all_at_once(&client, 32).await?;
    }
    let (bytes_before, (running, ended)) = (resident_bytes()?, mpsc::channel());
    let peak = spawn_blocking(move || peak_bytes(&ended));
    let began = Instant::now();
    all_at_once(&client, count).await?;
    let seconds = began.elapsed().as_secs_f64();
    drop(running);
    let bytes = peak.await?? - bytes_before;
    client.check(&rival, &fresh_name(), 0).await?;
    Ok(Cost { seconds: seconds / count as f64, bytes: bytes / count as f64, on_server: 0.0 })
}

async fn all_at_once<C: Client>(client: &Arc<C>, count: usize) -> Result<()> {
    let (prefix, mut tasks) = (fresh_name(), JoinSet::new());
    let start = Arc::new(Barrier::new(count));
    for number in 0..count {
        let (client, start) = (Arc::clone(client), Arc::clone(&start));
        let name = numbered(&prefix, number);
        tasks.spawn(async move {
            start.wait().await;
            client.hold(&name, async {}).await
        });
    }
    tasks.join_all().await.into_iter().collect()
}

/// Samples until the sender of `ended` is dropped.
fn peak_bytes(ended: &Receiver<()>) -> Result<f64> {
    let mut peak = 0.0;
    while ended.recv_timeout(Duration::from_millis(5)) == Err(Timeout) {
        peak = resident_bytes()?.max(peak);
    }
    Ok(resident_bytes()?.max(peak))
}
