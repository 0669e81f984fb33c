//! Turning operations into scripts. An operation goes alone unless others are expected. Otherwise all
//! of a kind that are ready share one script, which costs the server far less, if `keyspace` allows
//! it.
//!
//! A script's first key is always that of a lock itself, except in a cluster. So a proxy that
//! chooses the server by the first key keeps a lock's keys together, even without hash tags.

use std::iter;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::Mode;
use redis::{RedisWrite, Value};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::keyspace::Keyspace;
use super::operation::{Caller, Operation, Verb};
use super::target::{Form, Target, lacks_script};
use crate::error::{Reply, answers, number, unavailable};
use crate::{format, lua};

/// Keeps a script short, and lets the server begin while the client still writes.
const MAX_BATCH: usize = 64;
/// The most digits of a number.
const MAX_DIGITS: usize = 20;

impl Target {
    /// [`Self::ask`], where the answer is a number.
    pub(crate) fn run(&self, operation: Operation) -> impl Future<Output = Reply<i64>> {
        self.ask(operation).map(number)
    }

    /// Sends `operation`, alone or with others, and gives the script's answer for it.
    pub(crate) async fn ask(&self, operation: Operation) -> Reply<Value> {
        let queued = self.connection.queued.as_ref();
        let Some(queued) = queued.filter(|_| self.connection.expects_others()) else {
            // Boxed, or its size would go into the future of every lock in a batch.
            return Box::pin(self.ask_alone([operation])).await;
        };
        let (sender, receiver) = oneshot::channel();
        let is_first = {
            let mut queued = queued.lock();
            queued.push((operation, sender));
            queued.len() == 1
        };
        if is_first {
            self.connection.dialer.runtime.spawn(send_queued(Arc::clone(&self.connection)));
        }
        receiver.await.unwrap_or_else(|_| Err(unavailable("the connection was closed").into()))
    }

    async fn ask_alone(&self, batch: [Operation; 1]) -> Reply<Value> {
        let mut reply = self.run_together(Form::Hash, &batch).await;
        if lacks_script(&reply) {
            reply = self.run_together(Form::Source, &batch).await;
        }
        reply?.remove(0)
    }

    /// Runs at least one operation, all of one kind.
    async fn run_together(&self, form: Form, batch: &[Operation]) -> Reply<Vec<Reply<Value>>> {
        let dialer = &self.connection.dialer;
        let verb = match batch[0].verb {
            Verb::Try => "t",
            Verb::Queue => "q",
            Verb::KeepPlace => "k",
            Verb::Unlock => "u",
            Verb::Renew => return Box::pin(self.hold_together(batch, dialer.lease)).await,
            Verb::TryAndRead | Verb::ReadOrTry => {
                return self.answers(Box::pin(self.lock_and_read(form, batch)).await, batch).await;
            }
            Verb::SwapAndUnlock => {
                return self
                    .answers(Box::pin(self.swap_and_unlock(form, batch)).await, batch)
                    .await;
            }
        };
        if batch[0].is_raw() {
            return self.answers(Box::pin(self.run_raw(form, &batch[0])).await, batch).await;
        }
        let reply = self.eval_as(form, &lua::LOCK, batch[0].verb != Verb::Unlock, |command| {
            command.arg(self.declared_keys() * batch.len());
            self.add_keys(command, batch, &format::LOCK_KEYS);
            command.arg(verb).arg(format::mode_letter(batch[0].mode));
            command.arg(dialer.lease.as_millis() as u64).arg(&dialer.client).arg(&dialer.process);
            for operation in batch {
                command.arg(&*operation.owner);
            }
        });
        self.answers(reply.await, batch).await
    }

