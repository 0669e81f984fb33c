//! The `Idempotency-Key` layer, called as a service with no socket, so that only its own cost shows.

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use measure::once::Once;
use polylock::Locks;
use polylock::http::IdempotencyLayer;
use tokio::sync::{mpsc, oneshot};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};

pub struct Layered(
    BoxCloneSyncService<Request<Full<Bytes>>, Response<polylock::http::Body>, Error>,
);

/// The layer runs the handler in another task, so the handler asks the caller to do the work.
type AskForWork = mpsc::Sender<oneshot::Sender<u64>>;

impl Layered {
    pub fn new(locks: Locks) -> Self {
        let layer = IdempotencyLayer::new(locks, |_| Some("user".to_owned()));
        Self(BoxCloneSyncService::new(ServiceBuilder::new().layer(layer).service_fn(handler)))
    }
}

async fn handler(mut request: Request<polylock::http::Body>) -> Result<Response<Full<Bytes>>> {
    let ask: AskForWork = request.extensions_mut().remove().context("the request has no work")?;
    let (sender, result) = oneshot::channel();
    ask.send(sender).await?;
    let body = Full::from(result.await?.to_string());
    Ok(Response::builder().header("content-type", "application/json").body(body)?)
}

impl Once for Layered {
    async fn run(&self, name: &str, work: impl Future<Output = u64> + Send) -> Result<u64> {
        let (ask, mut asked): (AskForWork, _) = mpsc::channel(1);
        let request = Request::post("/orders").header("idempotency-key", name).extension(ask);
        let request = request.body(Full::from(r#"{"item":"lamp"}"#))?;
        let (response, ()) = tokio::join!(self.0.clone().oneshot(request), async {
            if let Some(sender) = asked.recv().await {
                let _ = sender.send(work.await);
            }
        });
        let response = response?;
        ensure!(response.status().is_success(), "the layer answered {}", response.status());
        let body = response.into_body().collect().await.map_err(|error| anyhow!(error))?;
        Ok(str::from_utf8(&body.to_bytes())?.parse()?)
    }
}
