//! Which connection an attempt or a wait goes on. Nothing here waits or talks to a server.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::worker::Job;
use super::{Limits, Target};
use crate::backend::Key;
use crate::flag::Flag;
use crate::{Error, ErrorKind};

/// What the pool knows of one connection.
pub(super) struct Slot {
    pub(super) jobs: UnboundedSender<Job>,
    /// The locks that it holds or is trying.
    pub(super) keys: HashSet<Key>,
    /// Attempts and releases under way, each of which may free room.
    pub(super) pending: usize,
    pub(super) waiter: Option<Waiter>,
}

pub(super) struct Waiter {
    /// Higher for one that began later.
    pub(super) order: u64,
    pub(super) give_way: Arc<Flag>,
}

impl Slot {
    pub(super) fn is_free(&self) -> bool {
        self.keys.is_empty() && self.pending == 0 && self.waiter.is_none()
    }
}

pub(super) enum Place {
    On(u64),
    OnNew,
    /// Room will come without any holder letting go.
    Soon,
    /// Room will come when this waiter has left its connection.
    Displacing(Arc<Flag>),
    /// Holders alone fill a cap.
    Full(Error),
}

/// The connections, by the order in which they were opened.
pub(super) struct Slots {
    pub(super) by_id: BTreeMap<u64, Slot>,
    pub(super) limits: Limits,
    pub(super) locks_per_connection: usize,
}

impl Slots {
    fn are_shared(&self) -> bool {
        self.locks_per_connection > 1
    }

    fn can_grow(&self) -> bool {
        self.by_id.len() < self.limits.lock_connections()
    }

    pub(super) fn has_room_for(&self, locks: usize) -> bool {
        self.by_id.values().map(|slot| slot.keys.len()).sum::<usize>() + locks
            <= self.limits.max_locks
    }

    pub(super) fn place_attempt(&self, targets: &[Target]) -> Place {
        let is_in_flux = || self.by_id.values().any(|slot| slot.pending > 0);
        if !self.has_room_for(targets.len()) {
            let full = || Place::Full(full("max_locks", self.limits.max_locks));
            return if is_in_flux() { Place::Soon } else { full() };
        }
        let is_usable = |(_, slot): &(_, &Slot)| {
            slot.waiter.is_none() && !targets.iter().any(|target| slot.keys.contains(&target.key))
        };
        // The first that fits, so that attempts are batched and later connections stay free.
        let fits = |(_, slot): &(_, &Slot)| slot.keys.len() < self.locks_per_connection;
        if let Some((&id, _)) = self.by_id.iter().filter(fits).find(is_usable) {
            return Place::On(id);
        }
        if self.can_grow() {
            return Place::OnNew;
        }
        if self.are_shared()
            && let Some((&id, _)) =
                self.by_id.iter().filter(is_usable).min_by_key(|(_, slot)| slot.keys.len())
        {
            return Place::On(id);
        }
        let waiters = self.by_id.values().filter_map(|slot| slot.waiter.as_ref());
        if is_in_flux() || waiters.clone().any(|waiter| waiter.give_way.is_set()) {
            return Place::Soon;
        }
        match waiters.max_by_key(|waiter| waiter.order) {
            Some(youngest) => Place::Displacing(Arc::clone(&youngest.give_way)),
            None => Place::Full(full("max_connections", self.limits.max_connections)),
        }
    }

    pub(super) fn is_full_for_any(&self) -> bool {
        !self.has_room_for(1) || matches!(self.place_attempt(&[]), Place::Full(_))
    }

    /// A wait gets a connection only if that leaves one for attempts. Otherwise it polls.
    pub(super) fn place_wait(&self) -> Option<Place> {
        let is_tied_up = |slot: &&Slot| {
            slot.waiter.is_some()
                || (!self.are_shared() && !slot.keys.is_empty() && slot.pending == 0)
        };
        if self.by_id.values().filter(is_tied_up).count() + 2 > self.limits.lock_connections() {
            return None;
        }
        match self.by_id.iter().rev().find(|(_, slot)| slot.is_free()) {
            Some((&id, _)) => Some(Place::On(id)),
            None => self.can_grow().then_some(Place::OnNew),
        }
    }
}

pub(super) fn full(option: &str, cap: usize) -> Error {
    let message = format!(
        "this client's held locks leave no room within `{option}={cap}`; raise that option, or hold \
         fewer at once"
    );
    Error::new(ErrorKind::Capacity, message)
}
