//! Which connection an attempt or a wait goes on.

use std::collections::{BTreeMap, HashSet};

use crate::connection::dialect::Target;
use crate::{Error, ErrorKind};

/// How many logins attempts may have under way. The rest of a burst waits for them, and may turn out
/// to be better served by sharing.
const MOST_LOGINS: usize = 4;

/// Higher for a connection that was opened later.
pub(crate) type ConnectionId = u64;

/// What the options and the dialect allow.
#[derive(Clone, Copy)]
pub(crate) struct Caps {
    pub(crate) max_connections: usize,
    pub(crate) max_locks: usize,
    pub(crate) locks_per_connection: usize,
    pub(crate) busy_threshold: usize,
    pub(crate) prefers_own_connections: bool,
}

impl Caps {
    /// One connection is kept for tokens, records and inspection.
    pub(crate) fn lock_connections(self) -> usize {
        self.max_connections - 1
    }
}

/// What one connection is being used for.
#[derive(Default)]
pub(super) struct Usage {
    /// The ids of the locks that it holds or is trying.
    pub(super) keys: HashSet<u64>,
    /// Attempts, releases and borrowed calls under way, each of which may free room.
    pub(super) pending: usize,
    pub(super) wait: Option<BlockingWait>,
    pub(super) is_logging_in: bool,
    /// Whether its locks are those of one guard, which was meant to have it to itself.
    pub(super) is_private: bool,
    /// Whether that guard commits on it. An attempt could be held up there for as long as a commit is.
    pub(super) commits: bool,
}

pub(super) struct BlockingWait {
    /// Higher for one that began later.
    pub(super) order: u64,
    pub(super) is_interrupted: bool,
}

impl Usage {
    pub(super) fn is_free(&self) -> bool {
        self.keys.is_empty() && self.pending == 0 && self.wait.is_none()
    }
}

pub(super) enum Placement {
    On(ConnectionId),
    OnNew,
    /// Room will come without any holder letting go.
    Soon,
    /// Room will come when the wait on this connection has been interrupted.
    AfterInterrupting(ConnectionId),
    /// Holders alone fill a cap.
    Full(Error),
}

/// What the server last said to a login.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServerRoom {
    Enough,
    /// It has just refused one, when this many connections were open.
    Only(usize),
    /// That was some time ago, so one login at a time may try for more.
    AtLeast(usize),
}

pub(super) struct Connections {
    pub(super) by_id: BTreeMap<ConnectionId, Usage>,
    pub(super) caps: Caps,
    pub(super) server_room: ServerRoom,
    /// How many guards the client had or was trying for, at its latest attempt.
    pub(super) guards: usize,
}

impl Connections {
    /// How many connections there may be at present.
    fn most(&self) -> usize {
        match self.server_room {
            ServerRoom::Only(open) => open.max(1),
            ServerRoom::Enough | ServerRoom::AtLeast(_) => self.caps.lock_connections(),
        }
    }

    /// Whether a new guard should get a connection to itself.
    pub(super) fn gives_own_connections(&self) -> bool {
        let Caps { locks_per_connection, prefers_own_connections, .. } = self.caps;
        locks_per_connection == 1 || (prefers_own_connections && self.guards <= self.most())
    }

    /// Whether `count` connections leave so many for waits that one of them may be there only for speed.
    fn can_spare(&self, count: usize) -> bool {
        self.server_room == ServerRoom::Enough && count * 4 <= self.most()
    }

    /// Whether one connection has all the attempts, and is busy.
    pub(super) fn wants_second(&self) -> bool {
        let mut for_attempts = self.by_id.values().filter(|usage| usage.wait.is_none());
        let is_busy =
            |only: &Usage| only.pending >= self.caps.busy_threshold && !only.is_logging_in;
        for_attempts.next().is_some_and(is_busy)
            && for_attempts.next().is_none()
            && self.can_spare(self.by_id.len() + 1)
    }

    /// `None` if no further connection is allowed.
    fn place_on_new(&self, most_logins: usize) -> Option<Placement> {
        let most_logins = if self.server_room == ServerRoom::Enough { most_logins } else { 1 };
        let logins = self.by_id.len() - self.open().count();
        let placement = if logins < most_logins { Placement::OnNew } else { Placement::Soon };
        (self.by_id.len() < self.most()).then_some(placement)
    }

    pub(super) fn has_room_for(&self, locks: usize) -> bool {
        self.by_id.values().map(|usage| usage.keys.len()).sum::<usize>() + locks
            <= self.caps.max_locks
    }

    fn is_any_pending(&self) -> bool {
        self.by_id.values().any(|usage| usage.pending > 0)
    }

