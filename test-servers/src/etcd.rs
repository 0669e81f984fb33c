//! etcd: one server, or a cluster of three whose members can be cut off from each other.

use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::try_join_all;

use crate::launch::{Spec, quote};
use crate::node::{Readiness, deref_to_node};
use crate::port::Port;
use crate::wait::{require, until};
use crate::{Error, Kind, Node, Proxy, Result, certificates};

/// Hashing passwords at the usual cost would be most of a test's work.
const SETTINGS: &str = "--data-dir=data --bcrypt-cost=4 --logger=zap";
const TLS: &str =
    "--cert-file=server.pem --key-file=server.key --trusted-ca-file=ca.pem --client-cert-auth";

/// One etcd server. It has no logins until [`enable_logins`](Self::enable_logins).
#[derive(Clone, Debug)]
pub struct Etcd {
    node: Node,
    has_tls: bool,
    /// A port without TLS, for the programs that run beside the server.
    local_port: u16,
}

deref_to_node!(Etcd);

impl Etcd {
    /// The password of the user `root`, who has every right.
    pub const PASSWORD: &str = "etcdTestSecret7";

    /// Launches a new, empty server, with these further `flags`.
    pub async fn launch(flags: &str) -> Result<Self> {
        Self::launch_as(Kind::Etcd, Port::reserve()?, false, flags).await
    }

    /// Launches a server that has only TLS, and demands a [client certificate](certificates).
    pub async fn launch_with_tls() -> Result<Self> {
        Self::launch_as(Kind::Etcd, Port::reserve()?, true, TLS).await
    }

    async fn launch_as(kind: Kind, peers: Port, has_tls: bool, flags: &str) -> Result<Self> {
        let (port, local) = (Port::reserve()?, Port::reserve()?);
        let (number, local_port, peer_port) = (port.number(), local.number(), peers.number());
        let scheme = if has_tls { "https" } else { "http" };
        // Of two flags with one name, the later counts.
        let command = format!(
            r#"exec "$SERVER" {SETTINGS} --advertise-client-urls={scheme}://127.0.0.1:{number} \
                --listen-client-urls="{scheme}://$LISTEN:{number},http://127.0.0.1:{local_port}" \
                --listen-peer-urls=http://127.0.0.1:{peer_port} \
                --initial-advertise-peer-urls=http://127.0.0.1:{peer_port} \
                --initial-cluster=default=http://127.0.0.1:{peer_port} {flags}"#
        );
        let spec = Spec {
            files: certificates()?.server_files(false),
            other_ports: vec![local, peers],
            ..Spec::new(kind, port, command)
        };
        // A member of a cluster serves its peers at once, but clients only when it has a quorum.
        let asked = if kind == Kind::Etcd { local_port } else { peer_port };
        let is_ready = format!("curl -sf --noproxy '*' -m 5 http://127.0.0.1:{asked}/version");
        Ok(Self {
            node: Node::launch(spec, Readiness::Script(is_ready)).await?,
            has_tls,
            local_port,
        })
    }

    /// `etcd://127.0.0.1:PORT`, or `etcds://localhost:PORT`, with no query string.
    pub fn url(&self) -> String {
        let start = if self.has_tls { "etcds://localhost" } else { "etcd://127.0.0.1" };
        format!("{start}:{}", self.port())
    }

    /// [`url`](Self::url) with a login.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        self.url().replace("://", &format!("://{}", crate::url::credentials(user, password)))
    }

    /// Adds the user `root`, and refuses clients that do not log in.
    pub async fn enable_logins(&self) -> Result<()> {
        self.etcdctl(&["user", "add", &format!("root:{}", Self::PASSWORD)]).await?;
        self.etcdctl(&["user", "grant-role", "root", "root"]).await?;
        self.etcdctl(&["auth", "enable"]).await?;
        self.run(format!("echo --user=root:{} >login", Self::PASSWORD)).await.map(drop)
    }

    /// Changes a user's password.
    pub async fn set_password(&self, user: &str, password: &str) -> Result<()> {
        let change = self.command(&["user", "passwd", user, "--interactive=false"]);
        self.run(format!("printf '%s\\n' {} | {change}", quote(password))).await.map(drop)
    }

    /// What `etcdctl` prints, run as `root`. The server's other controls wait meanwhile.
    pub async fn etcdctl(&self, arguments: &[&str]) -> Result<String> {
        self.run(self.command(arguments)).await
    }

    /// The keys that begin with `prefix`, in order.
    pub async fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let listing = self.etcdctl(&["get", "--prefix", "--keys-only", prefix]).await?;
        Ok(listing.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect())
    }

    /// Starts `etcdctl lock NAME`, which waits for the lock and holds it. It ends after a minute.
    pub async fn start_lock(&self, name: &str) -> Result<EtcdctlLock> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let output = format!("lock-{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let command = self.command(&["lock", name]);
        let script =
            format!(": >{output}; timeout 60 {command} </dev/null >{output} 2>/dev/null & echo $!");
        let pid = self.run(script).await?.trim().to_owned();
        Ok(EtcdctlLock { node: self.node.clone(), output, pid })
    }

    fn command(&self, arguments: &[&str]) -> String {
        let arguments: Vec<_> = arguments.iter().map(|argument| quote(argument)).collect();
        let (port, arguments) = (self.local_port, arguments.join(" "));
        format!("etcdctl --endpoints=127.0.0.1:{port} $(cat login 2>/dev/null) {arguments}")
    }

    /// The member's id in hex, and whether it takes itself for the leader.
    async fn status(&self) -> Result<(String, bool)> {
        let status = self.etcdctl(&["endpoint", "status", "--command-timeout=1s"]).await?;
        match status.split(", ").collect::<Vec<_>>()[..] {
            [_, id, _, _, is_leader, ..] => Ok((id.to_owned(), is_leader == "true")),
            _ => Err(Error::new(format!("cannot read the status {status:?}"))),
        }
    }
}

