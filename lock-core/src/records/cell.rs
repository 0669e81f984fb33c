//! One record on the server: reading it, and changing it so that the outcome is known if it can be.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::envelope::{VACANT, encode_within};
use super::sweeper::Sweeper;
use crate::backend::{Expiry, LARGEST_RECORD, NewRecord, RecordStore, StoredRecord, Swap};
use crate::context::Context;
use crate::key::Key;
use crate::random::unique_id;
use crate::retry::{retry, within};
use crate::time::{Deadline, FOR_EVER};
use crate::{Capability, Error, ErrorKind, Result, telemetry};

/// How long a vacant record stays if its creator goes no further.
const VACANCY: Duration = Duration::from_secs(60);
const MOST_REWRITES: usize = 4;

/// What became of a write.
enum Sent {
    Refused,
    /// It was applied, and no copy of it can still be on its way.
    Applied,
    AppliedAfterRepeats,
    /// It failed with this error, and a repeat was refused. It may have been applied and then replaced.
    Overtaken(Error),
}

/// Its errors are described and counted, ready for the caller.
#[derive(Clone)]
pub(crate) struct RecordCell {
    pub(crate) context: Arc<Context>,
    sweeper: Arc<Sweeper>,
    pub(crate) key: Key,
    pub(crate) deadline: Deadline,
}

impl RecordCell {
    pub(crate) fn open(
        context: &Arc<Context>,
        sweeper: &Arc<Sweeper>,
        key: &Result<Key>,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let key = key.clone().map_err(|error| context.fail(None, error))?;
        let (context, sweeper) = (Arc::clone(context), Arc::clone(sweeper));
        let cell = Self { context, sweeper, key, deadline: Deadline::after(timeout) };
        let usable =
            cell.context.check_open().and_then(|()| cell.context.require(Capability::Records));
        usable.map_err(|error| cell.fail(error))?;
        Ok(cell)
    }

    /// For what goes on after the wait that the caller's timeout was for.
    pub(crate) fn without_timeout(&self) -> Self {
        Self { deadline: Deadline::after(None), ..self.clone() }
    }

    pub(crate) fn fail(&self, error: Error) -> Error {
        self.context.fail(Some(&self.key), error)
    }

    pub(crate) fn warn_of_outlasting_keep(&self, took: Duration) {
        let message = format!(
            "the work took {took:.1?}, longer than `keep`, so duplicates will run it again; raise `keep`"
        );
        telemetry::warn(self.context.backend.name(), Some(&self.key), &message);
    }

    fn store(&self) -> Result<&dyn RecordStore> {
        self.context.backend.records().ok_or_else(|| self.fail(Capability::Records.missing()))
    }

    /// `value` as JSON, if this store can keep it.
    pub(crate) fn encode<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> Result<Box<RawValue>> {
        let limit = self.store()?.largest_record().min(LARGEST_RECORD);
        encode_within(limit, value).map_err(|error| self.fail(error))
    }

    pub(crate) fn expiry(&self, keep: Option<Duration>) -> Result<Expiry> {
        match keep {
            Some(Duration::ZERO) => {
                Err(self.fail(Error::invalid("`keep` is zero; give a longer time")))
            }
            Some(keep) if keep < FOR_EVER => {
                Ok(Expiry::After(Duration::from_millis(keep.as_nanos().div_ceil(1_000_000) as u64)))
            }
            _ => Ok(Expiry::Never),
        }
    }

    pub(crate) async fn read(&self) -> Result<Option<StoredRecord>> {
        let store = self.store()?;
        let read = retry(self.context.settings.io_timeout(), || store.read(&self.key));
        read.await.map_err(|error| self.fail(error))
    }

