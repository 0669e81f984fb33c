//! etcd's own `Lock` and `Unlock`, on a tonic channel.
//!
//! `etcd-client` makes the same two calls on the same kind of channel, but needs `protoc` to build.

use anyhow::Result;
use http::uri::PathAndQuery;
use measure::Client;
use prost::Message;
use tonic::Request;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

#[derive(Message)]
struct Grant {
    #[prost(int64, tag = 1)]
    ttl: i64,
}

#[derive(Message)]
struct Granted {
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Message)]
struct Lock {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Message)]
struct Locked {
    #[prost(bytes, tag = 2)]
    key: Vec<u8>,
}

#[derive(Message)]
struct Unlock {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
}

/// All its locks share one lease, which outlasts the run and is never renewed.
pub struct LockService {
    channel: Channel,
    lease: i64,
}

impl LockService {
    pub async fn connect(url: &str) -> Result<Self> {
        let channel = Channel::from_shared(url.replace("etcd://", "http://"))?.connect().await?;
        let Granted { lease } =
            call(&channel, "/etcdserverpb.Lease/LeaseGrant", Grant { ttl: 3600 }).await?;
        Ok(Self { channel, lease })
    }
}

impl Client for LockService {
    async fn hold(&self, name: &str, work: impl Future<Output = ()> + Send) -> Result<()> {
        let lock = Lock { name: name.to_owned(), lease: self.lease };
        let Locked { key } = call(&self.channel, "/v3lockpb.Lock/Lock", lock).await?;
        work.await;
        call(&self.channel, "/v3lockpb.Lock/Unlock", Unlock { key }).await
    }
}

async fn call<R: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<R> {
    let (mut grpc, path) = (Grpc::new(channel.clone()), PathAndQuery::from_static(path));
    grpc.ready().await?;
    Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}
