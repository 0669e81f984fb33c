//! A configuration that follows its files.

use std::path::{PathBuf, absolute};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::timeout;

use super::{TlsOptions, off_thread};
use crate::backend::SharedCall;
use crate::{Result, telemetry};

/// How long a connection waits for the files. A holder that is reconnecting has no time for a hung disk.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// Gives each of one client's connections the present certificates, so that renewing them needs no restart.
#[derive(Debug)]
pub struct TlsSource {
    /// `None` if the options name no file, or name a pipe, which can be read only once.
    renewable: Option<TlsOptions>,
    last: Arc<Mutex<ClientConfig>>,
    reading: SharedCall<()>,
}

impl TlsSource {
    /// Reads the files for the first time. `InvalidInput` names one that cannot be used.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn new(options: TlsOptions) -> Result<Self> {
        let (config, renewable) =
            off_thread(move || Ok((options.client_config()?, renewable(options)))).await?;
        let (last, reading) = (Arc::new(Mutex::new(config)), SharedCall::on_this_runtime());
        Ok(Self { renewable, last, reading })
    }

    /// The configuration for a new connection, for which it reads the files again.
    ///
    /// A certificate and its key are replaced one after the other. While the files cannot be used, this
    /// warns and gives the last configuration that could. It also gives that one if reading is slow.
    ///
    /// # Cancel safety
    /// The files are still read when the future is dropped.
    pub async fn config(&self) -> ClientConfig {
        if let Some(options) = self.renewable.clone() {
            let last = Arc::clone(&self.last);
            let read = async move {
                match options.load().await {
                    Ok(config) => *last.lock() = config,
                    Err(error) => telemetry::unseen("reading the TLS files", &error),
                }
                Ok(())
            };
            let _ = timeout(LONGEST_WAIT, self.reading.fresh_to_end(read)).await;
        }
        self.last.lock().clone()
    }
}

/// The paths become absolute, since the program may change its directory. Links stay links, since
/// a mounted secret is renewed by replacing one.
fn renewable(mut options: TlsOptions) -> Option<TlsOptions> {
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
