//! A configuration that follows its files.

use std::path::{PathBuf, absolute};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::{TlsOptions, Verify, off_thread};
use crate::{Error, ErrorKind, Result, telemetry};

/// How long a connection waits for the files. A holder that is reconnecting has no time for a hung disk.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// Gives each of one client's connections the present certificates, so that renewing them needs no restart.
#[derive(Debug)]
pub struct TlsSource {
    /// `None` if the options name no file, or name a pipe, which can be read only once.
    renewable: Option<TlsOptions>,
    last: Arc<Mutex<ClientConfig>>,
    /// It has one permit.
    reading: Arc<Semaphore>,
}

impl TlsSource {
    /// Reads the files for the first time. `InvalidInput` names one that cannot be used.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn new(options: TlsOptions) -> Result<Self> {
        let (config, renewable) =
            off_thread(move || Ok((options.client_config()?, renewable(options)))).await?;
        let (last, reading) = (Arc::new(Mutex::new(config)), Arc::new(Semaphore::new(1)));
        Ok(Self { renewable, last, reading })
    }

    /// The configuration for a new connection, for which it reads the files again.
    ///
    /// A certificate and its key are replaced one after the other. While the files cannot be used, this
    /// warns and gives the last configuration that could. It also gives that one if reading is slow, or
    /// is already under way.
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
        let Some(options) = self.renewable.clone() else { return Ok(()) };
        let Ok(permit) = Arc::clone(&self.reading).try_acquire_owned() else { return Ok(()) };
        let (last, (reply, answer)) = (Arc::clone(&self.last), oneshot::channel());
        let read = move || {
            let outcome = options.client_config().map(|config| *last.lock() = config);
            drop(permit);
            drop(reply.send(outcome));
        };
        // Not one of the runtime's threads, since it waits for those when it shuts down.
        thread::Builder::new()
            .spawn(read)
            .map_err(|cause| Error::new(ErrorKind::Other, "no thread").with_source(cause))?;
        match timeout(LONGEST_WAIT, answer).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(Error::new(ErrorKind::Unavailable, "the disk did not answer in time")),
        }
    }
}

/// The paths become absolute, since the program may change its directory. Links stay links, since
/// a mounted secret is renewed by replacing one.
fn renewable(mut options: TlsOptions) -> Option<TlsOptions> {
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
