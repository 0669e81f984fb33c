//! Requests to the API server, under a login that is renewed when it expires or is refused.

use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_core::backend::{SharedCall, within};
use lock_core::config::invalid;
use lock_core::tls::{TlsOptions, Verify};
use lock_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Method, Proxy, Response, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::time::timeout;

use crate::error::{refusal, unreachable};
use crate::kubeconfig::{Choices, Target, items, text};
use crate::lease::is_dns_label;
use crate::login::Login;

const MOST_IDLE_CONNECTIONS: usize = 32;
/// How long a request waits for a new login while the old one, which may still be good, is at hand.
const LOGIN_WAIT: Duration = Duration::from_millis(100);
/// How long the old login is used after an attempt to renew it has failed.
const LOGIN_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Api {
    pub(crate) target: Arc<Target>,
    pub(crate) server: Url,
    io_timeout: Duration,
    latest: Mutex<Option<Arc<Session>>>,
    logins: SharedCall<()>,
}

/// Connections under one login.
struct Session {
    client: Client,
    server: Url,
    began: Instant,
    lasts: Duration,
}

fn usable(latest: &Option<Arc<Session>>, refused: Option<&Arc<Session>>) -> Option<Arc<Session>> {
    let is_refused = |session| refused.is_some_and(|refused| Arc::ptr_eq(refused, session));
    latest.as_ref().filter(|it| it.began.elapsed() < it.lasts && !is_refused(it)).cloned()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended =
        |cause| Error::new(ErrorKind::Other, "cannot read the kubeconfig").with_source(cause);
    tokio::task::spawn_blocking(work).await.map_err(ended)?
}

impl Api {
    pub(crate) async fn new(choices: Choices, io_timeout: Duration) -> Result<Self> {
        let target = Arc::new(blocking(move || choices.find()).await?);
        let scheme = if target.server.contains("://") { "" } else { "https://" };
        let server = Url::parse(&format!("{scheme}{}", target.server)).ok();
        let server = server.filter(|url| matches!(url.scheme(), "http" | "https"));
        let server =
            server.ok_or_else(|| invalid("write the cluster's server as `https://host:port`"))?;
        if !is_dns_label(&target.namespace) {
            return Err(invalid(format!("{:?} is not the name of a namespace", target.namespace)));
        }
        Ok(Self {
            target,
            server,
            io_timeout,
            latest: Mutex::default(),
            logins: SharedCall::on_this_runtime(),
        })
    }

    /// Closes each present connection as soon as it is idle.
    pub(crate) fn disconnect(&self) {
        self.logins.close();
        self.latest.lock().take();
    }

    /// A session that is not the one that was `refused`.
    async fn session(self: &Arc<Self>, refused: Option<Arc<Session>>) -> Result<Arc<Session>> {
        let latest = self.latest.lock().clone();
        if let Some(session) = usable(&latest, refused.as_ref()) {
            return Ok(session);
        }
        let (this, may_use_old) = (Arc::clone(self), latest.is_some() && refused.is_none());
        let renewal = self.logins.fresh_to_end(async move { this.renew_session(refused).await });
        match may_use_old {
            true => timeout(LOGIN_WAIT, renewal).await.unwrap_or(Ok(()))?,
            false => renewal.await?,
        }
        let latest = self.latest.lock().clone();
        latest.ok_or_else(|| Error::new(ErrorKind::Closed, "the client was closed"))
    }

    async fn renew_session(&self, refused: Option<Arc<Session>>) -> Result<()> {
        let latest = self.latest.lock().clone();
        if usable(&latest, refused.as_ref()).is_some() {
            return Ok(());
        }
        let session = match (within(self.io_timeout, self.log_in()).await, latest) {
            (Err(_), Some(old)) if refused.is_none() => Session {
                client: old.client.clone(),
                server: old.server.clone(),
                began: Instant::now(),
                lasts: LOGIN_PAUSE,
            },
            (session, _) => session?,
        };
        *self.latest.lock() = Some(Arc::new(session));
        Ok(())
    }

    async fn log_in(&self) -> Result<Session> {
        let target = Arc::clone(&self.target);
        let login = blocking(move || Login::from_files(&target)).await?;
        let login = login.with_plugin(&self.target).await?;
        let (target, server, idle) =
            (Arc::clone(&self.target), self.server.clone(), self.io_timeout);
        blocking(move || Session::new(&target, server, &login, idle)).await
    }

