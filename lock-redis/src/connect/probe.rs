//! Finding out how many servers are behind an address, whatever they say of themselves.
//!
//! Several scripts each add one to a new key. If two of them get 1, they ran on different servers.
//! That holds in whatever order they arrive, and on a server that is out of memory. The script that
//! completes the count deletes the key. The one that begins it also gives its server's role, which
//! a proxy's own answer to `HELLO` hides.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use lock_core::{Error, ErrorKind, Result};
use redis::Pipeline;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::keyspace::{Keyspace, TESTED_NAMES};
use crate::error::{CallError, Reply, accepted, parse, unavailable, within};
use crate::{format, lua};

/// How often a new connection asks for one name.
const REPEATS: usize = 12;

impl Connection {
    /// Refuses an address at which one name does not always lead to the same server.
    pub(super) async fn check_routing(self: &Arc<Self>) -> Result<()> {
        let counter = self.dialer.unused_tag();
        if interpret(&self.count(&counter, vec![None; REPEATS], REPEATS).await?)
            != Keyspace::SeveralServers
        {
            return Ok(());
        }
        let message = format!(
            "{} lost a key from one script to the next, so it cannot exclude anybody; if it is a \
             proxy, have it choose the server by the key, and otherwise turn eviction off",
            self.endpoint
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Whether `locks` may go in one script.
    pub(super) async fn allows_merging(self: &Arc<Self>, locks: usize) -> bool {
        let ask = async move |it: Arc<Self>| {
            Ok(it.keyspace.allows_merging(locks, it.test_keyspace()).await)
        };
        self.in_turn(ask).await.unwrap_or(false)
    }

    /// What the latest test on this connection found. The first call may run one.
    pub(crate) async fn keyspace(self: &Arc<Self>) -> Result<Keyspace> {
        self.in_turn(async |it| it.keyspace.latest(it.test_keyspace()).await).await
    }

    /// Whether a test has found servers that know nothing of each other.
    pub(super) async fn has_several_servers(self: &Arc<Self>) -> Result<bool> {
        self.in_turn(async |it| Ok(it.keyspace.has_several_servers().await)).await
    }

    /// Takes in what a refusal has shown.
    pub(super) async fn correct_keyspace(self: &Arc<Self>, found: Keyspace) -> Result<()> {
        self.in_turn(async move |it| {
            it.keyspace.correct(found).await;
            Ok(())
        })
        .await
    }

    /// Moves a call on the cache to a task if it has to wait. Such calls take turns, so a caller that
    /// stopped polling its own would hold up all the others, renewals among them.
    async fn in_turn<T, F>(self: &Arc<Self>, call: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut call = Box::pin(call(Arc::clone(self)));
        if let Some(outcome) = call.as_mut().now_or_never() {
            return outcome;
        }
        let task = AbortOnDropHandle::new(self.dialer.runtime.spawn(call));
        task.await.unwrap_or_else(|_| Err(unavailable("the connection was closed")))
    }

    /// Counts in scripts that each have another name's key first.
    pub(crate) async fn test_keyspace(self: &Arc<Self>) -> Result<Keyspace> {
        if self.is_cluster_node() {
            return Ok(Keyspace::HashSlots);
        }
        let counter = self.dialer.unused_tag();
        let names = (0..TESTED_NAMES).map(|_| Some(self.dialer.unused_tag())).collect();
        let counts = self.count(&counter, names, TESTED_NAMES);
        Ok(interpret(&within(self.dialer.io_timeout, counts).await?))
    }

    /// Runs one script for each of `first_keys`, of the `total` that count in `counter`.
    async fn count(
        self: &Arc<Self>,
        counter: &str,
        first_keys: Vec<Option<String>>,
        total: usize,
    ) -> Result<Vec<Reply<usize>>> {
        // Longer than the caller waits, so that the key cannot expire in the middle of a count.
        let expiry = 2 * self.dialer.io_timeout.as_millis() as u64;
        let mut commands = Pipeline::new();
        for first in &first_keys {
            let mut command = redis::cmd("EVAL");
            command.arg(lua::COUNT.source).arg(1 + first.iter().count());
            for tag in first.as_deref().into_iter().chain([counter]) {
                self.dialer.keys.add_key(&mut command, tag, format::PROBE);
            }
            command.arg(total).arg(expiry);
            commands.add_command(command);
        }
        let read = |reply| {
            let (count, role): (usize, String) = parse(accepted(reply)?)?;
            if !role.is_empty() {
                self.note_role(&role);
            }
            Ok(count)
        };
        Ok(self.long_pipeline(commands).await?.into_iter().map(read).collect())
    }
}

/// Counts once on each of `connections`, under `tag`, which must be unused.
pub(crate) async fn test_connections(
    connections: &[Arc<Connection>],
    tag: &str,
) -> Result<Keyspace> {
    let counts =
        connections.iter().map(|connection| connection.count(tag, vec![None], connections.len()));
    Ok(interpret(&try_join_all(counts).await?.concat()))
}

/// What all the answers of one count show.
fn interpret(counts: &[Reply<usize>]) -> Keyspace {
    let times = |number| counts.iter().flatten().filter(|&&count| count == number).count();
    if times(1) > 1 {
        Keyspace::SeveralServers
    } else if times(counts.len()) == 1 {
        Keyspace::OneServer
    } else if counts.iter().any(|count| count.as_ref().is_err_and(CallError::is_cross_slot)) {
        Keyspace::HashSlots
    } else {
        Keyspace::Unknown
    }
}
