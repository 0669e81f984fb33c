//! The server's time.
//!
//! etcd's API has no clock, but its HTTP responses have a `Date`, in whole seconds. A reading is
//! carried forward on this machine's monotonic clock.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::{DATE, HOST};
use lock_core::backend::{Moment, SharedCall, within};
use lock_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Endpoint;
use crate::connect::Cluster;

/// Clocks drift apart by some tens of milliseconds in this time.
const KEPT_FOR: Duration = Duration::from_secs(600);
const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(crate) enum Precision {
    /// Never ahead, and up to a second behind. It takes one request.
    Second,
    /// Never behind, and ahead by a step and two round trips. It waits for the next second to begin.
    Step,
}

type Reading = (SystemTime, Moment);

struct Readings {
    last: Mutex<Option<Reading>>,
    next: SharedCall<Reading>,
}

pub(crate) struct Clock {
    cluster: Arc<Cluster>,
    /// For each precision.
    readings: [Readings; 2],
}

impl Clock {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let none = || Readings { last: Mutex::default(), next: SharedCall::on_this_runtime() };
        Self { cluster, readings: [none(), none()] }
    }

    pub(crate) fn close(&self) {
        self.readings.iter().for_each(|readings| readings.next.close());
    }

    pub(crate) async fn now(self: &Arc<Self>, precision: Precision) -> Result<SystemTime> {
        let this = Arc::clone(self);
        let limit = self.cluster.config.settings.io_timeout() + SECOND;
        let recent_or_new = within(limit, async move {
            let last = &this.readings[precision as usize].last;
            if let Some(recent) = last.lock().filter(|(_, at)| at.elapsed() < KEPT_FOR) {
                return Ok(recent);
            }
            this.read(precision).await.inspect(|new| *last.lock() = Some(*new))
        });
        let reading = self.readings[precision as usize].next.fresh_to_end(recent_or_new);
        within(limit, reading).await.map(|(time, at)| time + at.elapsed())
    }

    async fn read(&self, precision: Precision) -> Result<Reading> {
        // This leaves the client with a member that answers.
        self.cluster.probe().await?;
        let mut endpoint = self.cluster.member().await?.endpoint.clone();
        endpoint.port = self.cluster.config.http_port.unwrap_or(endpoint.port);
        self.read_at(&endpoint, precision).await.map_err(|cause| {
            let message = format!(
                "cannot read the time from {endpoint} over HTTP; if etcd has \
                 `--listen-client-http-urls`, give that port as `http_port`"
            );
            Error::new(ErrorKind::Unavailable, message).with_source(cause)
        })
    }

    async fn read_at(
        &self,
        endpoint: &Endpoint,
        precision: Precision,
    ) -> Result<Reading, Box<dyn std::error::Error + Send + Sync>> {
        let socket = self.cluster.dialer.dial(endpoint, b"http/1.1").await?;
        let (mut sender, connection) = http1::handshake(socket).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let mut previous: Option<Reading> = None;
        loop {
            let request = Request::head("/version").header(HOST, endpoint.to_string());
            sender.ready().await?;
            let sent = Moment::now();
            let response = sender.send_request(request.body(String::new())?).await?;
            let date = response.headers().get(DATE).ok_or("the response has no `Date`")?;
            let date = httpdate::parse_http_date(date.to_str()?)?;
            match (precision, previous.replace((date, sent))) {
                (Precision::Second, _) => return Ok((date, Moment::now())),
                // Not `date`, which is later by however long this process has stalled.
                (_, Some((earlier, asked))) if earlier != date => {
                    return Ok((earlier + SECOND, asked));
                }
                _ => sleep(STEP).await,
            }
        }
    }
}