    /// The answer, whatever its status. Only a request that was refused its login is sent again.
    pub(crate) async fn send(
        self: &Arc<Self>,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Response> {
        let send = |session: &Session| {
            let mut url = session.server.clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            for (name, value) in query {
                url.query_pairs_mut().append_pair(name, value);
            }
            let request = session.client.request(method.clone(), url);
            match body {
                Some(body) => {
                    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
                }
                None => request,
            }
            .send()
        };
        let session = self.session(None).await?;
        let response = send(&session).await.map_err(unreachable)?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        send(&*self.session(Some(session)).await?).await.map_err(unreachable)
    }

    /// The object in a successful answer, or `None` for a refusal that is `expected`.
    pub(crate) async fn answer(
        &self,
        response: Response,
        expected: &[StatusCode],
    ) -> Result<Option<Value>> {
        let status = response.status();
        if !status.is_success() && !expected.contains(&status) {
            return Err(refusal(response, &self.target.namespace).await);
        }
        let body = response.bytes().await.map_err(unreachable)?;
        match serde_json::from_slice::<Value>(&body) {
            Ok(object) if object["kind"].is_string() => Ok(status.is_success().then_some(object)),
            _ => Err(Error::new(
                ErrorKind::Unavailable,
                format!("this {status} is not an API server's; check the cluster's `server`"),
            )),
        }
    }
}

impl Session {
    /// It may read the system's certificates or look up a name, which blocks.
    fn new(target: &Target, mut server: Url, login: &Login, idle: Duration) -> Result<Self> {
        let cluster = &target.cluster.fields;
        let (mut tls, is_insecure) =
            (TlsOptions::default(), cluster["insecure-skip-tls-verify"] == true);
        if is_insecure && login.authorities.is_some() {
            return Err(invalid(
                "the cluster has both an authority and `insecure-skip-tls-verify`; keep one",
            ));
        }
        if is_insecure || server.scheme() == "http" {
            tls.verify = Verify::Nothing;
        }
        let tls = tls.config_with_pem(login.authorities.as_deref(), login.identity.as_deref())?;
        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("polylock/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // A connection that has died in silence then costs only the calls of one `io_timeout`.
            .pool_idle_timeout(idle)
            .pool_max_idle_per_host(MOST_IDLE_CONNECTIONS);
        // Like kubectl, it sends no token in the clear.
        if server.scheme() == "https" {
            builder = builder.default_headers(headers(&target.user.fields, login)?);
        }
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        if let Some(proxy) = text(&cluster["proxy-url"]) {
            builder =
                builder.proxy(Proxy::all(proxy).map_err(|_| invalid("`proxy-url` is no URL"))?);
        } else if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            builder = builder.no_proxy();
        }
        if let Some(name) = text(&cluster["tls-server-name"]).filter(|name| *name != host) {
            // The name takes the host's place in requests, and only a name can be pointed back at the host.
            if name.parse::<IpAddr>().is_ok() || text(&cluster["proxy-url"]).is_some() {
                return Err(invalid(
                    "`tls-server-name` cannot be an IP address, or go with `proxy-url`",
                ));
            }
            builder = builder.no_proxy();
            let addresses: Vec<_> = (host, 0).to_socket_addrs().map_err(unreachable)?.collect();
            server
                .set_host(Some(name))
                .map_err(|_| invalid("`tls-server-name` is no host name"))?;
            builder = builder.resolve_to_addrs(name, &addresses);
        }
        let client =
            builder.build().map_err(|cause| invalid("cannot set up HTTP").with_source(cause))?;
        Ok(Self { client, server, began: Instant::now(), lasts: login.lasts })
    }
}

/// The token, and whom the user acts as.
fn headers(user: &Value, login: &Login) -> Result<HeaderMap> {
    let bearer = login.token.as_ref().map(|token| format!("Bearer {}", token.trim()));
    let single = [
        ("authorization", bearer.as_deref()),
        ("impersonate-user", text(&user["as"])),
        ("impersonate-uid", text(&user["as-uid"])),
    ];
    let groups = items(&user["as-groups"]).iter().map(|group| ("impersonate-group", text(group)));
    let mut headers = HeaderMap::new();
    for (name, value) in single.into_iter().chain(groups).filter_map(|(name, it)| Some((name, it?)))
    {
        let mut value = HeaderValue::from_str(value)
            .map_err(|_| invalid(format!("the login's `{name}` has a control character")))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}
