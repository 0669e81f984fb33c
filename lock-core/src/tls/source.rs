//! A configuration that follows its files.

use std::path::{PathBuf, absolute};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{TlsOptions, Verify, off_thread};
use crate::{Error, ErrorKind, Result, telemetry};

/// How long connections wait for one read. A holder that is reconnecting has no time for a hung disk.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// Gives each of one client's connections the present certificates, so that renewing them needs no restart.
#[derive(Debug)]
pub struct TlsSource {
    /// `None` if the options name no file, or name a pipe, which can be read only once.
    renewable: Option<TlsOptions>,
    last: Arc<Mutex<ClientConfig>>,
    latest_read: Mutex<Option<Read>>,
}

/// One reading of the files, which all connections that are opened meanwhile share.
#[derive(Clone, Debug)]
struct Read {
    deadline: Instant,
    outcome: watch::Receiver<Option<Result<()>>>,
}

impl Read {
    fn is_under_way(&self) -> bool {
        let thread_is_alive = self.outcome.has_changed().is_ok();
        thread_is_alive && self.outcome.borrow().is_none()
    }
}

impl TlsSource {
    /// Reads the files for the first time. `InvalidInput` names one that cannot be used.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn new(options: TlsOptions) -> Result<Self> {
        let (config, renewable) =
            off_thread(move || Ok((options.client_config()?, renewable(options)))).await?;
        Ok(Self { renewable, last: Arc::new(Mutex::new(config)), latest_read: Mutex::default() })
    }

    /// The configuration for a new connection. It reads the files again, or shares a read that is under way.
    ///
    /// A certificate and its key are replaced one after the other. While the files cannot be used, this
    /// warns and gives the last configuration that could. It does the same if reading is slow.
    ///
    /// # Cancel safety
    /// The files are still read when the future is dropped.
    pub async fn config(&self) -> ClientConfig {
        if let Err(error) = self.read_again().await {
            telemetry::unseen("reading the TLS files", &error);
        }
        self.last.lock().clone()
    }

    async fn read_again(&self) -> Result<()> {
        let Some(options) = &self.renewable else { return Ok(()) };
        let Read { deadline, mut outcome } = self.join_or_begin_read(options)?;
        _ = timeout_at(deadline, outcome.wait_for(Option::is_some)).await;
        let overdue = || Err(Error::new(ErrorKind::Unavailable, "the disk did not answer in time"));
        outcome.borrow().clone().unwrap_or_else(overdue)
    }

    fn join_or_begin_read(&self, options: &TlsOptions) -> Result<Read> {
        let mut latest = self.latest_read.lock();
        if let Some(read) = latest.as_ref().filter(|read| read.is_under_way()) {
            return Ok(read.clone());
        }
        let (options, last) = (options.clone(), Arc::clone(&self.last));
        let (reply, outcome) = watch::channel(None);
        let read = move || {
            reply.send_replace(Some(options.client_config().map(|config| *last.lock() = config)));
        };
        // Not one of the runtime's threads, since it waits for those when it shuts down.
        thread::Builder::new()
            .spawn(read)
            .map_err(|cause| Error::new(ErrorKind::Other, "no thread").with_source(cause))?;
        Ok(latest.insert(Read { deadline: Instant::now() + LONGEST_WAIT, outcome }).clone())
    }
}

/// The paths become absolute, since the program may change its directory. Links stay links, since
/// a mounted secret is renewed by replacing one.
fn renewable(mut options: TlsOptions) -> Option<TlsOptions> {
    // This file is then never read, so its absence must not stop the others from being renewed.
    options.root_cert.take_if(|_| options.verify == Verify::Nothing);
    let paths = [&mut options.root_cert, &mut options.client_cert, &mut options.client_key];
    let paths: Vec<&mut PathBuf> = paths.into_iter().flatten().collect();
    if paths.is_empty() {
        return None;
    }
    for path in paths {
        *path = absolute(&*path).ok().filter(|path| path.is_file())?;
    }
    Some(options)
}
