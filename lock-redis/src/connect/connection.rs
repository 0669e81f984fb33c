//! One connection, on which any number of calls are under way at once.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use lock_core::backend::SharedCall;
use lock_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, RedisResult, Value};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::dial::{Dialer, Endpoint, Stream};
use super::keyspace::KeyspaceCache;
use super::operation::{Caller, Operation};
use super::role::require_primary;
use crate::error::{Reply, accepted, parse, unavailable};

/// Calls that may wait for the connection's task before their callers do.
const BUFFER: usize = 1024;

pub(crate) struct Connection {
    pub(super) dialer: Arc<Dialer>,
    /// Operations for the next script, or `None` in a cluster, where a script serves only one slot.
    pub(super) queued: Option<Mutex<Vec<(Operation, Caller)>>>,
    pub(super) keyspace: KeyspaceCache,
    pub(super) endpoint: Endpoint,
    /// Whether scripts are followed by `HELLO`, in the same write. A server that stops being the
    /// primary keeps its connections, and some go on taking writes.
    pub(super) asks_role: bool,
    /// Why the server is no longer a primary. The connection then gets no further calls.
    demotion: OnceLock<Error>,
    multiplexed: MultiplexedConnection,
    driver: AbortHandle,
    traffic: Arc<Mutex<Traffic>>,
    pub(super) replication: SharedCall<()>,
}

#[derive(Default)]
struct Traffic {
    calls: usize,
    /// Since when a call has been waiting and no answer has come.
    quiet_since: Option<Instant>,
    is_broken: bool,
    is_pinging: bool,
    /// Whether several operations were ready when the queued ones were last sent.
    was_crowded: bool,
}

struct InFlight<'a>(&'a Connection);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Connection { traffic, multiplexed, dialer, .. } = self.0;
        {
            let mut traffic = traffic.lock();
            traffic.calls -= 1;
            if traffic.calls > 0 || traffic.quiet_since.is_none() || traffic.is_pinging {
                return;
            }
            traffic.is_pinging = true;
        }
        // The last caller has left unanswered, so nobody would see that the connection is sound.
        let (traffic, mut connection) = (Arc::clone(traffic), multiplexed.clone());
        dialer.runtime.spawn(async move {
            let answer = connection.send_packed_command(&redis::cmd("PING")).await;
            let mut traffic = traffic.lock();
            traffic.is_pinging = false;
            traffic.note_answer(answer.is_ok(), 0);
        });
    }
}

impl Traffic {
    /// `own_calls` of those under way are the one that was answered.
    fn note_answer(&mut self, is_sound: bool, own_calls: usize) {
        self.quiet_since = (self.calls > own_calls).then(Instant::now);
        self.is_broken |= !is_sound;
    }
}

impl Connection {
    pub(super) async fn new(
        dialer: &Arc<Dialer>,
        endpoint: &Endpoint,
        stream: Box<dyn Stream>,
        is_cluster_node: bool,
    ) -> Result<Self> {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(BUFFER);
        let connection = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (multiplexed, driver) = connection.map_err(|cause| broken(endpoint, &cause))?;
        Ok(Self {
            dialer: Arc::clone(dialer),
            queued: (!is_cluster_node).then(Mutex::default),
            keyspace: KeyspaceCache::new(dialer.lease / 3),
            endpoint: endpoint.clone(),
            asks_role: false,
            demotion: OnceLock::new(),
            multiplexed,
            driver: dialer.runtime.spawn(driver).abort_handle(),
            traffic: Arc::default(),
            replication: SharedCall::on_this_runtime(),
        })
    }

    pub(super) fn is_broken(&self) -> bool {
        self.driver.is_finished() || self.demotion.get().is_some() || self.traffic.lock().is_broken
    }

    pub(super) fn is_cluster_node(&self) -> bool {
        self.queued.is_none()
    }

    pub(super) fn note_role(&self, found: &str) {
        if let Err(error) = require_primary(&self.endpoint, found) {
            let _ = self.demotion.set(error);
        }
    }