    pub(super) fn place_attempt(&self, targets: &[Target]) -> Placement {
        if !self.has_room_for(targets.len()) {
            let full = || Placement::Full(full("max_locks", self.caps.max_locks));
            return if self.is_any_pending() { Placement::Soon } else { full() };
        }
        let usable = self.by_id.iter().filter(|(_, usage)| {
            usage.wait.is_none() && !targets.iter().any(|target| usage.keys.contains(&target.id))
        });
        let is_own = self.gives_own_connections();
        // The first that fits, so that attempts are batched and later connections stay free.
        let mut fits = usable.clone().filter(|(_, usage)| {
            let has_room = usage.keys.len() < self.caps.locks_per_connection;
            usage.keys.is_empty() || (has_room && !is_own && !usage.is_private)
        });
        // If that one is busy, the next shares its work. No attempt waits for a login just for speed.
        let first_fit = fits.next().map(|(id, first)| {
            let may_share =
                first.pending >= self.caps.busy_threshold && self.can_spare(self.by_id.len());
            let second = may_share.then(|| fits.next()).flatten();
            let second = second.filter(|(_, it)| !it.is_logging_in && it.pending < first.pending);
            Placement::On(*second.map_or(id, |(id, _)| id))
        });
        let least_used = || {
            let usable = usable.clone().filter(|_| self.caps.locks_per_connection > 1);
            // Of equals the youngest, since an older connection's guard is likelier to last.
            let least = usable.rev().min_by_key(|(_, usage)| (usage.commits, usage.keys.len()));
            least.map(|(&id, _)| Placement::On(id))
        };
        let placement =
            first_fit.or_else(|| self.place_on_new(if is_own { MOST_LOGINS } else { usize::MAX }));
        let placement = match is_own {
            true => placement.or_else(|| self.make_room()).or_else(least_used),
            false => placement.or_else(least_used).or_else(|| self.make_room()),
        };
        placement.unwrap_or_else(|| {
            Placement::Full(if self.most() < self.caps.lock_connections() {
                let message =
                    "this lock needs another connection, for which the server has no room";
                Error::new(ErrorKind::Capacity, message)
            } else {
                full("max_connections", self.caps.max_connections)
            })
        })
    }

    /// How a connection can become free, other than by a holder letting go.
    pub(super) fn make_room(&self) -> Option<Placement> {
        let waits = self.by_id.iter().filter_map(|(&id, usage)| Some((id, usage.wait.as_ref()?)));
        if self.is_any_pending() || waits.clone().any(|(_, wait)| wait.is_interrupted) {
            return Some(Placement::Soon);
        }
        waits.max_by_key(|(_, wait)| wait.order).map(|(id, _)| Placement::AfterInterrupting(id))
    }

    pub(super) fn is_full_for_any(&self) -> bool {
        !self.has_room_for(1) || matches!(self.place_attempt(&[]), Placement::Full(_))
    }

    /// A connection that has nothing else to do, if one can be had at once.
    pub(super) fn place_with_record(&self) -> Option<Placement> {
        if !self.gives_own_connections() || !self.has_room_for(1) {
            return None;
        }
        let free = self.by_id.iter().find(|(_, usage)| usage.is_free());
        free.map(|(&id, _)| Placement::On(id)).or_else(|| self.place_on_new(MOST_LOGINS))
    }

    /// A wait gets a connection only if that leaves one for attempts. Otherwise it polls.
    pub(super) fn place_wait(&self) -> Option<Placement> {
        let are_shared = self.caps.locks_per_connection > 1 && !self.caps.prefers_own_connections;
        let is_occupied = |usage: &&Usage| {
            usage.wait.is_some() || (!are_shared && !usage.keys.is_empty() && usage.pending == 0)
        };
        let needed = self.by_id.values().filter(is_occupied).count() + 2;
        if needed > self.most() {
            return None;
        }
        if matches!(self.server_room, ServerRoom::AtLeast(open) if needed > open) {
            return self.place_on_new(1);
        }
        let free = self.by_id.iter().rev().find(|(_, usage)| usage.is_free());
        free.map(|(&id, _)| Placement::On(id)).or_else(|| self.place_on_new(usize::MAX))
    }

    /// The open connection that a call on tokens or records disturbs least.
    pub(super) fn to_lend(&self) -> Option<ConnectionId> {
        let usable = self.open().filter(|(_, usage)| usage.wait.is_none());
        usable.min_by_key(|(_, usage)| usage.keys.len()).map(|(&id, _)| id)
    }

    /// Those that have logged in.
    pub(super) fn open(&self) -> impl Iterator<Item = (&ConnectionId, &Usage)> {
        self.by_id.iter().filter(|(_, usage)| !usage.is_logging_in)
    }
}

pub(super) fn full(option: &str, cap: usize) -> Error {
    let message = format!(
        "this client's held locks leave no room within `{option}={cap}`; raise that option, or hold \
         fewer at once"
    );
    Error::new(ErrorKind::Capacity, message)
}