/// A run of `etcdctl lock`.
#[derive(Debug)]
pub struct EtcdctlLock {
    node: Node,
    output: String,
    pid: String,
}

impl EtcdctlLock {
    /// Whether it has got the lock.
    pub async fn has_entered(&self) -> Result<bool> {
        Ok(!self.node.run(format!("cat {}", self.output)).await?.trim().is_empty())
    }

    /// Lets it release the lock and end.
    pub async fn release(self) -> Result<()> {
        self.node.run(format!("kill -TERM {0}; wait {0} || :", self.pid)).await.map(drop)
    }
}

/// Three etcd servers, which reach each other through proxies.
#[derive(Debug)]
pub struct EtcdCluster {
    members: Vec<Etcd>,
    /// In front of each member's port for its peers.
    proxies: Vec<Proxy>,
}

impl EtcdCluster {
    /// Launches a new, empty cluster, and waits until it has a leader.
    pub async fn launch() -> Result<Self> {
        let ports = (0..3).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
        let proxies = ports.iter().map(|port| Proxy::new("127.0.0.1", port.number()));
        let proxies = proxies.collect::<Result<Vec<_>>>()?;
        let url = |at: usize| format!("http://127.0.0.1:{}", proxies[at].port());
        let all = [0, 1, 2].map(|at| format!("m{at}={}", url(at))).join(",");
        let launch = async |(at, port)| {
            // Without `--pre-vote`, the default since etcd 3.5, a member whose log is behind can spoil
            // one election after another.
            let flags = format!(
                "--pre-vote --name=m{at} --initial-advertise-peer-urls={} --initial-cluster={all}",
                url(at)
            );
            Etcd::launch_as(Kind::EtcdCluster, port, false, &flags).await
        };
        let members = try_join_all(ports.into_iter().enumerate().map(launch)).await?;
        let cluster = Self { members, proxies };
        cluster.wait_until_settled().await.map(|()| cluster)
    }

    /// `etcd://` and all three members, with no query string.
    pub fn url(&self) -> String {
        let hosts = self.members.iter().map(|member| format!("127.0.0.1:{}", member.port()));
        format!("etcd://{}", hosts.collect::<Vec<_>>().join(","))
    }

    /// The servers.
    pub fn members(&self) -> &[Etcd] {
        &self.members
    }

    /// Waits until a member other than `excluded` leads, and returns it.
    pub async fn leader(&self, excluded: Option<&Etcd>) -> Result<&Etcd> {
        let is_excluded = |member: &Etcd| excluded.is_some_and(|it| it.port() == member.port());
        until("an etcd leader", || async {
            for member in self.members.iter().filter(|member| !is_excluded(member)) {
                if member.status().await.is_ok_and(|(_, is_leader)| is_leader) {
                    return Ok(member);
                }
            }
            Err(Error::new("no member leads"))
        })
        .await
    }

    /// Lets `leader` hand over to another member.
    pub async fn move_leader(&self, leader: &Etcd) -> Result<()> {
        let successor = self.members.iter().find(|member| member.port() != leader.port());
        let (id, _) = successor.expect("there are three").status().await?;
        leader.etcdctl(&["move-leader", &id]).await.map(drop)
    }

    /// Discards all traffic between `member` and its peers. Its clients still reach it.
    pub async fn isolate(&self, member: &Etcd) -> Result<()> {
        let (id, _) = member.status().await?;
        for (other, proxy) in self.members.iter().zip(&self.proxies) {
            if other.port() == member.port() {
                proxy.discard();
            } else {
                proxy.discard_matching(format!("X-Server-From: {id}"));
            }
        }
        Ok(())
    }

    /// Undoes [`isolate`](Self::isolate).
    pub fn heal(&self) {
        self.proxies.iter().for_each(Proxy::heal);
    }

    /// Waits until every member serves reads that a quorum confirms.
    pub async fn wait_until_settled(&self) -> Result<()> {
        for member in &self.members {
            until("an etcd member to have a quorum", || async {
                let found = member.etcdctl(&["get", "none", "--command-timeout=1s"]).await?;
                require(found.trim().is_empty(), found)
            })
            .await?;
        }
        Ok(())
    }
}