    /// A raw lock has no queue, so to queue for one is just to try it.
    async fn run_raw(&self, form: Form, operation: &Operation) -> Reply<Value> {
        let (dialer, is_unlock) = (&self.connection.dialer, operation.verb == Verb::Unlock);
        let fill = |command: &mut redis::Cmd| {
            command.arg(1).arg(operation.key.name()).arg(if is_unlock { "u" } else { "t" });
            command
                .arg(dialer.lease.as_millis() as u64)
                .arg(&dialer.process)
                .arg(&*operation.owner);
        };
        self.eval_as(form, &lua::RAW, !is_unlock, fill).await
    }

    /// Runs `hold.lua` at once. A `lease` of zero lets go of the operations' locks.
    pub(crate) async fn hold(
        &self,
        batch: &[Operation],
        lease: Duration,
    ) -> Reply<Vec<Reply<Value>>> {
        if batch.len() == 1 || self.connection.allows_merging(batch.len()).await {
            return self.hold_together(batch, lease).await;
        }
        let alone =
            |operation| async move { self.hold_together(operation, lease).await?.remove(0) };
        Ok(join_all(Vec::from_iter(batch.chunks(1).map(alone))).await)
    }

    async fn hold_together(
        &self,
        batch: &[Operation],
        lease: Duration,
    ) -> Reply<Vec<Reply<Value>>> {
        let keys = &self.connection.dialer.keys;
        // A reader's key is not the lock's own, which must come first.
        let adds_lock = batch[0].mode == Mode::Shared && !self.connection.is_cluster_node();
        let reply = self.eval(&lua::HOLD, |command| {
            // Every held lock may be in such a command at once, so none is left to grow by
            // doubling.
            let sizes = |operation: &Operation| {
                [keys.key_size(operation.key.as_str()), 1 + operation.owner.len()]
            };
            let others = [MAX_DIGITS, MAX_DIGITS, keys.key_size(batch[0].key.as_str())];
            command.reserve_space_for_args(batch.iter().flat_map(sizes).chain(others));
            command.arg(usize::from(adds_lock) + batch.len());
            if adds_lock {
                keys.add_key(command, batch[0].key.as_str(), format::LOCK);
            }
            for operation in batch {
                let suffix =
                    if operation.mode == Mode::Shared { format::READERS } else { format::LOCK };
                keys.add_lock_key(command, &operation.key, suffix);
            }
            command.arg(lease.as_millis() as u64);
            for operation in batch {
                let mode = format::mode_letter(operation.mode);
                format::add_joined(command, &[mode, &operation.owner]);
            }
        });
        self.answers(reply.await, batch).await
    }

    async fn answers(&self, reply: Reply<Value>, batch: &[Operation]) -> Reply<Vec<Reply<Value>>> {
        match reply {
            // The engine repeats each call, which then goes alone.
            Err(failure) if failure.is_cross_slot() && batch.len() > 1 => {
                self.connection.correct_keyspace(Keyspace::HashSlots).await?;
                Err(unavailable("the server has just been divided into shards").into())
            }
            reply => Ok(answers(reply?, batch.len())?),
        }
    }
}

async fn send_queued(connection: Arc<Connection>) {
    // The tasks that are ready to run add their operations meanwhile.
    tokio::task::yield_now().await;
    let Some(queued) = &connection.queued else { return };
    let ready = queued.lock().len();
    connection.note_batch(ready);
    let batch_size =
        if ready > 1 && connection.allows_merging(ready).await { MAX_BATCH } else { 1 };
    let mut queued = take(&mut *queued.lock());
    queued.retain(|(_, caller)| !caller.is_closed());
    queued.sort_by_key(|(operation, _)| operation.kind());
    let mut queued = queued.into_iter().peekable();
    let target = Target { connection, is_importing: false };
    let mut scripts = Vec::new();
    while let Some(kind) = queued.peek().map(|(operation, _)| operation.kind()) {
        let alike = iter::from_fn(|| queued.next_if(|(operation, _)| operation.kind() == kind));
        let (batch, callers) = alike.take(if kind.goes_alone { 1 } else { batch_size }).unzip();
        scripts.push(send(&target, batch, callers));
    }
    join_all(scripts).await;
}

