//! Sending a call to the primary for its key, and following that when it changes.
//!
//! A call is sent again only after a refusal, which shows that it was not applied.

use std::sync::{Arc, Weak};
use std::time::Duration;

use lock_core::Result;
use lock_core::backend::SharedCall;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::sentinel::Sentinels;
use crate::background::Background;
use crate::connect::dial::{Dialer, Endpoint, Login};
use crate::connect::node::{Node, Purpose};
use crate::connect::role::Role;
use crate::connect::target::Target;
use crate::error::{CallError, Reply, unavailable};

/// How often the sentinels are asked, and a cluster's nodes are checked for silence.
const REFRESH_PERIOD: Duration = Duration::from_millis(250);
/// The least time between refreshes that failed calls ask for.
const REFRESH_PAUSE: Duration = Duration::from_millis(50);
const MAX_REFUSALS: u32 = 10;
const REFUSAL_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Router {
    pub(crate) dialer: Arc<Dialer>,
    layout: Layout,
    refresh: SharedCall<()>,
    /// Notified when a call fails, which asks for an early refresh.
    call_failed: Arc<Notify>,
    /// Marked when a primary is deposed.
    changes: watch::Sender<()>,
    tasks: Arc<Background>,
}

#[derive(Clone)]
enum Layout {
    Fixed(Arc<Node>),
    Sentinels(Arc<Sentinels>),
    Cluster(Arc<Cluster>),
}

impl Router {
    fn new(dialer: Arc<Dialer>, layout: Layout, changes: watch::Sender<()>) -> Arc<Self> {
        let tasks = Arc::new(Background::new(&dialer.runtime));
        let (refresh, call_failed) = (SharedCall::on_this_runtime(), Arc::default());
        Arc::new(Self { dialer, layout, refresh, call_failed, changes, tasks })
    }

    pub(crate) fn fixed(dialer: Arc<Dialer>, endpoint: Endpoint, role: Role) -> Arc<Self> {
        let layout = Layout::Fixed(Node::new(&dialer, endpoint, role));
        Self::new(dialer, layout, watch::Sender::new(()))
    }

    pub(crate) async fn by_sentinels(
        dialer: Dialer,
        endpoints: Vec<Endpoint>,
        name: String,
        login: Login,
    ) -> Result<Arc<Self>> {
        let (dialer, changes) = (Arc::new(dialer), watch::Sender::new(()));
        let sentinels = Sentinels::new(&dialer, endpoints, name, login, changes.clone());
        Self::new(dialer, Layout::Sentinels(Arc::new(sentinels)), changes).start().await
    }

    pub(crate) async fn of_cluster(dialer: Dialer, seeds: Vec<Endpoint>) -> Result<Arc<Self>> {
        let (dialer, changes) = (Arc::new(dialer), watch::Sender::new(()));
        let cluster = Cluster::new(&dialer, seeds, changes.clone());
        Self::new(dialer, Layout::Cluster(Arc::new(cluster)), changes).start().await
    }

    async fn start(self: Arc<Self>) -> Result<Arc<Self>> {
        self.refresh().await?;
        self.tasks.spawn(keep_refreshing(Arc::downgrade(&self), Arc::clone(&self.call_failed)));
        Ok(self)
    }

    /// Asks the sentinels or the cluster anew which servers are primaries.
    async fn refresh(&self) -> Result<()> {
        let (layout, tasks) = (self.layout.clone(), Arc::clone(&self.tasks));
        let refresh = async move {
            match layout {
                Layout::Fixed(_) => Ok(()),
                Layout::Sentinels(sentinels) => sentinels.refresh(&tasks).await,
                Layout::Cluster(cluster) => cluster.refresh(&tasks).await,
            }
        };
        self.refresh.fresh(refresh).await
    }

    /// Asks the sentinels, briefly, since a primary that they have deposed goes on taking writes.
    pub(crate) async fn check_primary(&self) {
        if let Layout::Sentinels(_) = self.layout {
            let _ = timeout(self.dialer.lease / 12, self.refresh()).await;
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.layout, Layout::Cluster(_))
    }

