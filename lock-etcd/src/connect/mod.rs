//! Choosing a member of the cluster, and carrying calls to it.
//!
//! A client has one connection. When that fails or goes silent, it asks all hosts at once, and keeps
//! the first that shows a quorum. tonic's own balancer would go on using a member that is cut off.

mod dial;
mod member;

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lock_core::ErrorKind::{Closed, Unavailable, Unsupported};
use lock_core::backend::{SharedCall, within};
use lock_core::config::{Authenticator, Secret};
use lock_core::tls::TlsSource;
use lock_core::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::dial::Dialer;
pub(crate) use self::member::Member;
use crate::config::{Config, Endpoint};
use crate::error::{Refusal, leader_changed};
use crate::format::Layout;
use crate::proto::{Call, KeyValue, Op, Range, RangeResponse, Txn};

/// Half of what etcd takes in one transaction by default.
pub(crate) const BATCH: usize = 64;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// How long a call may still be answered after a change of leader, before it counts as lost in it.
const LOST_AFTER: Duration = Duration::from_millis(200);

/// For a task of the client that has ended without an answer.
pub(crate) fn shut_down(_: impl std::error::Error) -> Error {
    Error::new(Closed, "the runtime of this client has shut down; connect again")
}

pub(crate) struct Cluster {
    pub(crate) config: Config,
    pub(crate) layout: Layout,
    pub(crate) dialer: Dialer,
    pub(crate) runtime: Handle,
    this: Weak<Self>,
    /// That of the first member that was chosen.
    id: OnceLock<u64>,
    authenticator: Authenticator,
    present: watch::Sender<Option<Arc<Member>>>,
    choosing: SharedCall<()>,
    /// The term of the latest leader that a member has told of.
    term: watch::Sender<u64>,
}

