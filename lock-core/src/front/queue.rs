//! Waiting in a name's line. Whatever a wait is given cleans up after itself when dropped.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::client::Client;
use super::errand::Errand;
use super::line::{Line, Mail, Verdict, Want};
use super::seat::{Claim, Keys, Seat};
use crate::backend::{Budget, Key};
use crate::{Error, ErrorKind, Mode};

/// A [`Verdict`] that owns what it stands for.
pub(super) enum Call {
    Go(Errand),
    Seated(Claim),
    Busy,
    Failed(Error),
}

/// Changes a line, lets it advance, and delivers its mail.
pub(super) fn change<T>(
    client: &Arc<Client>,
    key: &Key,
    change: impl FnOnce(&mut Line, &mut Mail) -> T,
) -> T {
    let mut mail = Mail::default();
    let result = client.lines.with(key, |line| {
        let result = change(line, &mut mail);
        line.advance(&mut mail);
        result
    });
    for (sender, verdict) in mail.verdicts {
        // If the waiter has just left, dropping its call passes the errand or the seat on.
        let _ = sender.send(match verdict {
            Verdict::Go => Call::Go(Errand::new(client, key)),
            Verdict::Seated(seat) => Call::Seated(Claim::new(client, seat)),
            Verdict::Busy => Call::Busy,
            Verdict::Failed(error) => Call::Failed(error),
        });
    }
    result
}

/// Takes a free lock of a backend within the process in one step, if nobody here is before us.
pub(super) fn walk_in(client: &Arc<Client>, keys: &Keys, mode: Mode) -> Option<Claim> {
    let (Keys::One(key), false) = (keys, client.is_remote) else { return None };
    let seat = client.lines.with(key, |line| {
        // Under the line's mutex, so that `close` either stops this or finds the seat.
        let may_enter = line.is_unused() && !client.closed.is_set();
        let grant = may_enter.then(|| client.backend.acquire_now(key, mode))??;
        let seat = Arc::new(Seat { keys: keys.clone(), mode, grant, further_grants: [].into() });
        line.add_seat(&seat, None);
        Some(seat)
    })?;
    Some(Claim::new(client, seat))
}

/// Waits until the line of `key` has an answer. Dropping the future leaves the line.
pub(super) async fn wait(client: &Arc<Client>, key: &Key, want: Want, budget: Budget) -> Call {
    let queued = change(client, key, |line, _| {
        (!line.walk_through(want)).then(|| {
            let (sender, receiver) = oneshot::channel();
            let ticket = line.enqueue(want, budget.deadline, sender);
            if budget.is_spent() {
                line.mark_overdue(ticket);
            }
            (ticket, receiver)
        })
    });
    let Some((ticket, mut receiver)) = queued else { return Call::Go(Errand::new(client, key)) };
    let mut place = Place { client, key, ticket: Some(ticket) };
    let call = tokio::select! {
        biased;
        call = &mut receiver => call,
        () = budget.spent() => {
            change(client, key, |line, _| line.mark_overdue(ticket));
            (&mut receiver).await
        }
    };
    place.ticket = None;
    call.unwrap_or_else(|_| Call::Failed(Error::new(ErrorKind::Other, "a wait was never answered")))
}

struct Place<'a> {
    client: &'a Arc<Client>,
    key: &'a Key,
    ticket: Option<u64>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            change(self.client, self.key, |line, _| line.withdraw(ticket));
        }
    }
}

/// Holds back new errands for some names while a release or an abandoned attempt is in flight.
pub(super) struct Settling {
    client: Arc<Client>,
    keys: Keys,
}

impl Settling {
    pub(super) fn begin(client: &Arc<Client>, keys: &Keys) -> Self {
        client.lines.with(keys.first(), Line::begin_settling);
        Self::begun_on_first(client, keys)
    }

    pub(super) fn begun_on_first(client: &Arc<Client>, keys: &Keys) -> Self {
        for key in keys.rest() {
            client.lines.with(key, Line::begin_settling);
        }
        Self { client: Arc::clone(client), keys: keys.clone() }
    }
}

impl Drop for Settling {
    fn drop(&mut self) {
        for key in self.keys.all() {
            change(&self.client, key, |line, _| line.end_settling());
        }
    }
}
