//! What the backends' trials of changing passwords and certificates share.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use conformance_tests::{Verdict, eventually, with_options};
use polylock::{Config, Locks};
use tempfile::NamedTempFile;
use test_servers::{Proxy, certificates};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) const OLD: &str = "Qz1 old";
pub(crate) const NEW: &str = "Qz2 new";

const TASKS: usize = 200;
const NAMES: usize = 50;

/// What a provider does.
#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Gives(&'static str),
    Fails,
    Hangs,
}

/// The client's side of a password, which is [`OLD`] at first.
pub(crate) enum Source {
    Provider(watch::Sender<Answer>),
    File(NamedTempFile),
}

impl Source {
    pub(crate) fn provider() -> Self {
        Self::Provider(watch::Sender::new(Answer::Gives(OLD)))
    }

    pub(crate) fn file() -> Verdict<Self> {
        let source = Self::File(NamedTempFile::new()?);
        source.set(Answer::Gives(OLD)).map(|()| source)
    }

    /// A file fails by being empty, as it is for a moment when it is written in place.
    pub(crate) fn set(&self, answer: Answer) -> Verdict {
        match (self, answer) {
            (Self::Provider(provider), _) => _ = provider.send_replace(answer),
            (Self::File(file), Answer::Gives(new)) => std::fs::write(file, format!("{new}\n"))?,
            (Self::File(file), _) => std::fs::write(file, "")?,
        }
        Ok(())
    }

    pub(crate) async fn connect(&self, url: &str) -> polylock::Result<Locks> {
        let config: Config = match self {
            Self::File(file) => {
                with_options(url, &format!("password_file={}", file.path().display())).parse()?
            }
            Self::Provider(provider) => {
                let answers = provider.subscribe();
                url.parse::<Config>()?.password_with(move || provide(*answers.borrow()))
            }
        };
        let outcome = config.connect().await;
        assert!(!format!("{config:?} {outcome:?}").contains("Qz"));
        outcome
    }
}

async fn provide(answer: Answer) -> Result<String, &'static str> {
    match answer {
        Answer::Gives(password) => Ok(password.to_owned()),
        Answer::Fails => Err("the vault is sealed"),
        Answer::Hangs => std::future::pending().await,
    }
}

/// Checks that each new connection to `url` trusts what is now in the file that `option` names.
pub(crate) async fn follows_its_authority(url: &str, option: &str) -> Verdict {
    let (files, trusted) = (certificates()?, NamedTempFile::new()?);
    let (proxy, url) = Proxy::for_url(url)?;
    std::fs::copy(&files.ca, &trusted)?;
    let options = format!("io_timeout=3s&{option}={}", trusted.path().display());
    let locks = polylock::connect(&with_options(&url, &options)).await?;
    let reconnect = async |name: &str| {
        proxy.cut();
        locks.lock(name).await?.release().await
    };
    // A file that is being replaced is missing or empty for a moment.
    std::fs::remove_file(&trusted)?;
    reconnect("missing").await?;
    std::fs::write(&trusted, "")?;
    reconnect("empty").await?;
    std::fs::copy(&files.unrelated_ca, &trusted)?;
    // A connection does not wait for a slow read, and then the next one has its result.
    let is_refused = async || {
        Ok(reconnect("unrelated").await.is_err_and(|it| it.to_string().contains("certificate")))
    };
    eventually(Duration::from_secs(10), "the old authority to be dropped", is_refused).await?;
    std::fs::copy(&files.ca, &trusted)?;
    reconnect("restored").await?;
    // Opening a pipe blocks until it has a writer, as opening a file does on a hung disk.
    // It never gets one, so the trial ends only if the runtime can shut down without that read.
    std::fs::remove_file(&trusted)?;
    assert!(Command::new("mkfifo").arg(trusted.path()).status()?.success());
    reconnect("hung").await?;
    Ok(reconnect("still hung").await?)
}

/// Hundreds of tasks that take turns on some names. Any error or overlap fails the trial.
pub(crate) struct Load {
    tasks: JoinSet<polylock::Result<()>>,
    turns: Arc<AtomicU32>,
    must_stop: Arc<AtomicBool>,
}

impl Load {
    pub(crate) fn start(locks: &Locks) -> Self {
        let mut load =
            Self { tasks: JoinSet::new(), turns: Arc::default(), must_stop: Arc::default() };
        for name in 0..NAMES {
            let is_taken = Arc::new(AtomicBool::new(false));
            for _ in 0..TASKS / NAMES {
                let (locks, is_taken) = (locks.clone(), Arc::clone(&is_taken));
                let (turns, must_stop) = (Arc::clone(&load.turns), Arc::clone(&load.must_stop));
                load.tasks.spawn(async move {
                    while !must_stop.load(SeqCst) {
                        let guard = locks.lock(format!("load/{name}")).await?;
                        assert!(!is_taken.swap(true, SeqCst));
                        tokio::time::sleep(Duration::from_millis(20)).await;
                        assert!(is_taken.swap(false, SeqCst) && guard.is_held());
                        guard.release().await?;
                        turns.fetch_add(1, SeqCst);
                    }
                    Ok(())
                });
            }
        }
        load
    }

    pub(crate) async fn makes_progress(&self) -> Verdict {
        let goal = self.turns.load(SeqCst) + TASKS as u32;
        let is_reached = async || Ok(self.turns.load(SeqCst) >= goal);
        eventually(Duration::from_secs(30), "more turns", is_reached).await
    }

    pub(crate) async fn stop(self) -> Verdict {
        self.must_stop.store(true, SeqCst);
        Ok(self.tasks.join_all().await.into_iter().collect::<Result<(), _>>()?)
    }
}