impl Cluster {
    pub(crate) async fn connect(config: Config) -> Result<Arc<Self>> {
        let tls = match config.tls.clone() {
            Some(options) => Some(TlsSource::new(options).await?),
            None => None,
        };
        let cluster = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            id: OnceLock::new(),
            layout: Layout::new(&config.prefix, config.settings.namespace()),
            dialer: Dialer(tls),
            runtime: Handle::current(),
            authenticator: Authenticator::new(
                config.password.clone(),
                config.settings.io_timeout(),
            ),
            present: watch::Sender::new(None),
            choosing: SharedCall::on_this_runtime(),
            term: watch::Sender::new(0),
            config,
        });
        cluster.member().await?;
        Ok(cluster)
    }

    pub(crate) fn close(&self) {
        self.choosing.close();
        self.present.send_replace(None);
    }

    /// Makes one call. After `Unavailable` it may have been carried out, or may still be.
    pub(crate) async fn call<C: Call>(&self, request: C) -> Result<C::Response> {
        within(self.config.settings.io_timeout(), async {
            let member = self.member().await?;
            let error = tokio::select! {
                biased;
                answer = member.call(request) => match answer {
                    Ok(response) => {
                        self.note_term(C::header(&response).raft_term);
                        return Ok(response);
                    }
                    Err(error) => error,
                },
                error = Box::pin(self.give_up_on(&member)) => return Err(error),
            };
            let error = match Refusal::of(&error) {
                // Tokens expire. If the next login is refused too, that is reported.
                Some(Refusal::Login) => Error::new(Unavailable, "the login has ended"),
                None if error.kind() == Unavailable => error,
                _ => return Err(error),
            };
            self.present.send_if_modified(|present| {
                present.take_if(|present| Arc::ptr_eq(present, &member)).is_some()
            });
            Err(error)
        })
        .await
    }

    /// A read of no consequence, which a quorum confirms.
    pub(crate) async fn probe(&self) -> Result<RangeResponse> {
        self.call(Range::key(self.layout.counter())).await
    }

    /// Reads `ranges` in few calls.
    pub(crate) async fn read_all(&self, ranges: Vec<Range>) -> Result<Vec<Vec<KeyValue>>> {
        let read = |batch: &[Range]| {
            self.call(Txn::when([], batch.iter().cloned().map(Op::get).collect::<Vec<_>>()))
        };
        let batches = futures_util::future::try_join_all(ranges.chunks(BATCH).map(read)).await?;
        Ok(batches.into_iter().flat_map(|batch| batch.reads()).collect())
    }

    /// The member that calls go to, which is chosen now if there is none.
    pub(crate) async fn member(&self) -> Result<Arc<Member>> {
        loop {
            if let Some(member) = &*self.present.borrow() {
                return Ok(Arc::clone(member));
            }
            Box::pin(self.replace(None)).await?;
        }
    }

    /// Ends when calls no longer go to `member`.
    pub(crate) async fn left(&self, member: &Arc<Member>) {
        let is_it = |present: &Arc<Member>| Arc::ptr_eq(present, member);
        drop(self.present.subscribe().wait_for(|it| !it.as_ref().is_some_and(is_it)).await);
    }

    fn note_term(&self, told: u64) {
        self.term.send_if_modified(|term| mem::replace(term, told.max(*term)) < told);
    }

    /// Ends when a call to `member` is better made again. etcd takes seconds to report a write that was
    /// lost in a change of leader.
    async fn give_up_on(&self, member: &Arc<Member>) -> Error {
        let mut term = self.term.subscribe();
        tokio::select! {
            () = term.changed().then(|_| sleep(LOST_AFTER)) => leader_changed(),
            () = self.replace_if_silent(member) => {
                Error::new(Unavailable, format!("{} stopped answering", member.endpoint))
            }
        }
    }

    /// Ends if `member` answers nothing for a while, and a new connection does. That is soon enough
    /// for a renewal to be repeated in time, and never happens if the whole cluster is just slow.
    async fn replace_if_silent(&self, member: &Arc<Member>) {
        let settings = &self.config.settings;
        loop {
            let answers = member.answers.load(Relaxed);
            let is_silent = || member.answers.load(Relaxed) == answers;
            sleep(settings.io_timeout().min(settings.lease()) / 4).await;
            // During an election, every host refuses.
            while is_silent() && self.replace(Some(member)).await.is_err() {
                sleep(ASK_AGAIN_AFTER).await;
            }
            if is_silent() {
                return;
            }
        }
    }

    /// Chooses a member, unless calls already go to another than the `silent` one.
    async fn replace(&self, silent: Option<&Arc<Member>>) -> Result<()> {
        let (this, silent) = (self.this.upgrade().expect("it is borrowed"), silent.cloned());
        let choose = async move {
            let is_silent = |member| silent.as_ref().is_some_and(|it| Arc::ptr_eq(it, &member));
            let present = this.present.borrow().clone();
            if present.is_none_or(is_silent) {
                let member = this.authenticator.log_in(|password| this.choose(password)).await?;
                // It may fall, as it does when a snapshot is restored.
                this.term.send_if_modified(|term| mem::replace(term, member.term) != member.term);
                this.present.send_replace(Some(member));
            }
            Ok(())
        };
        self.choosing.fresh_to_end(within(self.config.settings.io_timeout(), choose)).await
    }

    /// Fails once every host has. Until then it asks the failed ones again, since they refuse during an
    /// election, and the silent one may be the leader that they are replacing.
    async fn choose(&self, password: Option<Secret>) -> Result<Arc<Member>> {
        let (hosts, password) = (&self.config.endpoints, &password);
        let ask = |host: usize, is_again| async move {
            if is_again {
                sleep(ASK_AGAIN_AFTER).await;
            }
            (host, self.open(&hosts[host], password.clone()).await)
        };
        let mut attempts: FuturesUnordered<_> = (0..hosts.len()).map(|it| ask(it, false)).collect();
        let mut errors = BTreeMap::new();
        let first = loop {
            let (host, answer) = attempts.next().await.expect("a host has not answered");
            let error = match answer.map(|member| self.check_id(&member).map(|()| member)) {
                Ok(Ok(member)) => break member,
                Ok(Err(foreign)) => {
                    tracing::warn!(target: "polylock", backend = "etcd", "{foreign}");
                    foreign
                }
                Err(error) if error.kind() == Unavailable => {
                    attempts.push(ask(host, true));
                    error
                }
                Err(error) => return Err(error),
            };
            errors.insert(host, error.to_string());
            if errors.len() == hosts.len() {
                return Err(Error::new(
                    Unavailable,
                    Vec::from_iter(errors.into_values()).join("; "),
                ));
            }
        };
        // Only the first time, since holders have no time for a silent host.
        if self.id.set(first.cluster_id).is_ok() {
            let grace = (self.config.settings.io_timeout() / 10).min(Duration::from_secs(2));
            while let Ok(Some((_, other))) = timeout(grace, attempts.next()).await {
                other.iter().try_for_each(|other| self.check_id(other))?;
            }
        }
        Ok(Arc::new(first))
    }

    /// A single host may come back with a new id, as it does when a snapshot is restored.
    fn check_id(&self, member: &Member) -> Result<()> {
        if self.config.endpoints.len() == 1
            || self.id.get().is_none_or(|&id| id == member.cluster_id)
        {
            return Ok(());
        }
        let message = format!(
            "{} and the host that answered first are in different clusters, each of which would \
             grant every lock; name the members of one",
            member.endpoint
        );
        Err(Error::new(Unsupported, message))
    }

    /// A connection of its own to one host.
    pub(crate) async fn visit(&self, endpoint: &Endpoint) -> Result<Member> {
        self.authenticator.log_in(|password| self.open(endpoint, password)).await
    }

    async fn open(&self, endpoint: &Endpoint, password: Option<Secret>) -> Result<Member> {
        let (login, probe) = (self.config.user.clone().zip(password), self.layout.counter());
        let opened = Member::open(&self.dialer, endpoint.clone(), login, Range::key(probe)).await;
        opened.map_err(|error| Error::new(error.kind(), endpoint.to_string()).with_source(error))
    }
}
