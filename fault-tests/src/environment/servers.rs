//! The servers of a configuration, and the faults that hit them.

use std::path::Path;

use futures_util::future::try_join_all;
use test_servers::{
    Etcd, EtcdCluster, Kind as Server, Kubernetes, Minio, Mysql, Node, PgBouncer, Postgres,
    PostgresPair, Redis, RedisCluster, RedisOptions, RedisSentinel, Redlock,
};

use super::node::interrupt;
use super::replicated::Replicated;
use super::{etcd, mysql};
use crate::clock::{now, sleep};
use crate::event::Span;
use crate::fault::{Damage, Kind};
use crate::schedule::Step;
use crate::{Configuration, Result};

const TERMINATE: &str = "SELECT count(pg_terminate_backend(pid, 0)) FROM pg_stat_activity \
                         WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

pub(crate) struct Servers {
    pub(crate) url: String,
    configuration: Configuration,
    topology: Topology,
}

enum Topology {
    None,
    Postgres(Postgres, Option<PgBouncer>),
    PostgresPair(Box<PostgresPair>),
    Kubernetes(Kubernetes),
    Minio(Minio),
    /// One Redis server, or Redlock's.
    Independent(Vec<Redis>),
    Replicated(Replicated),
    Mysql(Mysql),
    Etcd(Etcd),
    EtcdCluster(EtcdCluster),
}

impl Servers {
    pub(crate) async fn launch(configuration: Configuration, directory: &Path) -> Result<Self> {
        // The file is written before each reply, so it survives a kill with no need to sync it.
        let durable = || RedisOptions::new().persistent().config("appendfsync no");
        let (url, topology) = match configuration.needs() {
            [] => (format!("file://{}/locks", directory.display()), Topology::None),
            [Server::Postgres] => {
                let server = Postgres::launch().await?;
                (server.url(), Topology::Postgres(server, None))
            }
            [Server::PostgresStandby] => {
                let pair = PostgresPair::launch().await?;
                (pair.url(), Topology::PostgresPair(Box::new(pair)))
            }
            [Server::Kubernetes] => {
                let server = Kubernetes::launch().await?;
                (server.url(), Topology::Kubernetes(server))
            }
            [Server::Minio] => {
                let server = Minio::launch().await?;
                (server.url(), Topology::Minio(server))
            }
            [Server::PgBouncer] => {
                let server = Postgres::launch().await?;
                let pooler = PgBouncer::launch(&server, 100).await?;
                (pooler.url(), Topology::Postgres(server, Some(pooler)))
            }
            [Server::RedisSentinel] => {
                let servers = RedisSentinel::launch().await?;
                (servers.url(), Topology::Replicated(Replicated::Sentinel(servers)))
            }
            [Server::RedisCluster] => {
                let servers = RedisCluster::launch().await?;
                (servers.url(), Topology::Replicated(Replicated::Cluster(servers)))
            }
            [Server::Redlock] => {
                let quorum = Redlock::launch_with(durable()).await?;
                (quorum.url(), Topology::Independent(quorum.servers().to_vec()))
            }
            &[kind @ (Server::Mysql | Server::Mariadb)] => {
                let server = mysql::launch(kind).await?;
                (server.url(), Topology::Mysql(server))
            }
            [Server::Etcd] => {
                let server = Etcd::launch("").await?;
                (server.url(), Topology::Etcd(server))
            }
            [Server::EtcdCluster] => {
                let cluster = EtcdCluster::launch().await?;
                (cluster.url(), Topology::EtcdCluster(cluster))
            }
            _ => {
                let server = Redis::launch_with(durable()).await?;
                (server.url(), Topology::Independent(vec![server]))
            }
        };
        if let Topology::Postgres(..) | Topology::PostgresPair(_) | Topology::Mysql(_) = topology {
            create_tables(&url).await?;
        }
        Ok(Self { url, configuration, topology })
    }

