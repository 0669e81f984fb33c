//! The task that owns one lock connection. No caller's future ever touches a connection, so no
//! cancellation can leave a statement half done on one that is used again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::held::{ConnectionGrant, Holding, Holdings, connection_gone};
use super::pool::Pool;
use super::waiting::{WaitEnd, WaitJob};
use super::{LockConnection, Target};
use crate::backend::Moment;
use crate::retry::within;
use crate::{Error, ErrorKind, Result};

/// A connection that has had nothing to do for this long is closed.
pub(super) const LINGER: Duration = Duration::from_secs(60);
const MOST_JOBS: usize = 1024;

pub(super) enum Job {
    Attempt(Attempt),
    Release(Release),
    /// Answered after a round trip, or dropped.
    Confirm(oneshot::Sender<()>),
    Wait(WaitJob, oneshot::Sender<Result<WaitEnd>>),
}

pub(super) struct Attempt {
    pub(super) targets: Arc<[Target]>,
    pub(super) reply: oneshot::Sender<Result<Option<ConnectionGrant>>>,
}

impl Attempt {
    pub(super) fn fail(self, error: &Error) {
        let _ = self.reply.send(Err(error.clone()));
    }
}

pub(super) struct Release {
    pub(super) holding: Arc<Holding>,
    pub(super) reply: oneshot::Sender<Result<()>>,
}

/// Jobs that have not been answered yet, by kind.
#[derive(Default)]
struct Backlog {
    attempts: Vec<Attempt>,
    releases: Vec<Release>,
    confirms: Vec<oneshot::Sender<()>>,
    wait: Option<(WaitJob, oneshot::Sender<Result<WaitEnd>>)>,
}

impl Backlog {
    fn push(&mut self, job: Job) {
        match job {
            Job::Attempt(attempt) => self.attempts.push(attempt),
            Job::Release(release) => self.releases.push(release),
            Job::Confirm(reply) => self.confirms.push(reply),
            Job::Wait(job, reply) => self.wait = Some((job, reply)),
        }
    }

    fn fail(self, stop: &Stop) {
        let cause = stop.cause();
        self.attempts.into_iter().for_each(|attempt| attempt.fail(&cause));
        for release in self.releases {
            let _ = release.reply.send(Err(match stop {
                // The lock may well have been held to the end, and goes with the connection.
                Stop::Silent => cause.clone(),
                _ => connection_gone().with_source(cause.clone()),
            }));
        }
        if let Some((_, reply)) = self.wait {
            let _ = reply.send(match stop {
                Stop::Interrupted => Ok(WaitEnd::Interrupted),
                Stop::Unconnected(_) => Ok(WaitEnd::Unconnected),
                _ => Err(cause),
            });
        }
    }
}

/// Why a connection ends.
pub(super) enum Stop {
    Retired,
    /// Its wait was cancelled or had to give way.
    Interrupted,
    Silent,
    /// It could not be opened.
    Unconnected(Error),
    Failed(Error),
}

impl Stop {
    fn cause(&self) -> Error {
        match self {
            Self::Retired | Self::Interrupted => Error::closed(),
            Self::Silent => Error::silence(),
            Self::Unconnected(error) | Self::Failed(error) => error.clone(),
        }
    }
}

pub(super) struct Worker {
    pub(super) pool: Arc<Pool>,
    pub(super) id: u64,
    // Before the connection, so that holders are told first when the task is dropped.
    pub(super) holdings: Holdings,
    pub(super) connection: Box<dyn LockConnection>,
}

pub(super) fn start(
    pool: &Arc<Pool>,
    id: u64,
    inbox: mpsc::UnboundedReceiver<Job>,
    connection: Option<Box<dyn LockConnection>>,
) {
    let mut unfinished = Unfinished(Some((Arc::clone(pool), id)));
    let life = live(Arc::clone(pool), id, inbox, connection);
    pool.context.tasks.spawn_chore(async move {
        life.await;
        unfinished.disarm();
    });
}

/// Takes a connection out of the pool if its task panics, or its runtime shuts down.
struct Unfinished(Option<(Arc<Pool>, u64)>);

