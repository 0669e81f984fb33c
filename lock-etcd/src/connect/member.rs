//! One gRPC connection to one member of the cluster.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hyper::Uri;
use hyper::client::conn::http2;
use hyper::http::uri::PathAndQuery;
use hyper_util::rt::TokioExecutor;
use lock_core::config::{Secret, invalid};
use lock_core::{Error, ErrorKind, Result};
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use super::dial::Dialer;
use crate::config::Endpoint;
use crate::error::{Refusal, broken, from_status};
use crate::proto::{Authenticate, Call, Range};

pub(crate) struct Member {
    pub(crate) endpoint: Endpoint,
    pub(super) cluster_id: u64,
    /// The leader's term when it was opened.
    pub(super) term: u64,
    /// How many calls it has answered.
    pub(super) answers: AtomicU64,
    origin: Uri,
    metadata: MetadataMap,
    sender: http2::SendRequest<Body>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Member {
    /// Connects, logs in, and reads `probe`, which only a member with a quorum can do.
    pub(super) async fn open(
        dialer: &Dialer,
        endpoint: Endpoint,
        login: Option<(String, Secret)>,
        probe: Range,
    ) -> Result<Self> {
        let origin = format!("{}://{endpoint}", dialer.scheme()).parse();
        let origin = origin.map_err(|_| invalid("a host's name is malformed"))?;
        let socket = dialer.dial(&endpoint, b"h2").await?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            // An event for a watch that was just cancelled counts as such an error.
            .max_local_error_reset_streams(None)
            .handshake(socket)
            .await
            .map_err(|cause| broken(&cause))?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let (mut metadata, answers, term): (MetadataMap, _, _) = Default::default();
        // A member that has no leader then says so, and does not wait for one.
        metadata.insert("hasleader", MetadataValue::from_static("true"));
        let mut member =
            Self { endpoint, cluster_id: 0, answers, term, origin, metadata, sender, _connection };
        if let Some((name, password)) = login {
            member.log_in(name, &password).await?;
        }
        let header = member.call(probe).await?.header;
        (member.cluster_id, member.term) = (header.cluster_id, header.raft_term);
        Ok(member)
    }

    async fn log_in(&mut self, name: String, password: &Secret) -> Result<()> {
        let token = match self.call(Authenticate { name, password: password.expose().into() }).await
        {
            // As with etcdctl, so that clients can get their passwords before logins are enabled.
            Err(error) if Refusal::of(&error) == Some(Refusal::LoginsAreOff) => return Ok(()),
            answer => MetadataValue::try_from(answer?.token),
        };
        let mut token =
            token.map_err(|_| Error::new(ErrorKind::Other, "etcd's token is malformed"))?;
        token.set_sensitive(true);
        self.metadata.insert("token", token);
        Ok(())
    }

    /// Sends one request, and returns all its responses.
    pub(crate) async fn stream<C: Call>(&self, message: C) -> Result<Streaming<C::Response>> {
        let service = tower::service_fn(|request| self.sender.clone().send_request(request));
        let grpc = Grpc::with_origin(service, self.origin.clone());
        let request = Request::from_parts(self.metadata.clone(), Default::default(), message);
        let (path, codec) = (PathAndQuery::from_static(C::PATH), ProstCodec::default());
        // A list of locks is as long as it is.
        let mut grpc = grpc.max_decoding_message_size(usize::MAX);
        Ok(grpc.server_streaming(request, path, codec).await.map_err(from_status)?.into_inner())
    }

    pub(crate) async fn call<C: Call>(&self, message: C) -> Result<C::Response> {
        let mut responses = self.stream(message).await?;
        let response = responses.message().await.map_err(from_status)?;
        responses.trailers().await.map_err(from_status)?;
        let response =
            response.ok_or_else(|| Error::new(ErrorKind::Unavailable, "etcd sent no response"))?;
        self.answers.fetch_add(1, Relaxed);
        Ok(response)
    }
}
