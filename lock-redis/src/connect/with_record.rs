//! The scripts that serve a lock and its record together.
//!
//! A proxy that routes by the whole first key can keep the two on different servers, and sends these
//! scripts to the lock's. A swap notices that by itself, since it does not find the version that it
//! expects. A read is followed by a look at the record's own server, unless a recent test has found
//! only one server.

use redis::{Cmd, Value};

use super::keyspace::TESTED_NAMES;
use super::operation::{Operation, Verb};
use super::target::{Form, Target, eval_command};
use crate::error::Reply;
use crate::format::{self, LOCK, QUEUE, READERS, RECORD, WAITERS};
use crate::lua;

impl Target {
    /// Runs `lock_and_read.lua`. The answer is nil if it may have run on another server than the
    /// record's.
    pub(super) async fn lock_and_read(&self, form: Form, batch: &[Operation]) -> Reply<Value> {
        let (connection, first) = (&self.connection, &batch[0]);
        let dialer = &connection.dialer;
        let is_one_server =
            batch.len() > 1 || connection.is_cluster_node() || connection.allows_merging(1).await;
        if !is_one_server && connection.has_several_servers().await? {
            return Ok(alone(Value::Int(0)));
        }
        let script = eval_command(form, &lua::LOCK_AND_READ, |command| {
            command.arg(4 * batch.len());
            self.add_keys(command, batch, &[LOCK, READERS, QUEUE, RECORD]);
            command.arg(dialer.replicas.min(1)).arg(u8::from(first.verb == Verb::TryAndRead));
            command.arg(dialer.lease.as_millis() as u64).arg(&dialer.process);
            for operation in batch {
                format::add_record(command.arg(&*operation.owner), operation.new_record());
            }
        });
        let look = (!is_one_server).then(|| {
            eval_command(Form::Source, &lua::VERSION, |command| {
                self.add_keys(command.arg(1), batch, &[RECORD]);
            })
        });
        match self.call(script, look, connection.asks_role).await? {
            (reply, Some(version)) if !agrees(first, &reply, &version) => {
                // The record may also have changed in between. A test tells which it was.
                connection.allows_merging(TESTED_NAMES).await;
                Ok(alone(Value::Nil))
            }
            (reply, _) => Ok(reply),
        }
    }

    /// Runs `swap_and_unlock.lua`.
    pub(super) async fn swap_and_unlock(&self, form: Form, batch: &[Operation]) -> Reply<Value> {
        let reply = self.eval_as(form, &lua::SWAP_AND_UNLOCK, true, |command| {
            command.arg(5 * batch.len());
            self.add_keys(command, batch, &[LOCK, READERS, QUEUE, WAITERS, RECORD]);
            for operation in batch {
                command.arg(&*operation.owner);
                command.arg(operation.write.as_ref().map_or("", |write| &write.expected));
                format::add_record(command, operation.new_record());
            }
        });
        reply.await
    }

    /// Adds the first of these keys for each operation, then the second for each, and so on.
    pub(super) fn add_keys(&self, command: &mut Cmd, batch: &[Operation], suffixes: &[&str]) {
        let keys = batch.iter().map(|operation| &operation.key);
        self.connection.dialer.keys.add_keys(command, keys, suffixes);
    }
}

fn alone(answer: Value) -> Value {
    Value::Array(vec![answer])
}

/// Whether the record's own server has the `version` that the script's `reply` claims, if any.
fn agrees(operation: &Operation, reply: &Value, version: &Value) -> bool {
    match reply.as_sequence().and_then(<[_]>::first) {
        Some(Value::Int(1)) => operation.new_record().is_some_and(
            |new| matches!(version, Value::BulkString(found) if found == new.version.as_bytes()),
        ),
        Some(Value::Array(fields)) => fields.get(1) == Some(version),
        _ => true,
    }
}
