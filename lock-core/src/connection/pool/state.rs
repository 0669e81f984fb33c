//! The rules of the pool: events go in, and effects come out. It has no task, mutex or clock.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::placement::{
    BlockingWait, Caps, ConnectionId, Connections, Placement, ServerRoom, Usage, full,
};
use crate::Error;
use crate::connection::context::{IDLE_TIMEOUT, SPARE_TIMEOUT};
use crate::connection::dialect::Target;
use crate::time::Deadline;

/// A full pool in which nobody lets go for this long is likelier a leak or a deadlock than a rush.
const STUCK: Duration = Duration::from_secs(30);
pub(super) const FIRST_CONNECTION: ConnectionId = 0;

/// Higher for an attempt that came later.
pub(super) type AttemptId = u64;

/// `J` stands for a job that a connection's worker does.
pub(crate) enum Event<'a, J> {
    Attempt(AttemptId, Arc<[Target]>, J),
    /// An attempt that also commits a record, and so needs a connection to itself at once.
    AttemptWithRecord(&'a [Target], J),
    /// A call on tokens or records that has no connection of its own. It ends like an attempt.
    Borrow(J),
    /// An attempt gives up, unless it has room already.
    Withdrawn(AttemptId),
    Wait(J),
    /// A wait has got these locks, for which [`PoolState::can_admit`] has found room.
    WaitGranted(ConnectionId, &'a [Target]),
    WaitEnded(ConnectionId),
    Release(ConnectionId, J),
    /// So many attempts or borrowed calls have ended, and these of their locks were not granted.
    Tried(ConnectionId, usize, &'a [Target]),
    /// So many releases have ended, of these locks. One that went with a write was never counted.
    Released(ConnectionId, usize, &'a [Target]),
    LoggedIn(ConnectionId),
    /// The server had no room for this connection, which has ended.
    Refused(ConnectionId, Error),
    /// The last refusal is long enough ago to try another login.
    MayGrow,
    /// A connection has had no job for so long.
    Idle(ConnectionId, Duration),
    /// With an error, the queued attempts fail too, rather than each waiting to find the same outage.
    Ended(ConnectionId, Option<Error>),
    Closing,
}

#[derive(Debug)]
pub(super) enum Effect<J> {
    Open(ConnectionId),
    Send(ConnectionId, J),
    /// Tell the connection's wait to give way to an attempt.
    Interrupt(ConnectionId),
    /// Let the connection finish the jobs that it has, and then end.
    Close(ConnectionId),
    Fail(J, Error),
    /// Tell a wait that it must poll instead, or another job that cannot queue to do without.
    NoConnection(J),
}

pub(super) type Effects<J> = SmallVec<[Effect<J>; 2]>;

/// Where an attempt stands.
pub(super) enum AttemptStatus {
    /// It has left the queue, and will be answered.
    Placed,
    /// It has no room yet, and this is why if holders alone are the reason.
    Queued(Option<Error>),
    OutOfTime(Error),
}

pub(super) struct PoolState<J> {
    connections: Connections,
    /// Attempts without room.
    queue: BTreeMap<AttemptId, (Arc<[Target]>, J)>,
    last_release: Instant,
    /// The last number that was given to a connection or a wait.
    counter: u64,
    /// Set from opening a connection for speed until a login succeeds, so that a failure is not repeated.
    has_tried_second: bool,
    is_closed: bool,
}

impl<J> PoolState<J> {
    /// A pool of the [`FIRST_CONNECTION`].
    pub(super) fn new(now: Instant, caps: Caps) -> Self {
        let by_id = BTreeMap::from([(FIRST_CONNECTION, Usage::default())]);
        Self {
            connections: Connections { by_id, caps, server_room: ServerRoom::Enough, guards: 0 },
            queue: BTreeMap::new(),
            last_release: now,
            counter: FIRST_CONNECTION,
            has_tried_second: false,
            is_closed: false,
        }
    }

    /// Takes in how many guards the client has or is trying for. The driver calls it before an attempt.
    pub(super) fn count_guards(&mut self, guards: usize) {
        self.connections.guards = guards;
    }

    pub(super) fn step(&mut self, now: Instant, event: Event<'_, J>) -> Effects<J> {
        let mut effects = Effects::new();
        let max_locks = self.connections.caps.max_locks;
        match event {
            Event::Attempt(_, _, job) if self.is_closed => {
                effects.push(Effect::Fail(job, Error::closed()));
            }
            Event::Attempt(_, targets, job) if targets.len() > max_locks => {
                effects.push(Effect::Fail(job, full("max_locks", max_locks)));
            }
            Event::Attempt(id, targets, job) => drop(self.queue.insert(id, (targets, job))),
            Event::AttemptWithRecord(targets, job) => {
                let placement =
                    self.connections.place_with_record().filter(|_| self.queue.is_empty());
                match self.connection_for(placement, &mut effects) {
                    Some(connection) => {
                        self.assign(connection, targets, job, &mut effects);
                        self.change(connection, |usage| usage.commits = true);
                    }
                    None => effects.push(Effect::NoConnection(job)),
                }
            }
            Event::Borrow(job) => self.lend(job, &mut effects),
            Event::Withdrawn(id) => drop(self.queue.remove(&id)),
            Event::Wait(job) => self.start_wait(job, &mut effects),
            Event::WaitGranted(connection, targets) => {
                self.add_keys(connection, targets);
                self.change(connection, |usage| usage.wait = None);
            }
            Event::WaitEnded(connection) => self.change(connection, |usage| usage.wait = None),
            Event::Release(connection, job) => self.assign(connection, &[], job, &mut effects),
            Event::Tried(connection, jobs, refused) => self.finish(connection, jobs, refused),
            Event::Released(connection, jobs, freed) => {
                self.finish(connection, jobs, freed);
                self.last_release = now;
            }
            Event::LoggedIn(connection) => {
                self.change(connection, |usage| usage.is_logging_in = false);
                self.has_tried_second = false;
                let open = self.open_connections();
                if matches!(self.connections.server_room, ServerRoom::AtLeast(known) if open > known)
                {
                    self.connections.server_room = ServerRoom::Enough;
                }
            }
            Event::Refused(connection, error) => {
                self.close(connection, &mut effects);
                self.connections.server_room = ServerRoom::Only(self.open_connections());
                if self.open_connections() == 0 {
                    self.fail_queued(&error, &mut effects);
                }
            }
            Event::MayGrow => {
                if let ServerRoom::Only(open) = self.connections.server_room {
                    self.connections.server_room = ServerRoom::AtLeast(open.max(1));
                }
            }
            Event::Idle(connection, unused) => {
                let by_id = &self.connections.by_id;
                let for_attempts =
                    self.connections.open().filter(|(_, usage)| usage.wait.is_none());
                let limit = if for_attempts.count() > 1 { SPARE_TIMEOUT } else { IDLE_TIMEOUT };
                if unused >= limit && by_id.get(&connection).is_some_and(Usage::is_free) {
                    self.close(connection, &mut effects);
                }
            }
            Event::Ended(connection, outage) => {
                self.close(connection, &mut effects);
                if let Some(error) = outage {
                    self.fail_queued(&error, &mut effects);
                }
            }
            Event::Closing => {
                self.is_closed = true;
                for connection in take(&mut self.connections.by_id).into_keys() {
                    effects.extend([Effect::Interrupt(connection), Effect::Close(connection)]);
                }
                self.fail_queued(&Error::closed(), &mut effects);
            }
        }
        self.dispatch(&mut effects);
        effects
    }

    /// Sends queued attempts to connections, in order, for as long as there is room. One that has
    /// none until a holder lets go does not hold up those that fit.
    fn dispatch(&mut self, effects: &mut Effects<J>) {
        let mut from = 0;
        while let Some((&id, (targets, _))) = self.queue.range(from..).next() {
            from = id + 1;
            let connection = match self.connections.place_attempt(targets) {
                Placement::On(connection) => connection,
                Placement::OnNew => self.open(effects),
                Placement::Soon => return,
                Placement::AfterInterrupting(wait) => return self.interrupt(wait, effects),
                Placement::Full(_) if self.connections.is_full_for_any() => return,
                Placement::Full(_) => continue,
            };
            let Some((targets, job)) = self.queue.remove(&id) else { return };
            self.assign(connection, &targets, job, effects);
            if !self.has_tried_second && self.connections.wants_second() {
                self.has_tried_second = true;
                self.open(effects);
            }
        }
    }

    fn interrupt(&mut self, connection: ConnectionId, effects: &mut Effects<J>) {
        self.change(connection, |usage| {
            usage.wait.iter_mut().for_each(|wait| wait.is_interrupted = true);
        });
        effects.push(Effect::Interrupt(connection));
    }

    /// If waits have every connection, one gives way, which leaves room for the caller's next login.
    fn lend(&mut self, job: J, effects: &mut Effects<J>) {
        if self.connections.server_room == ServerRoom::Enough {
            self.connections.server_room = ServerRoom::AtLeast(self.open_connections().max(1));
        }
        if let Some(connection) = self.connections.to_lend() {
            return self.assign(connection, &[], job, effects);
        }
        if let Some(Placement::AfterInterrupting(wait)) = self.connections.make_room() {
            self.interrupt(wait, effects);
        }
        effects.push(Effect::NoConnection(job));
    }

    fn assign(&mut self, id: ConnectionId, targets: &[Target], job: J, effects: &mut Effects<J>) {
        if !targets.is_empty() {
            self.add_keys(id, targets);
        }
        self.change(id, |usage| usage.pending += 1);
        effects.push(Effect::Send(id, job));
    }

    fn add_keys(&mut self, connection: ConnectionId, targets: &[Target]) {
        let is_own = self.connections.gives_own_connections();
        self.change(connection, |usage| {
            usage.is_private = is_own && usage.keys.is_empty();
            usage.commits &= !usage.keys.is_empty();
            usage.keys.extend(targets.iter().map(|target| target.id));
        });
    }

    /// For a job that cannot queue.
    fn connection_for(
        &mut self,
        placement: Option<Placement>,
        effects: &mut Effects<J>,
    ) -> Option<ConnectionId> {
        match placement.filter(|_| !self.is_closed)? {
            Placement::On(connection) => Some(connection),
            Placement::OnNew => Some(self.open(effects)),
            _ => None,
        }
    }

    fn start_wait(&mut self, job: J, effects: &mut Effects<J>) {
        let Some(connection) = self.connection_for(self.connections.place_wait(), effects) else {
            return effects.push(Effect::NoConnection(job));
        };
        self.counter += 1;
        let wait = BlockingWait { order: self.counter, is_interrupted: false };
        self.change(connection, |usage| usage.wait = Some(wait));
        effects.push(Effect::Send(connection, job));
    }

    fn finish(&mut self, connection: ConnectionId, jobs: usize, not_held: &[Target]) {
        self.change(connection, |usage| {
            usage.pending -= jobs;
            not_held.iter().for_each(|target| _ = usage.keys.remove(&target.id));
        });
    }

    /// Does nothing if the connection has left the pool, whose worker may still be finishing.
    fn change(&mut self, connection: ConnectionId, change: impl FnOnce(&mut Usage)) {
        if let Some(usage) = self.connections.by_id.get_mut(&connection) {
            change(usage);
        }
    }

    fn open(&mut self, effects: &mut Effects<J>) -> ConnectionId {
        self.counter += 1;
        self.connections
            .by_id
            .insert(self.counter, Usage { is_logging_in: true, ..Usage::default() });
        effects.push(Effect::Open(self.counter));
        self.counter
    }

    fn close(&mut self, connection: ConnectionId, effects: &mut Effects<J>) {
        self.connections.by_id.remove(&connection);
        effects.push(Effect::Close(connection));
    }

    fn fail_queued(&mut self, error: &Error, effects: &mut Effects<J>) {
        let queue = take(&mut self.queue).into_values();
        effects.extend(queue.map(|(_, job)| Effect::Fail(job, error.clone())));
    }

    /// Past its deadline, an attempt stays for `grace` while other tasks' releases may still reach it.
    pub(super) fn status(
        &self,
        now: Instant,
        id: AttemptId,
        deadline: Deadline,
        grace: Duration,
    ) -> AttemptStatus {
        let Some((targets, _)) = self.queue.get(&id) else { return AttemptStatus::Placed };
        let stuck = deadline.began.max(self.last_release) + STUCK;
        let give_up = deadline.at.unwrap_or(stuck).min(stuck);
        match self.connections.place_attempt(targets) {
            Placement::Full(error) if now >= give_up => AttemptStatus::OutOfTime(error),
            Placement::Full(error) => AttemptStatus::Queued(Some(error)),
            _ if now >= give_up + grace && self.is_crowded_out(now, targets, grace) => {
                AttemptStatus::OutOfTime(full("max_locks", self.connections.caps.max_locks))
            }
            _ => AttemptStatus::Queued(None),
        }
    }

    /// Whether the server answers, and earlier attempts get all the room that comes free.
    fn is_crowded_out(&self, now: Instant, targets: &[Target], grace: Duration) -> bool {
        !self.connections.has_room_for(targets.len()) && now < self.last_release + grace
    }

    pub(super) fn open_connections(&self) -> usize {
        self.connections.open().count()
    }

    /// Whether a wait on this connection may keep so many new locks.
    pub(super) fn can_admit(&self, connection: ConnectionId, locks: usize) -> bool {
        self.connections.by_id.contains_key(&connection) && self.connections.has_room_for(locks)
    }
}

#[cfg(test)]
mod tests;
