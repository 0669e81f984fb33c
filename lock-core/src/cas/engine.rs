//! The backend that a [`DocumentStore`] becomes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::claims::Claims;
use super::locks::Documents;
use super::requests::Requests;
use super::store::DocumentStore;
use super::waiting::Waiter;
use crate::backend::{Grant, Inspector, RecordStore, Request, TokenStore};
use crate::config::Settings;
use crate::key::Key;
use crate::lease::LeaseEngine;
use crate::time::{Deadline, Moment};
use crate::{Capability, DistributedLock, Mode, Result};

/// A backend made from a [`DocumentStore`].
pub struct CasEngine<S: DocumentStore> {
    documents: Arc<Documents<S>>,
    leases: LeaseEngine,
}

impl<S: DocumentStore> CasEngine<S> {
    /// All but [`Fair`](Capability::Fair), since a place in a queue would cost each waiter a write
    /// for every renewal.
    pub const CAPABILITIES: &'static [Capability] = &[
        Capability::CrossHost,
        Capability::Shared,
        Capability::Inspect,
        Capability::Fencing,
        Capability::Records,
        Capability::BoundedTakeover,
        Capability::Evict,
    ];

    /// An engine whose requests and renewals run on the present tokio runtime.
    ///
    /// The lease should be [a whole number](Settings::with_lease_rounded_up) of the store's clock steps.
    /// Only then may the clocks of its servers differ by a whole step.
    pub fn new(store: S, settings: &Settings) -> Self {
        let documents = Arc::new(Documents::new(Requests::new(store, settings)));
        Self { leases: LeaseEngine::new(Claims::new(Arc::clone(&documents)), settings), documents }
    }
}

#[async_trait]
impl<S: DocumentStore> DistributedLock for CasEngine<S> {
    fn name(&self) -> &'static str {
        self.leases.name()
    }

    fn supports(&self, capability: Capability) -> bool {
        Self::CAPABILITIES.contains(&capability)
    }

    async fn acquire(&self, key: &Key, request: &Request) -> Result<Option<Box<dyn Grant>>> {
        let deadline = Deadline { waits_for_holders: false, ..request.deadline };
        let one_attempt = Request { deadline, ..request.clone() };
        let mut waiter = Waiter::new(&self.documents, key, request.mode(), self.poll_period());
        loop {
            let began = Moment::now();
            let grant = self.leases.acquire(key, &one_attempt).await?;
            if grant.is_some() || request.is_over() {
                return Ok(grant);
            }
            request.report_waiting();
            tokio::select! {
                biased;
                () = request.over() => return Ok(None),
                () = waiter.wait(began.elapsed()) => {}
            }
        }
    }

    fn poll_period(&self) -> Duration {
        let requests = &self.documents.requests;
        requests.store.poll_period().min(requests.settings.lease() / 4)
    }

    async fn raw_name(&self, key: &str, mode: Mode) -> Result<String> {
        self.documents.requests.store.raw_name(key, mode)
    }

    fn tokens(&self) -> Option<&dyn TokenStore> {
        Some(&*self.documents)
    }

    fn records(&self) -> Option<&dyn RecordStore> {
        Some(&*self.documents)
    }

    fn inspector(&self) -> Option<&dyn Inspector> {
        Some(&*self.documents)
    }

    async fn close(&self) {
        self.leases.close().await;
    }
}

impl<S: DocumentStore> fmt::Debug for CasEngine<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CasEngine").field(&self.name()).finish()
    }
}