async fn send(target: &Target, mut batch: Vec<Operation>, mut callers: Vec<Caller>) {
    let Some(mut reply) = request(target, Form::Hash, &batch, &mut callers).await else {
        return;
    };
    if lacks_script(&reply) {
        // A caller who has left meanwhile may have sent its unlock, which its operation must not
        // follow.
        (batch, callers) = iter::zip(batch, callers).filter(|(_, it)| !it.is_closed()).unzip();
        if batch.is_empty() {
            return;
        }
        let Some(second) = request(target, Form::Source, &batch, &mut callers).await else {
            return;
        };
        reply = second;
    }
    let answers = reply.unwrap_or_else(|failure| vec![Err(failure); batch.len()]);
    for (caller, answer) in callers.into_iter().zip(answers) {
        let _ = caller.send(answer);
    }
}

/// The reply to `batch`, or `None` once all its callers have left.
async fn request(
    target: &Target,
    form: Form,
    batch: &[Operation],
    callers: &mut [Caller],
) -> Option<Reply<Vec<Reply<Value>>>> {
    let all_have_left = async {
        for caller in callers {
            caller.closed().await;
        }
    };
    // A script can wait to be written, and must not follow its callers' unlocks.
    tokio::select! {
        biased;
        () = all_have_left => None,
        reply = target.run_together(form, batch) => Some(reply),
    }
}

#[cfg(test)]
mod tests {
    use lock_core::KeyKind;
    use lock_core::backend::Key;
    use lock_core::config::Settings;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::super::dial::{DialOptions, Dialer, Endpoint};
    use super::*;

    async fn read_through(server: &mut DuplexStream, end: &str) -> String {
        let mut request = Vec::new();
        while !request.ends_with(end.as_bytes()) {
            request.push(server.read_u8().await.unwrap());
        }
        String::from_utf8(request).unwrap()
    }

    async fn connected() -> (Target, DuplexStream) {
        let (stream, server) = duplex(1 << 16);
        let dialer = Dialer::new(DialOptions::default(), &Settings::default()).await.unwrap();
        let endpoint = Endpoint::tcp("localhost", 1);
        let connection =
            Connection::new(&Arc::new(dialer), &endpoint, Box::new(stream), false).await.unwrap();
        (Target { connection: Arc::new(connection), is_importing: false }, server)
    }

    fn attempt(owner: &str) -> Operation {
        let key = Key::new("test", KeyKind::Lock, "job").unwrap();
        Operation { verb: Verb::Try, ..Operation::unlock_of(&key, Mode::Exclusive, owner) }
    }

    /// The driver skips a call that was dropped, but on another thread it may have written it first.
    #[tokio::test]
    async fn a_script_whose_callers_have_left_never_reaches_the_driver() {
        let (target, _server) = connected().await;
        let (caller, left) = oneshot::channel();
        drop(left);
        send(&target, vec![attempt("LEFT")], vec![caller]).await;
        // Any call that the driver was given would be unanswered for long enough by now.
        tokio::time::pause();
        tokio::time::advance(target.connection.dialer.lease).await;
        assert!(!target.connection.is_silent());
    }

    #[tokio::test]
    async fn a_script_is_sent_again_without_the_operations_of_callers_who_left() {
        let (target, mut server) = connected().await;
        let ((first, leaves), (second, stays)) = (oneshot::channel(), oneshot::channel());

        let sending = send(&target, vec![attempt("LEAVES"), attempt("STAYS")], vec![first, second]);
        let serving = async {
            assert!(read_through(&mut server, "STAYS\r\n").await.contains("LEAVES"));
            drop(leaves);
            server.write_all(b"-NOSCRIPT No matching script.\r\n").await.unwrap();
            assert!(!read_through(&mut server, "STAYS\r\n").await.contains("LEAVES"));
            server.write_all(b"*1\r\n:1\r\n").await.unwrap();
        };
        tokio::join!(sending, serving);
        assert!(matches!(stays.await, Ok(Ok(Value::Int(1)))));
    }
}