    /// Fails if the server has shown another role than a primary's on this connection.
    pub(super) fn check_primary(&self) -> Result<()> {
        self.demotion.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn is_silent(&self) -> bool {
        let quiet_since = self.traffic.lock().quiet_since;
        quiet_since.is_some_and(|since| since.elapsed() >= self.dialer.silence_limit())
    }

    /// Whether an operation should wait for others that are ready to run. The callers of a batch are
    /// answered together, so the first of them to return finds the connection idle.
    pub(super) fn expects_others(&self) -> bool {
        let traffic = self.traffic.lock();
        traffic.calls > 0 || traffic.was_crowded
    }

    pub(super) fn note_batch(&self, operations: usize) {
        self.traffic.lock().was_crowded = operations > 1;
    }

    /// Fails the calls that are under way.
    pub(super) fn close(&self) {
        self.driver.abort();
    }

    /// `call` is boxed, or its size would go into the future of every lock, though most join a
    /// batch.
    async fn track<T>(&self, call: BoxFuture<'_, RedisResult<T>>) -> Result<T> {
        let _in_flight = {
            let mut traffic = self.traffic.lock();
            traffic.calls += 1;
            traffic.quiet_since.get_or_insert_with(Instant::now);
            InFlight(self)
        };
        let answer = call.await;
        self.traffic.lock().note_answer(answer.is_ok(), 1);
        answer.map_err(|cause| broken(&self.endpoint, &cause))
    }

    pub(crate) async fn call(&self, command: &Cmd) -> Reply<Value> {
        accepted(self.track(Box::pin(self.multiplexed.clone().send_packed_command(command))).await?)
    }

    /// The replies, errors among them.
    pub(crate) async fn pipeline(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let mut connection = self.multiplexed.clone();
        self.track(Box::pin(connection.send_packed_commands(commands, 0, commands.len()))).await
    }

    /// Valkey 9.1 can leave the end of a long pipeline unanswered if it arrives during a `WAIT`.
    pub(crate) async fn long_pipeline(self: &Arc<Self>, commands: Pipeline) -> Result<Vec<Value>> {
        if self.dialer.replicas == 0 {
            return self.pipeline(&commands).await;
        }
        let this = Arc::clone(self);
        self.replication.between_calls(async move { this.pipeline(&commands).await }).await
    }

    /// Checks that the answers so far count: a primary gave them, and `replicas` have all that this
    /// connection had written when this was called.
    ///
    /// `WAIT` blocks the connection, so there is one at a time, which callers share.
    pub(crate) async fn confirm(self: &Arc<Self>) -> Result<()> {
        self.check_primary()?;
        let replicas = self.dialer.replicas;
        if replicas == 0 {
            return Ok(());
        }
        let this = Arc::clone(self);
        let wait = async move {
            let limit = (this.dialer.lease.min(this.dialer.io_timeout) / 4).as_millis().max(1);
            let reply = this.call(redis::cmd("WAIT").arg(replicas).arg(limit as u64)).await;
            let reached: u32 = match reply.map_err(Error::from) {
                Ok(count) => parse(count)?,
                Err(error) if error.kind() == ErrorKind::Denied => return Err(error),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    let message = "the server has no `WAIT`; remove `replicas`";
                    return Err(Error::new(ErrorKind::Unsupported, message).with_source(error));
                }
                Err(error) => return Err(unavailable("WAIT failed").with_source(error)),
            };
            if reached >= replicas {
                return Ok(());
            }
            Err(unavailable(format!(
                "only {reached} of the {replicas} replicas that `replicas` asks for confirmed a \
                 write to {}; check replication",
                this.endpoint
            )))
        };
        Box::pin(self.replication.fresh(wait)).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

/// Only an I/O error is quoted. Others can hold what the peer sent, which may be an echo of a
/// login.
fn broken(endpoint: &Endpoint, cause: &redis::RedisError) -> Error {
    if cause.is_io_error() {
        return unavailable(format!("the connection to {endpoint} broke: {cause}"));
    }
    unavailable(format!("{endpoint} does not answer like Redis; check the port, and TLS"))
}