    pub(crate) fn fails_over(&self) -> bool {
        !matches!(self.layout, Layout::Fixed(_))
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The primary for the keys `polylock:{TAG}…`.
    pub(crate) fn primary(&self, tag: &str) -> Result<Arc<Node>> {
        let known = match &self.layout {
            Layout::Fixed(node) => Some(Arc::clone(node)),
            Layout::Sentinels(sentinels) => sentinels.primary(),
            Layout::Cluster(cluster) => cluster.primary(tag),
        };
        known.ok_or_else(|| {
            self.call_failed.notify_one();
            unavailable("no server is known to serve this name; check the deployment")
        })
    }

    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Node>>> {
        match &self.layout {
            Layout::Cluster(cluster) => self.refresh().await.map(|()| cluster.primaries()),
            _ => Ok(vec![self.primary("")?]),
        }
    }

    /// The hosts in the URL. Under Redlock, each has a router of its own.
    pub(crate) fn hosts(&self) -> Vec<Endpoint> {
        match &self.layout {
            Layout::Fixed(node) => vec![node.endpoint.clone()],
            Layout::Sentinels(sentinels) => sentinels.endpoints(),
            Layout::Cluster(cluster) => cluster.seeds(),
        }
    }

    /// Where a client that knew only `host` would send `tag`.
    pub(crate) async fn primary_named_by(&self, host: &Endpoint, tag: &str) -> Result<Endpoint> {
        match &self.layout {
            Layout::Fixed(_) => Ok(host.clone()),
            Layout::Sentinels(sentinels) => sentinels.primary_named_by(host).await,
            Layout::Cluster(cluster) => cluster.primary_named_by(host, tag).await,
        }
    }

    /// Runs `call` on the primary for `tag`.
    pub(crate) async fn run<T, F: Future<Output = Reply<T>>>(
        &self,
        tag: &str,
        purpose: Purpose,
        call: impl Fn(Target) -> F,
    ) -> Reply<T> {
        let (mut node, mut is_importing) = (self.primary(tag)?, false);
        let mut refusals = 0;
        loop {
            let failure = match node.connection(purpose).await {
                Ok(connection) => match call(Target { connection, is_importing }).await {
                    Ok(answer) => return Ok(answer),
                    Err(failure) => failure,
                },
                Err(error) => CallError::Failed(error),
            };
            if failure.code() != "ASK" {
                self.call_failed.notify_one();
            }
            refusals += 1;
            if refusals > MAX_REFUSALS {
                return Err(failure);
            }
            if is_importing && failure.code() == "ASK" {
                // It now passes the slot on, and has looked for only the one key that was declared.
                is_importing = false;
                continue;
            }
            if let Layout::Cluster(cluster) = &self.layout
                && let Some(next) = cluster.redirect(&node.endpoint, &failure)
            {
                (node, is_importing) = (next, failure.code() == "ASK");
                continue;
            }
            if failure.is_read_only() && refusals == 1 {
                node.reconnect();
                let _ = Box::pin(self.refresh()).await;
            } else if failure.code() == "TRYAGAIN" {
                Box::pin(sleep(REFUSAL_PAUSE)).await;
            } else {
                return Err(failure);
            }
            (node, is_importing) = (self.primary(tag)?, false);
        }
    }

    pub(crate) fn close(&self) {
        self.tasks.stop();
        match &self.layout {
            Layout::Fixed(node) => node.close(),
            Layout::Sentinels(sentinels) => sentinels.close(),
            Layout::Cluster(cluster) => cluster.close(),
        }
    }
}

async fn keep_refreshing(router: Weak<Router>, call_failed: Arc<Notify>) {
    loop {
        sleep(REFRESH_PAUSE).await;
        let no_call_failed =
            timeout(REFRESH_PERIOD - REFRESH_PAUSE, call_failed.notified()).await.is_err();
        let Some(router) = router.upgrade() else { return };
        // A cluster's nodes say so themselves when they are deposed, unless they say nothing.
        if no_call_failed
            && matches!(&router.layout, Layout::Cluster(cluster) if !cluster.has_silent_primary())
        {
            continue;
        }
        if let Ok(Err(error)) = timeout(REFRESH_PERIOD, router.refresh()).await {
            tracing::debug!(%error, "cannot learn which Redis server is the primary");
        }
    }
}
