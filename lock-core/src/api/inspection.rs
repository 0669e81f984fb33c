//! A client's calls on its backend's [`Inspector`]. Their errors are not described yet.

use std::sync::{Arc, Weak};

use super::client::Client;
use crate::backend::{Inspector, SharedCall};
use crate::key::Key;
use crate::retry::retry;
use crate::{Capability, Finding, Result, Status};

impl Client {
    pub(super) async fn status(&self, key: &Key) -> Result<Status> {
        self.inspector(Capability::Inspect).await?;
        let (context, own_key) = (Arc::clone(&self.context), key.clone());
        let look = async move {
            let inspector =
                context.backend.inspector().ok_or_else(|| Capability::Inspect.missing())?;
            retry(context.settings.io_timeout(), || inspector.status(&own_key)).await
        };
        // A local client has no runtime of its own on which one task could serve all its callers.
        let status = match self.context.is_remote {
            true => self.look_at(key).fresh(look).await,
            false => look.await,
        };
        Ok(status?.named(key))
    }

    /// Callers who ask about one lock share a request, since every observer of a leader does.
    fn look_at(&self, key: &Key) -> Arc<SharedCall<Status>> {
        let mut looks = self.looks.lock();
        // Only when the map would grow, so that each call pays a constant share.
        if looks.len() == looks.capacity() {
            looks.retain(|_, look| look.strong_count() > 0);
        }
        let new = || Arc::new(SharedCall::on(self.context.tasks.clone()));
        let look = looks.get(key).and_then(Weak::upgrade).unwrap_or_else(new);
        looks.insert(key.clone(), Arc::downgrade(&look));
        look
    }

    pub(super) async fn list(&self) -> Result<Vec<Status>> {
        let inspector = self.inspector(Capability::Inspect).await?;
        let mut list = retry(self.context.settings.io_timeout(), || inspector.list()).await?;
        list.sort_by(|a, b| (&a.name, a.kind, &a.id).cmp(&(&b.name, b.kind, &b.id)));
        Ok(list)
    }

    pub(super) async fn evict(&self, key: &Key) -> Result<bool> {
        let inspector = self.inspector(Capability::Evict).await?;
        // Only the look is repeated, since a second eviction could hit the next holder.
        let status = retry(self.context.settings.io_timeout(), || inspector.status(key)).await?;
        if status.is_held() { inspector.evict(key).await } else { Ok(false) }
    }

    pub(super) async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.connected().await?;
        let Some(inspector) = self.context.backend.inspector() else { return Ok(Vec::new()) };
        retry(self.context.settings.io_timeout(), || inspector.diagnose()).await
    }

    async fn inspector(&self, capability: Capability) -> Result<&dyn Inspector> {
        self.connected().await?;
        self.context.require(capability)?;
        self.context.backend.inspector().ok_or_else(|| capability.missing())
    }
}
