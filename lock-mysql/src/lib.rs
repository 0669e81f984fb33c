//! polylock's MySQL and MariaDB backend: a dialect of the connection engine, on `GET_LOCK`.
//!
//! | The contract | On MySQL and MariaDB |
//! |---|---|
//! | an exclusive lock | the named lock that is the key's gate, while all of its slots are free |
//! | a shared lock | one of the slots, taken while nobody else has the gate |
//! | waiting | one long `GET_LOCK` on the gate, on a connection of its own, so in arrival order |
//! | validity | every reply shows that the session still holds its label, on a writable server |
//! | a dead or frozen holder | loses its session after `wait_timeout`, which is the lease |
//! | tokens, records | two tables, made on first use |
//! | inspection | `IS_USED_LOCK`, the process list, and the server's list of metadata locks |

#![forbid(unsafe_code)]

mod config;
mod connect;
mod error;
mod inspect;
mod locks;
mod names;
mod records;
mod sql;

use std::sync::Arc;
use std::time::Duration;

use lock_core::Capability::{self, BoundedTakeover, CrossHost, Fair, Fencing, Inspect};
use lock_core::backend::{Connect, Description, Provider};
use lock_core::config::Address;
use lock_core::connection::{ConnectionEngine, Dialect, LockConnection, ServiceConnection};
use lock_core::{Error, Locks, Mode, Result, async_trait};

use crate::config::Config;
use crate::connect::{Connector, Session};
use crate::locks::Locker;

/// This backend, as `polylock` finds it by a URL's scheme.
pub const PROVIDER: Provider =
    Provider::new::<Config>(NAME, &["mysql", "mariadb", "mysql2", "trilogy"]);

const NAME: &str = "mysql";
const CAPABILITIES: &[Capability] =
    &[CrossHost, Capability::Shared, Inspect, Fencing, Capability::Records, Fair];

impl Connect for Config {
    fn parse_connection_string(text: &str) -> Result<Address> {
        config::parse_connection_string(text)
    }

    fn description(&self) -> Description {
        Description::new(NAME, CAPABILITIES, &self.settings)
    }

    fn schema(&self) -> Option<String> {
        Some(records::script(self, &self.user, "%"))
    }

    async fn connect(self) -> Result<Locks> {
        let (settings, limits) = (self.settings.clone(), self.limits);
        let dialect = Mysql(Connector::new(self).await?.into());
        Locks::new(ConnectionEngine::connect(dialect, &settings, limits).await?, settings)
    }
}

struct Mysql(Arc<Connector>);

#[async_trait]
impl Dialect for Mysql {
    fn name(&self) -> &'static str {
        NAME
    }

    fn supports(&self, capability: Capability) -> bool {
        CAPABILITIES.contains(&capability)
            || (capability == BoundedTakeover && self.0.server().keeps_wait_timeout)
    }

    /// MariaDB searches a session's locks one by one.
    fn locks_per_connection(&self) -> usize {
        250
    }

    fn is_full(&self, error: &Error) -> bool {
        error::has_code(error, error::TOO_MANY_CONNECTIONS)
    }

    async fn raw_name(&self, key: &str, mode: Mode) -> Result<String> {
        names::check_raw(&self.0.config.scope, key, mode, self.0.server().is_mariadb)
            .map(|()| key.to_owned())
    }

    /// A record travels in one packet, with its key, versions and envelope.
    fn largest_record(&self) -> usize {
        self.0.server().max_allowed_packet.saturating_sub(1024)
    }

    fn batch_size(&self) -> usize {
        64
    }

    /// Half a batch, so that the server works on one half while the client prepares the other.
    fn busy_threshold(&self) -> usize {
        self.batch_size() / 2
    }

    /// A waiter loses its place in the queue when it asks again.
    fn longest_wait(&self) -> Duration {
        Duration::from_secs(24 * 3600)
    }

    async fn connect(&self) -> Result<Box<dyn LockConnection>> {
        let session = Session::open(&self.0, self.0.config.settings.lease()).await?;
        Ok(Box::new(Locker::new(session).await?))
    }

    /// The engine stops using an idle one long before the server would end it.
    async fn connect_service(&self) -> Result<Box<dyn ServiceConnection>> {
        Ok(Box::new(Session::open(&self.0, Duration::from_secs(3600)).await?))
    }
}
