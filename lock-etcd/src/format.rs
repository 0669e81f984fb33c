//! The keys and values that are stored. Clients of every version must agree on these.

use lock_core::backend::Key;
use lock_core::config::invalid;
use lock_core::{Error, ErrorKind, KeyKind, Mode, Party, Result};

use crate::proto::KeyValue;

/// Where one namespace keeps its keys.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// What the keys of all namespaces begin with.
    root: String,
    namespace: String,
}

impl Layout {
    pub(crate) fn new(prefix: &str, namespace: &str) -> Self {
        Self { root: format!("{prefix}polylock/"), namespace: namespace.to_owned() }
    }

    /// A key of the namespace, or the start of some.
    pub(crate) fn path(&self, rest: &str) -> String {
        format!("{}{}/{rest}", self.root, self.namespace)
    }

    /// What the keys of the [`Counter`] begin with.
    pub(crate) fn counter(&self) -> String {
        self.path("tokens/")
    }

    pub(crate) fn offset(&self) -> String {
        self.counter() + "offset"
    }

    /// The key that is written to draw `size` tokens.
    pub(crate) fn block(&self, size: u64) -> String {
        format!("{}{size}", self.counter())
    }

    pub(crate) fn record(&self, key: &Key) -> String {
        self.path(&format!("records/{}", escape(key)))
    }

    pub(crate) fn all_queues(&self) -> String {
        self.path("locks/")
    }

    /// What the keys of a lock's holders and waiters begin with. For a raw key it is etcdctl's.
    pub(crate) fn queue(&self, key: &Key) -> String {
        match key.kind() {
            KeyKind::Raw => format!("{}/", key.name()),
            _ => format!("{}{}/", self.all_queues(), escape(key)),
        }
    }

    /// What the keys in a lock's queue begin with that conflict with `mode`.
    pub(crate) fn conflicts(&self, key: &Key, mode: Mode) -> String {
        self.queue(key) + if mode == Mode::Shared { "w" } else { "" }
    }

    pub(crate) fn entry(&self, key: &Key, mode: Mode, client: &str, slot: usize) -> String {
        let mode = if mode == Mode::Shared { 'r' } else { 'w' };
        format!("{}{mode}-{client}-{slot}", self.queue(key))
    }

    /// The lock whose queue has the key `entry`.
    pub(crate) fn lock_of(&self, entry: &[u8]) -> Option<Key> {
        let (lock, _) =
            str::from_utf8(entry).ok()?.strip_prefix(&self.all_queues())?.split_once('/')?;
        let lock = lock.replace("%2F", "/").replace("%25", "%");
        Key::parse(&format!("{}:{lock}", self.namespace))
    }

    pub(crate) fn raw_name(&self, name: &str, mode: Mode) -> Result<String> {
        let queue = format!("{name}/");
        if mode == Mode::Shared {
            Err(Error::new(ErrorKind::Unsupported, "etcd's own locks are exclusive"))
        } else if queue.starts_with(&self.root) || self.root.starts_with(&queue) {
            Err(invalid(format!("polylock keeps its own keys under {:?}; use another", self.root)))
        } else {
            Ok(name.to_owned())
        }
    }
}

/// `KIND:NAME` without a `/`, since the lock `a` would otherwise find `a/b` in its queue.
fn escape(key: &Key) -> String {
    key.as_str()[key.namespace().len() + 1..].replace('%', "%25").replace('/', "%2F")
}

/// The value of a claim's key.
pub(crate) fn signature(owner: &str) -> String {
    format!("{owner} {} {}", Party::this_host(), std::process::id())
}

/// The counter of fencing tokens, which is the sum of these two.
#[derive(Default)]
pub(crate) struct Counter {
    pub(crate) offset: u64,
    /// The size of all blocks that were drawn.
    pub(crate) drawn: u64,
}

impl Counter {
    pub(crate) fn read(layout: &Layout, parts: impl IntoIterator<Item = KeyValue>) -> Result<Self> {
        let mut counter = Self::default();
        for KeyValue { key, value, version, .. } in parts {
            let (key, value) = (String::from_utf8_lossy(&key), String::from_utf8_lossy(&value));
            if key == layout.offset() {
                // No clock gives an offset beyond `i64`, and the bound leaves room to add the blocks.
                let offset = value.parse().ok().filter(|&offset| i64::try_from(offset).is_ok());
                let offset = offset.filter(|&offset| Self::text(offset) == value);
                counter.offset = offset.ok_or_else(|| unreadable(&key))?;
            } else {
                let size = key.strip_prefix(&layout.counter()).and_then(|it| it.parse().ok());
                let size: u32 = size.ok_or_else(|| unreadable(&key))?;
                counter.drawn += u64::from(size) * version as u64;
            }
        }
        Ok(counter)
    }

    /// An offset has a fixed width, since etcd compares values as bytes.
    pub(crate) fn text(offset: u64) -> String {
        format!("{offset:019}")
    }
}

/// The keys under one lock's prefix, oldest first.
pub(crate) struct Queue(Vec<(Mode, KeyValue)>);

impl Queue {
    pub(crate) fn new(key: &Key, mut entries: Vec<KeyValue>) -> Self {
        entries.sort_by_key(|entry| entry.create_revision);
        let mode = |entry: &KeyValue| match entry.key.rsplit(|&byte| byte == b'/').next() {
            Some([b'r', ..]) if key.kind() != KeyKind::Raw => Mode::Shared,
            _ => Mode::Exclusive,
        };
        Self(entries.into_iter().map(|entry| (mode(&entry), entry)).collect())
    }

    /// The entry with this value, and the last of those that it must wait for.
    pub(crate) fn find(&self, value: &str) -> Option<(&KeyValue, Option<&KeyValue>)> {
        let at = self.0.iter().position(|(_, entry)| entry.value == value.as_bytes())?;
        let (mode, entry) = &self.0[at];
        let ahead = self.0[..at].iter().rfind(|(other, _)| other.conflicts_with(*mode));
        Some((entry, ahead.map(|(_, entry)| entry)))
    }

    /// The holders, and the waiters.
    pub(crate) fn split(&self) -> [&[(Mode, KeyValue)]; 2] {
        let readers = self.0.iter().take_while(|(mode, _)| *mode == Mode::Shared).count();
        self.0.split_at(readers.max(1).min(self.0.len())).into()
    }
}

pub(crate) fn party((mode, entry): &(Mode, KeyValue)) -> Party {
    let (mut party, value) = (Party::new(*mode), String::from_utf8_lossy(&entry.value));
    if let [_, host, pid, ..] = value.split(' ').collect::<Vec<_>>()[..] {
        (party.host, party.pid) = (Some(host.to_owned()), pid.parse().ok());
    }
    party
}

pub(crate) fn unreadable(key: &str) -> Error {
    Error::new(ErrorKind::InvalidData, format!("polylock did not write the value of {key:?}"))
}
