//! A client's log. Nothing is buffered, so a SIGKILL loses at most the line being written.

use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use polylock::ErrorKind::{Conflict, Lost, OutcomeUnknown, TimedOut, Unavailable};

use crate::clock::now;
use crate::event::{Event, Needs};

#[derive(Clone)]
pub(super) struct Log(Arc<(File, AtomicU64)>);

impl Log {
    /// Panics go to it too, since a runtime would swallow those of the library's own tasks.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let log = Self(Arc::new((File::options().append(true).open(path)?, AtomicU64::new(0))));
        let for_panics = log.clone();
        std::panic::set_hook(Box::new(move |panic| for_panics.fail(panic)));
        Ok(log)
    }

    pub(super) fn next_guard(&self) -> u64 {
        self.0.1.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn write(&self, event: &Event) {
        let line = serde_json::to_string(event).map_err(io::Error::from);
        if let Err(error) = line.and_then(|line| (&self.0.0).write_all((line + "\n").as_bytes())) {
            eprintln!("a client could not write its log: {error}");
            std::process::exit(1);
        }
    }

    pub(super) fn fail(&self, error: impl Display) {
        self.write(&Event::Failed { at: now(), error: error.to_string() });
    }

    /// Logs the error unless contention, or a loss that is logged by itself, can cause it.
    pub(super) fn error(&self, needs: Needs, error: &polylock::Error) {
        match error.kind() {
            TimedOut | Lost | Conflict | OutcomeUnknown => {}
            Unavailable => {
                self.write(&Event::Unavailable { at: now(), needs, error: with_causes(error) })
            }
            kind => self.fail(format_args!("{kind:?}: {}", with_causes(error))),
        }
    }

    pub(super) fn ok<T>(&self, needs: Needs, result: polylock::Result<T>) -> Option<T> {
        result.inspect_err(|error| self.error(needs, error)).ok()
    }
}

pub(super) fn with_causes(error: &dyn Error) -> String {
    error.source().map_or(error.to_string(), |cause| format!("{error}: {}", with_causes(cause)))
}
