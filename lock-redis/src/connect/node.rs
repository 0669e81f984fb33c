//! One server's connections, which are opened on first use.
//!
//! A connection that has gone silent gets no further calls, but stays open for those that it has:
//! they may only be slow.

use std::mem::take;
use std::pin::pin;
use std::sync::{Arc, Weak};

use lock_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::dial::{Dialer, Endpoint};
use super::handshake;
use super::role::Role;
use crate::background::Background;
use crate::error::{runtime_gone, unavailable, within};

/// What a connection is for. Each purpose has its own, so their calls never wait for each other.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Locks,
    /// Only with `replicas`, where others' `WAIT` would hold renewals up.
    Renewals,
    /// Records and inspection, which can be large.
    Bulk,
}

pub(crate) struct Node {
    pub(crate) endpoint: Endpoint,
    dialer: Arc<Dialer>,
    role: Role,
    state: Mutex<State>,
    tasks: Background,
}

#[derive(Default)]
struct State {
    by_purpose: [Entry; 3],
    /// Replaced connections too.
    open: Vec<Weak<Connection>>,
    is_closed: bool,
}

/// The connection for one purpose, and the callers who wait for it.
#[derive(Default)]
struct Entry {
    connection: Option<Arc<Connection>>,
    callers: Vec<oneshot::Sender<Result<Arc<Connection>>>>,
    /// How many dials are under way.
    dials: u32,
    last_dial: Option<Instant>,
}

impl Entry {
    fn usable(&self) -> Option<Arc<Connection>> {
        self.connection
            .as_ref()
            .filter(|connection| !connection.is_broken() && !connection.is_silent())
            .cloned()
    }

    fn is_silent(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| !connection.is_broken() && connection.is_silent())
    }
}

impl Node {
    pub(crate) fn new(dialer: &Arc<Dialer>, endpoint: Endpoint, role: Role) -> Arc<Self> {
        let tasks = Background::new(&dialer.runtime);
        let dialer = Arc::clone(dialer);
        Arc::new(Self { endpoint, dialer, role, state: Mutex::default(), tasks })
    }

    pub(crate) async fn connection(self: &Arc<Self>, purpose: Purpose) -> Result<Arc<Connection>> {
        match purpose {
            // Boxed, to keep the future of every lock small.
            Purpose::Renewals => Box::pin(self.connection_for_renewals()).await,
            Purpose::Locks | Purpose::Bulk => self.own_connection(purpose).await,
        }
    }

    /// A hold must not depend on a new login, which fails while the password is being changed. So
    /// renewals use the connection for locks when theirs cannot be opened in good time.
    async fn connection_for_renewals(self: &Arc<Self>) -> Result<Arc<Connection>> {
        let for_locks = || self.state.lock().by_purpose[Purpose::Locks as usize].usable();
        let mut own = pin!(self.own_connection(Purpose::Renewals));
        match timeout(self.dialer.silence_limit(), &mut own).await {
            Ok(outcome) => outcome.or_else(|error| for_locks().ok_or(error)),
            Err(_) => match for_locks() {
                Some(connection) => Ok(connection),
                None => own.await,
            },
        }
    }

    async fn own_connection(self: &Arc<Self>, purpose: Purpose) -> Result<Arc<Connection>> {
        if let Some(connection) = self.state.lock().by_purpose[purpose as usize].usable() {
            return Ok(connection);
        }
        let is_dialling = self.state.lock().by_purpose[purpose as usize].dials > 0;
        match self.dial_or_join(purpose).await {
            // That login was sent before this call, and the server may have been put right since.
            Err(error) if is_dialling && error.kind() == ErrorKind::Denied => {
                self.dial_or_join(purpose).await
            }
            outcome => outcome,
        }
    }

    async fn dial_or_join(self: &Arc<Self>, purpose: Purpose) -> Result<Arc<Connection>> {
        let (receiver, must_dial) = {
            let mut state = self.state.lock();
            if let Some(connection) = state.by_purpose[purpose as usize].usable() {
                return Ok(connection);
            }
            if state.is_closed {
                return Err(self.closed());
            }
            if self.tasks.is_runtime_gone() {
                return Err(runtime_gone());
            }
            let entry = &mut state.by_purpose[purpose as usize];
            let (sender, receiver) = oneshot::channel();
            entry.callers.push(sender);
            // A dial can go silent too, so a slow one does not hold up the next.
            let pause = self.dialer.silence_limit() * entry.dials;
            let must_dial = entry.last_dial.is_none_or(|last| last.elapsed() >= pause);
            if must_dial {
                entry.dials += 1;
                entry.last_dial = Some(Instant::now());
            }
            (receiver, must_dial)
        };
        if must_dial {
            self.dial(purpose);
        }
        receiver.await.unwrap_or_else(|_| Err(self.closed()))
    }

    fn dial(self: &Arc<Self>, purpose: Purpose) {
        let node = Arc::downgrade(self);
        let (dialer, endpoint, role) = (Arc::clone(&self.dialer), self.endpoint.clone(), self.role);
        self.tasks.spawn(async move {
            let connection =
                within(dialer.io_timeout, handshake::open(&dialer, &endpoint, role)).await;
            if let Some(node) = node.upgrade() {
                node.dialled(purpose, connection);
            }
        });
    }

    fn dialled(&self, purpose: Purpose, new: Result<Arc<Connection>>) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        let outcome = state.by_purpose[purpose as usize].usable().map(Ok).unwrap_or_else(|| {
            let connection = new?;
            // Whatever silenced this connection has probably silenced the idle ones too.
            if state.by_purpose[purpose as usize].is_silent() {
                state.by_purpose.iter_mut().for_each(|entry| entry.connection = None);
            }
            state.open.retain(|connection| connection.strong_count() > 0);
            state.open.push(Arc::downgrade(&connection));
            state.by_purpose[purpose as usize].connection = Some(Arc::clone(&connection));
            Ok(connection)
        });
        let entry = &mut state.by_purpose[purpose as usize];
        entry.dials -= 1;
        for caller in take(&mut entry.callers) {
            let _ = caller.send(outcome.clone());
        }
    }

    /// Whether calls have been waiting for an answer, or for a connection, for too long.
    pub(crate) fn is_silent(&self) -> bool {
        let is_late = |since: Instant| since.elapsed() >= self.dialer.silence_limit();
        self.state.lock().by_purpose.iter().any(|entry| {
            entry.is_silent() || (entry.dials > 0 && entry.last_dial.is_some_and(is_late))
        })
    }

    /// Has later calls connect anew, since the host's name may now lead to another server.
    pub(crate) fn reconnect(&self) {
        self.state.lock().by_purpose.iter_mut().for_each(|entry| entry.connection = None);
    }

    /// Fails every call, now and later.
    pub(crate) fn close(&self) {
        let closed = State { is_closed: true, ..State::default() };
        let state = std::mem::replace(&mut *self.state.lock(), closed);
        state.open.iter().filter_map(Weak::upgrade).for_each(|connection| connection.close());
        self.tasks.stop();
    }

    fn closed(&self) -> Error {
        unavailable(format!("the connections to {} were closed", self.endpoint))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.close();
    }
}