    /// The store's time, since 1970.
    pub(crate) async fn now(&self) -> Result<Duration> {
        let store = self.store()?;
        let now = retry(self.context.settings.io_timeout(), || store.now()).await;
        Ok(now.map_err(|error| self.fail(error))?.duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// A record to write, under a new version.
    pub(crate) fn prepare(&self, body: Arc<str>, expiry: Expiry) -> Result<NewRecord> {
        Ok(NewRecord { version: unique_id().map_err(|error| self.fail(error))?, body, expiry })
    }

    /// Replaces the version `expected` by `new`, and says whether that was still the version.
    pub(crate) async fn swap(
        &self,
        expected: Option<String>,
        new: Option<NewRecord>,
    ) -> Result<bool> {
        let swap = self.prepare_swap(expected, new);
        self.finish_swap(&swap, Ok(None), || false).await
    }

    pub(crate) fn prepare_swap(&self, expected: Option<String>, new: Option<NewRecord>) -> Swap {
        new.iter().for_each(|new| self.sweep_after(new));
        Swap { key: self.key.clone(), expected, new }
    }

    /// Sees to it that `new` is deleted once it has expired.
    pub(crate) fn sweep_after(&self, new: &NewRecord) {
        if let Expiry::After(keep) = new.expiry {
            self.sweeper.schedule_for(keep);
        }
    }

    /// Goes on with `swap`, whose `first` sending has had this outcome, or `None` if it is still to
    /// be sent. After each `io_timeout` of an outage, it goes on if `goes_on` says so.
    pub(crate) async fn finish_swap(
        &self,
        swap: &Swap,
        first: Result<Option<bool>>,
        goes_on: impl FnMut() -> bool,
    ) -> Result<bool> {
        match self.send(swap, first, goes_on).await? {
            Sent::Refused => Ok(false),
            Sent::Applied | Sent::AppliedAfterRepeats => Ok(true),
            Sent::Overtaken(doubt) => Err(self.unknown(doubt)),
        }
    }

    fn unknown(&self, doubt: Error) -> Error {
        let message = "the write may have been applied, or may still be; repeat it only if doing \
                       it twice is harmless";
        self.fail(Error::new(ErrorKind::OutcomeUnknown, message).with_source(doubt))
    }

    async fn send(
        &self,
        swap: &Swap,
        first: Result<Option<bool>>,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<Sent> {
        let store = self.store()?;
        let first = match first.transpose() {
            Some(outcome) => outcome,
            None => store.swap(swap).await,
        };
        // `Closed` has two causes: `close`, and the end of the runtime.
        let may_be_shutdown =
            || !self.context.closed.is_set() || self.context.check_runtime().is_err();
        let doubt = match first {
            Err(error) if error.is(ErrorKind::Unavailable) => error,
            // The client's runtime has shut down, perhaps with the write under way.
            Err(error) if error.is(ErrorKind::Closed) && may_be_shutdown() => {
                return Err(self.unknown(error));
            }
            Err(error) => return Err(self.fail(error)),
            Ok(is_applied) => return Ok(if is_applied { Sent::Applied } else { Sent::Refused }),
        };
        // A repeat recognises the first write.
        let io_timeout = self.context.settings.io_timeout();
        let repeat = async {
            loop {
                match within(io_timeout, retry(io_timeout, || store.swap(swap))).await {
                    Err(error) if error.is(ErrorKind::Unavailable) && goes_on() => {}
                    outcome => return outcome,
                }
            }
        };
        let is_applied = tokio::select! {
            biased;
            applied = Box::pin(repeat) => applied.ok(),
            () = self.deadline.overrun_by(io_timeout) => None,
        };
        match is_applied {
            Some(true) => Ok(Sent::AppliedAfterRepeats),
            Some(false) => Ok(Sent::Overtaken(doubt)),
            None => Err(self.unknown(doubt)),
        }
    }

    /// Replaces the version `expected` by `body`, under a version whose write was sent only once.
    /// `false` means that the record has changed hands. `ours` is left with the versions that this
    /// may have given it, oldest first; after `true`, with the one that it has.
    ///
    /// A write that expects "absent" can be held up in the network, be repeated, and then arrive
    /// after a removal or an expiry, when it matches again. Held-up copies of the writes that followed
    /// it would then match in turn. A write that was sent once has no such copy, so nothing after it can
    /// come back.
    pub(crate) async fn write_unrepeated(
        &self,
        mut expected: Option<String>,
        body: Arc<str>,
        expiry: Expiry,
        ours: &mut Vec<String>,
    ) -> Result<bool> {
        for _ in 0..MOST_REWRITES {
            let new = self.prepare(Arc::clone(&body), expiry)?;
            let version = new.version.clone();
            match self.send(&self.prepare_swap(expected, Some(new)), Ok(None), || false).await {
                Ok(Sent::Refused | Sent::Overtaken(_)) => return Ok(false),
                Ok(Sent::Applied) => {
                    *ours = vec![version];
                    return Ok(true);
                }
                Ok(Sent::AppliedAfterRepeats) => {
                    (*ours, expected) = (vec![version.clone()], Some(version))
                }
                Err(error) => {
                    ours.extend(error.is(ErrorKind::OutcomeUnknown).then_some(version));
                    return Err(error);
                }
            }
        }
        Err(self.fail(Error::new(ErrorKind::Unavailable, "the connection keeps failing")))
    }

    /// What a record is first written as. It counts as absent.
    pub(crate) fn vacant(&self) -> Result<NewRecord> {
        self.prepare(VACANT.into(), Expiry::After(VACANCY))
    }

    /// The version against which to write a value, or `None` if the record is no longer `stored`.
    pub(crate) async fn reserve(&self, stored: Option<StoredRecord>) -> Result<Option<String>> {
        // A vacant record that an earlier update left may come from a repeated write.
        let expected = match stored {
            Some(stored) if has_content(&stored) => return Ok(Some(stored.version)),
            vacant => vacant.map(|vacant| vacant.version),
        };
        // It may also be removed or expire at any moment, and the record is then as absent as before.
        for expected in expected.into_iter().map(Some).chain([None]) {
            let mut ours = Vec::new();
            let written =
                self.write_unrepeated(expected, VACANT.into(), Expiry::After(VACANCY), &mut ours);
            let failed = |error| self.as_outage(error, "the record could not be created");
            if written.await.map_err(failed)? {
                return Ok(ours.pop());
            }
        }
        Ok(None)
    }

    /// For a write whose fate does not matter to the caller, an unknown outcome is just an outage.
    pub(crate) fn as_outage(&self, error: Error, message: &str) -> Error {
        match std::error::Error::source(&error).filter(|_| error.is(ErrorKind::OutcomeUnknown)) {
            Some(cause) => self
                .fail(Error::new(ErrorKind::Unavailable, message).with_source(cause.to_string())),
            None => error,
        }
    }
}

pub(crate) fn has_content(stored: &StoredRecord) -> bool {
    stored.body != VACANT.as_bytes()
}