    /// Inflicts a fault that has no victim, and undoes it.
    pub(crate) async fn inflict(&self, step: Step) -> Result<Option<Damage>> {
        let from = now();
        let span = || Span { from, to: now() };
        match &self.topology {
            Topology::None => Err("files have no server".into()),
            // These keep every lock through a crash.
            Topology::Kubernetes(server) => interrupt(server, step).await.map(|()| None),
            Topology::Minio(server) => interrupt(server, step).await.map(|()| None),
            Topology::Postgres(server, pooler) => {
                disturb_postgres(server, pooler.as_ref(), step).await
            }
            Topology::PostgresPair(pair) if step.kind == Kind::CrashPrimary => {
                // What it commits from now on never reaches the standby, and must not be acknowledged.
                pair.block_replication();
                sleep(step.length).await;
                let from = now();
                pair.fail_over().await?;
                Ok(Some(Damage::Holds(Span { from, to: now() })))
            }
            Topology::PostgresPair(pair) => disturb_postgres(pair.primary(), None, step).await,
            Topology::Independent(servers) => {
                // One of Redlock's servers, or at times a majority.
                let count = if step.choice % 4 == 3 { servers.len() / 2 + 1 } else { 1 };
                let chosen = servers.iter().cycle().skip(step.worker).take(count);
                try_join_all(chosen.map(|server| disturb(server, step))).await?;
                Ok((step.kind == Kind::WipeServer).then(|| Damage::Everything(span())))
            }
            Topology::Replicated(servers) => {
                servers.inflict(step).await?;
                Ok(self.configuration.may_split(step.kind).then(|| Damage::Split(span())))
            }
            Topology::Mysql(server) => {
                mysql::inflict(server, step).await?;
                Ok((step.kind != Kind::PauseServer).then(|| Damage::Holds(span())))
            }
            Topology::Etcd(server) => interrupt(server, step).await.map(|()| None),
            Topology::EtcdCluster(cluster) => {
                etcd::inflict(cluster, step).await?;
                // A leader that wakes may revoke the leases that its successor has renewed.
                Ok((step.kind == Kind::FreezePrimary).then(|| Damage::Holds(span())))
            }
        }
    }
}

/// The faults that any PostgreSQL server can suffer.
async fn disturb_postgres(
    server: &Postgres,
    pooler: Option<&PgBouncer>,
    step: Step,
) -> Result<Option<Damage>> {
    let from = now();
    let node = match (step.kind, pooler) {
        (Kind::CrashPooler, Some(pooler)) => Node::clone(pooler),
        (Kind::PauseServer, Some(pooler)) if step.choice.is_multiple_of(2) => Node::clone(pooler),
        _ => Node::clone(server),
    };
    if step.kind == Kind::KillConnections {
        let share = if step.choice.is_multiple_of(2) { "" } else { " AND pid % 2 = 0" };
        server.sql(&format!("{TERMINATE}{share}")).await?;
    } else {
        interrupt(&node, step).await?;
    }
    Ok((step.kind != Kind::PauseServer).then(|| Damage::Holds(Span { from, to: now() })))
}

/// The faults that any Redis server can suffer.
pub(super) async fn disturb(server: &Redis, step: Step) -> Result {
    match step.kind {
        Kind::KillConnections => {
            server.command(&["CLIENT", "KILL", "USER", "default"]).await?;
        }
        Kind::FlushScripts => drop(server.command(&["SCRIPT", "FLUSH"]).await?),
        Kind::WipeServer => drop(server.command(&["FLUSHALL"]).await?),
        _ => {
            interrupt(server, step).await?;
            // Keeps the file short, and so the next start quick.
            if step.kind != Kind::PauseServer {
                server.command(&["BGREWRITEAOF"]).await?;
            }
        }
    }
    Ok(())
}

/// Clients that find no tables take turns to look for them. While another run launches its servers,
/// that can take longer than the clients' short `io_timeout`.
async fn create_tables(url: &str) -> Result {
    let locks = polylock::connect(url).await?;
    locks.record::<u64>("none").get().await?;
    locks.close().await;
    Ok(())
}
