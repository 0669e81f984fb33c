//! The engine for stores whose locks live on a connection.
//!
//! A server supplies a [`Dialect`]: how to connect, and a few statements. [`ConnectionEngine`]
//! adds the pool and its caps, heartbeats, validity and waiting. It keeps three rules:
//!
//! - **A connection in doubt is closed**, after its holders have been told. An error does not mean
//!   "not granted", and a late reply must never be taken for the answer to a later statement.
//! - **A connection never takes a lock that it holds.** Servers count that as success.
//! - **A connection that waits carries no other guard's lock.** The server would see deadlocks
//!   between tasks that have nothing to do with each other, and heartbeats would stop.

mod batch;
mod context;
mod dialect;
mod engine;
mod holdings;
mod limits;
mod pool;
mod service;
mod service_connection;
mod session;
pub mod tables;
mod waiting;
mod with_record;
mod worker;

pub use dialect::{BatchRead, Dialect, LockConnection, ServiceConnection, Target, Wait, Waited};
pub use engine::ConnectionEngine;
pub use limits::Limits;
