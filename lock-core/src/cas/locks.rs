//! Reading and writing the documents of locks.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::format::{Body, millis};
use super::requests::{Lane, Requests, Written};
use super::snapshot::{ReadAt, Sighting, Snapshot};
use super::store::{Document, DocumentId, DocumentKind, DocumentStore};
use crate::Result;
use crate::key::Key;
use crate::lease::Claim;
use crate::time::Moment;

/// A waiter that misses one of these looks at the store again.
const RELEASES_KEPT: usize = 256;

pub(super) struct Documents<S: DocumentStore> {
    pub(super) requests: Arc<Requests<S>>,
    /// The latest that is known of locks that have holders. It spares a holder the read before each
    /// write, and tells a contender for how long a holder has not renewed. Any of it may be out of date.
    known: Mutex<HashMap<Key, Snapshot<S::Version>>>,
    /// The locks that this client has given up, for its own waiters.
    pub(super) releases: broadcast::Sender<Key>,
}

impl<S: DocumentStore> Documents<S> {
    pub(super) fn new(requests: Arc<Requests<S>>) -> Self {
        Self { requests, known: Mutex::default(), releases: broadcast::Sender::new(RELEASES_KEPT) }
    }

    pub(super) fn known(&self, key: &Key) -> Option<Snapshot<S::Version>> {
        self.known.lock().get(key).cloned()
    }

    fn remember(&self, key: &Key, snapshot: Snapshot<S::Version>) {
        let mut known = self.known.lock();
        if snapshot.holders.is_empty() {
            known.remove(key);
            return;
        }
        // Only when the map would grow, so that each call pays a constant share.
        if known.len() == known.capacity() {
            let is_recent = |holder: &Sighting| holder.seen.elapsed() / 2 < holder.entry.lease();
            known.retain(|_, snapshot| snapshot.holders.iter().any(is_recent));
            let kept = known.len();
            known.reserve(kept);
        }
        known.insert(key.clone(), snapshot);
    }

    fn snapshot(
        &self,
        key: &Key,
        document: Option<Document<S::Version>>,
    ) -> Result<Snapshot<S::Version>> {
        let mut snapshot = Snapshot::of(key, document, Moment::now())?;
        if let Some(earlier) = self.known.lock().get(key) {
            snapshot.continue_from(earlier);
        }
        Ok(snapshot)
    }

    /// Takes in a change that a watch has shown.
    pub(super) fn observe(&self, key: &Key, document: Option<Document<S::Version>>) -> Result<()> {
        self.snapshot(key, document).map(|snapshot| self.remember(key, snapshot))
    }

    /// The lock without its expired holders, and the store's time. The owner `own` never expires.
    pub(super) async fn read(
        &self,
        lane: Lane,
        key: &Key,
        own: Option<&str>,
    ) -> Result<(Snapshot<S::Version>, u64)> {
        let asked = Moment::now();
        let reading = self.requests.get(lane, &DocumentId::new(DocumentKind::Lock, key)).await?;
        let read = ReadAt { asked, now: millis(reading.now), step: self.requests.step() };
        let mut snapshot = self.snapshot(key, reading.document)?;
        snapshot.apply_clock(read, Moment::now());
        // With the expired holders, or the next look would begin to watch them anew.
        self.remember(key, snapshot.clone());
        snapshot.expire(read, own);
        Ok((snapshot, read.now))
    }

    /// Every lock of the namespace that has a document, without its expired holders.
    pub(super) async fn read_all(&self) -> Result<Vec<(Key, Snapshot<S::Version>)>> {
        let (asked, step, mut locks) = (Moment::now(), self.requests.step(), Vec::new());
        for reading in self.requests.list(DocumentKind::Lock).await? {
            // One document that cannot be read must not hide the others.
            let body = Body::of(reading.document.as_ref());
            let Some(key) = body.ok().and_then(|body| body.key()) else { continue };
            let mut snapshot = self.snapshot(&key, reading.document)?;
            snapshot.expire(ReadAt { asked, now: millis(reading.now), step }, None);
            locks.push((key, snapshot));
        }
        Ok(locks)
    }

    /// Makes the holders of `snapshot` the lock's, and says whether it still had that version.
    pub(super) async fn write(
        &self,
        lane: Lane,
        key: &Key,
        snapshot: Snapshot<S::Version>,
    ) -> Result<bool> {
        let id = DocumentId::new(DocumentKind::Lock, key);
        let holders = snapshot.holders.iter().map(|holder| holder.entry.clone()).collect();
        let body = Body { holders, ..Body::new()? };
        match self.requests.write(lane, &id, snapshot.version.as_ref(), body).await? {
            Written::Applied(version) => {
                let mut written = Snapshot { version, ..snapshot };
                // A renewal that this write has made cannot have been seen before its answer.
                for holder in written.holders.iter_mut().filter(|it| it.entry.renewed.is_none()) {
                    holder.seen = Moment::now();
                }
                self.remember(key, written);
                Ok(true)
            }
            Written::Refused => Ok(false),
        }
    }

    /// What a holder's next write builds on. It is a fresh reading unless it shows the claim, so that
    /// nothing is concluded from a snapshot that is out of date.
    pub(super) async fn base(
        &self,
        claim: &Claim,
        is_first_try: bool,
    ) -> Result<Snapshot<S::Version>> {
        let has_claim =
            |known: &Snapshot<_>| is_first_try && known.position(&claim.owner).is_some();
        match self.known(&claim.key).filter(has_claim) {
            Some(known) => Ok(known),
            None => Ok(self.read(Lane::Holders, &claim.key, Some(&claim.owner)).await?.0),
        }
    }
}
