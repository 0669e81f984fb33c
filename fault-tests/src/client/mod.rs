//! A client process: this same program, started again with a [`Part`] to play.

mod log;
mod once;
mod task;
mod watch;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::{fs, io, thread};

use futures_util::future::try_join_all;
use polylock::Locks;
use serde::{Deserialize, Serialize};
use tokio::sync::watch::{Receiver, channel};

use self::log::Log;
use self::task::Task;
use crate::Result;
use crate::clock::{MS, Micros, sleep};
use crate::event::{Event, Needs, Usage};
use crate::schedule::WORKERS;

/// The environment variable that holds a client's [`Part`], as JSON.
pub(crate) const PART: &str = "POLYLOCK_FAULT_CLIENT";

/// A worker's tasks, besides the one that keeps its long lock.
const TASKS: usize = 5;

#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) url: String,
    pub(crate) log: PathBuf,
    pub(crate) register: PathBuf,
    pub(crate) seed: u64,
    pub(crate) rest: Micros,
    /// A worker's long lock. The contender has none.
    pub(crate) long_lock: Option<usize>,
}

/// Each line on standard input moves a client to the next phase.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Work,
    Rest,
    Sweep,
}

struct Client {
    locks: Locks,
    log: Log,
    part: Part,
    phase: Receiver<Phase>,
}

/// Plays a client's part, if this process was started as one. Call it first in `main`.
pub fn play_client() -> Option<ExitCode> {
    let part = std::env::var(PART).ok()?;
    // A stopped process would not notice that its input has ended.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let (sender, phase) = channel(Phase::Work);
    thread::spawn(move || {
        for next in [Phase::Rest, Phase::Sweep].into_iter().cycle() {
            if io::stdin().read_line(&mut String::new()).unwrap_or(0) == 0 {
                std::process::exit(0);
            }
            sender.send_replace(next);
        }
    });
    let play = || -> Result {
        let part: Part = serde_json::from_str(&part)?;
        let log = Log::open(&part.log)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let tasks = tokio::task::LocalSet::new();
        tasks
            .block_on(&runtime, live(part, log.clone(), phase))
            .inspect_err(|error| log.fail(error))
    };
    eprintln!("a client failed: {}", play().err()?);
    Some(ExitCode::FAILURE)
}

async fn live(part: Part, log: Log, phase: Receiver<Phase>) -> Result {
    let locks = loop {
        match polylock::connect(&part.url).await {
            Ok(locks) => break locks,
            Err(error) => log.error(Needs::Locks, &error),
        }
        sleep(50 * MS).await;
    };
    let client = Rc::new(Client { locks, log, part, phase });
    let mut seeds = fastrand::Rng::with_seed(client.part.seed);
    let mut task = async || Task::new(&client, seeds.fork()).await;
    let mut tasks = Vec::new();
    if let Some(long_lock) = client.part.long_lock {
        tasks.push(tokio::task::spawn_local(task().await?.keep_long_lock(long_lock)));
        for _ in 0..TASKS {
            tasks.push(tokio::task::spawn_local(task().await?.work()));
        }
    } else {
        for long_lock in 0..WORKERS {
            tasks.push(tokio::task::spawn_local(task().await?.await_long_lock(long_lock)));
        }
    }
    tokio::select! {
        ended = try_join_all(tasks.into_iter().map(async |task| task.await?)) => drop(ended?),
        failed = client.report_usage() => failed?,
    }
    client.log.write(&Event::Rested);
    client.reaches(Phase::Sweep).await;
    task().await?.sweep().await?;
    // Redlock answers with a majority, so the sweep's calls to a slower server may still be under way.
    let give_up = tokio::time::Instant::now() + client.locks.settings().lease();
    while usage()?.tasks > Usage::MOST_AT_REST && tokio::time::Instant::now() < give_up {
        sleep(10 * MS).await;
    }
    client.log.write(&Event::Swept(usage()?));
    std::future::pending().await
}

impl Client {
    fn is_working(&self) -> bool {
        *self.phase.borrow() == Phase::Work
    }

    async fn reaches(&self, phase: Phase) {
        let _ = self.phase.clone().wait_for(|present| *present >= phase).await;
    }

    async fn report_usage(&self) -> Result {
        loop {
            sleep(500 * MS).await;
            self.log.write(&Event::Uses(usage()?));
        }
    }
}

fn usage() -> Result<Usage> {
    let status = fs::read_to_string("/proc/self/status")?;
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let resident = resident.and_then(|text| text.split_whitespace().next());
    Ok(Usage {
        resident_kib: resident.ok_or("the process's memory is not known")?.parse()?,
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64,
        descriptors: fs::read_dir("/proc/self/fd")?.count() as u64,
    })
}