impl Unfinished {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some((pool, id)) = self.0.take() {
            pool.remove(id, Some(&Error::runtime_gone()));
        }
    }
}

async fn live(
    pool: Arc<Pool>,
    id: u64,
    mut inbox: mpsc::UnboundedReceiver<Job>,
    connection: Option<Box<dyn LockConnection>>,
) {
    let context = &pool.context;
    let connection = match connection {
        Some(connection) => Ok(connection),
        None => within(context.io_timeout, context.dialect.connect()).await,
    };
    let mut backlog = Backlog::default();
    let mut unclosed = None;
    let stop = match connection {
        Err(error) => {
            pool.remove(id, Some(&error).filter(|error| error.is(ErrorKind::Unavailable)));
            Stop::Unconnected(error)
        }
        Ok(connection) => {
            let holdings = Holdings::new(context.lease);
            let mut worker = Worker { pool: Arc::clone(&pool), id, holdings, connection };
            let Err(stop) = worker.serve(&mut inbox, &mut backlog).await;
            worker.holdings.lose(&stop.cause());
            // Callers hear only once the server has let go, unless it is the server that is away.
            if stop.cause().is(ErrorKind::Unavailable) {
                unclosed = Some(worker);
            } else {
                worker.close().await;
            }
            pool.remove(id, None);
            stop
        }
    };
    while let Ok(job) = inbox.try_recv() {
        backlog.push(job);
    }
    backlog.fail(&stop);
    if let Some(worker) = unclosed {
        worker.close().await;
    }
}

/// Runs one statement. While locks are held it may take as long as they stay valid, since giving up
/// earlier would lose them for nothing.
macro_rules! statement {
    ($worker:ident.$method:ident($($argument:expr),*)) => {{
        let limit = $worker.holdings.time_left().unwrap_or($worker.pool.context.io_timeout);
        let sent = Moment::now();
        match timeout(limit, $worker.connection.$method($($argument),*)).await {
            Err(_) => Err(Stop::Silent),
            Ok(Err(error)) => Err(Stop::Failed(error)),
            Ok(Ok(answer)) => $worker.answered(sent).map(|()| (answer, sent)),
        }
    }};
}

impl Worker {
    async fn serve(
        &mut self,
        inbox: &mut mpsc::UnboundedReceiver<Job>,
        backlog: &mut Backlog,
    ) -> Result<std::convert::Infallible, Stop> {
        let mut jobs = Vec::new();
        let mut last_used = Instant::now();
        // One timer that stays set. A new one that is the runtime's earliest would wake its driver.
        let mut alarm = pin!(sleep_until(last_used));
        loop {
            let rest = self.holdings.until_heartbeat().min(LINGER);
            alarm.as_mut().reset(Instant::now() + rest);
            let has_jobs = tokio::select! {
                biased;
                count = inbox.recv_many(&mut jobs, MOST_JOBS) => {
                    if count == 0 { return Err(Stop::Retired) } else { true }
                }
                error = self.connection.broken() => return Err(Stop::Failed(error)),
                () = &mut alarm => false,
            };
            if has_jobs {
                jobs.drain(..).for_each(|job| backlog.push(job));
                self.work_off(backlog).await?;
                last_used = Instant::now();
                continue;
            }
            if last_used.elapsed() >= LINGER {
                self.pool.retire_if_free(self.id);
            }
            self.heartbeat().await?;
        }
    }

    fn answered(&mut self, sent: Moment) -> Result<(), Stop> {
        // An answer can be read after the validity has run out, if this task was held up.
        if self.holdings.time_left() == Some(Duration::ZERO) {
            return Err(Stop::Silent);
        }
        self.holdings.answered(sent);
        Ok(())
    }

