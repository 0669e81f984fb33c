//! What a client writes to its log, as a line of JSON each.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clock::Micros;

/// How many guards the semaphore admits.
pub(crate) const PERMITS: usize = 3;

/// Something that guards compete for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Name {
    Lock(u32),
    /// Nearly always held by one worker and awaited by the contender, so that every fault meets a
    /// holder that has a successor.
    LongLock(usize),
    Semaphore,
    /// A name of `once` that all clients ask for.
    Once(u64),
    /// A name of `once` that one task makes up, and asks for twice.
    FreshOnce(u64),
}

impl Name {
    pub(crate) fn is_at_most_once(self) -> bool {
        matches!(self, Self::Once(number) | Self::FreshOnce(number) if number.is_multiple_of(2))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock(number) => write!(f, "lock-{number}"),
            Self::LongLock(number) => write!(f, "long-{number}"),
            Self::Semaphore => write!(f, "semaphore"),
            Self::Once(number) => write!(f, "once-{number}"),
            Self::FreshOnce(number) => write!(f, "fresh-{number:x}"),
        }
    }
}

/// A stretch of time, such as a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) from: Micros,
    pub(crate) to: Micros,
}

impl Span {
    pub(crate) fn meets(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

/// What a process uses.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) resident_kib: u64,
    pub(crate) tasks: u64,
    /// Connections and open files.
    pub(crate) descriptors: u64,
}

impl Usage {
    /// Tasks, and descriptors, of a client that has nothing left to do and a full pool of connections.
    pub(crate) const MOST_AT_REST: u64 = 50;
}

/// A `guard` is a number that is unique in its process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// The guard existed at `call.to`, said afterwards that it was held, and promised `until`.
    Held {
        guard: u64,
        names: Vec<Name>,
        shared: bool,
        call: Span,
        until: Micros,
    },
    /// It was still held at `at`, and promised a later time than before.
    Renewed {
        guard: u64,
        at: Micros,
        until: Micros,
    },
    Token {
        guard: u64,
        token: u64,
    },
    /// It was still held at `at`, and was then let go.
    Released {
        guard: u64,
        at: Micros,
    },
    /// It had said by `at` that it was not held.
    Lost {
        guard: u64,
        at: Micros,
        reason: String,
    },
    /// The register accepted this write.
    Wrote {
        name: Name,
        value: u64,
        at: Micros,
    },
    /// The register refused a token.
    Refused,
    /// An increment of a record was acknowledged.
    Updated {
        record: u32,
        value: u64,
        call: Span,
    },
    /// The work of a `once` began at `call.to`.
    Ran {
        name: Name,
        call: Span,
        /// What its guard said after that.
        is_held: bool,
        /// What it will return, which no other run does. `None` if it will fail.
        result: Option<u64>,
    },
    /// A `once` gave a result that it said was stored.
    Answered {
        name: Name,
        result: u64,
        replayed: bool,
        call: Span,
    },
    /// A call took longer than its `timeout` and `io_timeout`.
    Late {
        call: Span,
        allowed: Micros,
    },
    Unavailable {
        at: Micros,
        needs: Needs,
        error: String,
    },
    /// An error that no fault accounts for, or a panic.
    Failed {
        at: Micros,
        error: String,
    },
    Uses(Usage),
    /// Its tasks have ended, and it is still connected.
    Rested,
    /// It has since taken every lock and permit, and used tokens, records and `once`.
    Swept(Usage),
}

/// What a call uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Needs {
    Locks,
    /// Tokens or records too.
    Store,
}