    /// Each job stays in the backlog until it is answered, so that a failure can answer it.
    async fn work_off(&mut self, backlog: &mut Backlog) -> Result<(), Stop> {
        let batch_size = self.pool.context.dialect.batch_size().max(1);
        while !backlog.releases.is_empty() {
            let count = backlog.releases.len().min(batch_size);
            self.release(&mut backlog.releases, count).await?;
        }
        while let Some(first) = backlog.attempts.first() {
            let singles = backlog.attempts.iter().take_while(|attempt| attempt.targets.len() == 1);
            let answers = match singles.take(batch_size).count() {
                0 => vec![self.try_in_order(&first.targets).await?],
                count => self.try_together(&backlog.attempts[..count]).await?,
            };
            self.answer(&mut backlog.attempts, answers);
        }
        if !backlog.confirms.is_empty() {
            self.heartbeat().await?;
            for reply in backlog.confirms.drain(..) {
                let _ = reply.send(());
            }
        }
        if let Some((job, _)) = &backlog.wait {
            let end = self.wait(job).await?;
            backlog.wait.take().map(|(_, reply)| reply.send(Ok(end)));
        }
        Ok(())
    }

    async fn release(&mut self, releases: &mut Vec<Release>, count: usize) -> Result<(), Stop> {
        let mut targets = Vec::with_capacity(count);
        for release in &releases[..count] {
            self.holdings.remove(&release.holding);
            targets.extend_from_slice(&release.holding.targets);
        }
        self.unlock(&targets).await?;
        self.pool.finish(self.id, count, targets.iter(), true);
        releases.drain(..count).for_each(|release| drop(release.reply.send(Ok(()))));
        Ok(())
    }

    /// For each attempt, when its granted statement was sent.
    async fn try_together(
        &mut self,
        attempts: &[Attempt],
    ) -> Result<Vec<Result<Option<Moment>>>, Stop> {
        let targets: Vec<_> = attempts.iter().map(|attempt| attempt.targets[0].clone()).collect();
        self.try_lock(&targets).await
    }

    /// All of `targets` or none. Stopping at the first refusal lets one of two rivals through.
    async fn try_in_order(&mut self, targets: &[Target]) -> Result<Result<Option<Moment>>, Stop> {
        let mut answer = Ok(None);
        for taken in 0..targets.len() {
            answer = self.try_lock(&targets[taken..=taken]).await?.remove(0);
            if !matches!(answer, Ok(Some(_))) {
                self.unlock(&targets[..taken]).await?;
                break;
            }
        }
        Ok(answer)
    }

    fn answer(&mut self, attempts: &mut Vec<Attempt>, answers: Vec<Result<Option<Moment>>>) {
        let refused =
            attempts.iter().zip(&answers).filter(|(_, answer)| !matches!(answer, Ok(Some(_))));
        let freed = refused.flat_map(|(attempt, _)| attempt.targets.iter());
        self.pool.finish(self.id, answers.len(), freed, false);
        for (attempt, answer) in attempts.drain(..answers.len()).zip(answers) {
            let grant = answer.map(|granted| granted.map(|sent| self.grant(attempt.targets, sent)));
            let _ = attempt.reply.send(grant);
        }
    }

    pub(super) fn grant(&mut self, targets: Arc<[Target]>, sent: Moment) -> ConnectionGrant {
        ConnectionGrant::new(&self.pool, self.id, self.holdings.add(targets, sent))
    }

    pub(super) async fn try_lock(
        &mut self,
        targets: &[Target],
    ) -> Result<Vec<Result<Option<Moment>>>, Stop> {
        let (answers, sent) = statement!(self.try_lock(targets))?;
        if answers.len() != targets.len() {
            let message = "the server did not give one answer for each lock";
            return Err(Stop::Failed(Error::new(ErrorKind::Other, message)));
        }
        Ok(answers.into_iter().map(|answer| Ok(answer?.then_some(sent))).collect())
    }

    pub(super) async fn unlock(&mut self, targets: &[Target]) -> Result<(), Stop> {
        if targets.is_empty() {
            return Ok(());
        }
        statement!(self.unlock(targets)).map(|_| ())
    }

    pub(super) async fn stop_waiting(&mut self) -> Result<(), Stop> {
        statement!(self.stop_waiting()).map(|_| ())
    }

    /// Returns when it was sent.
    pub(super) async fn heartbeat(&mut self) -> Result<Moment, Stop> {
        statement!(self.heartbeat()).map(|((), sent)| sent)
    }

    async fn close(mut self) {
        let _ = timeout(self.pool.context.io_timeout, self.connection.close()).await;
    }
}
