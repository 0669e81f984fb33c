//! Which calls a seed's clients make.
//!
//! Each seed has only a few kinds of call, and its own rates of timeouts and cancellations. A run that
//! leaves most things out goes deeper into the rest than one that has a little of everything.

use super::call::{
    AT_MOST_ONCE, Action, Call, CallId, Cancel, ELECTION, Ending, LOCKS, ONCE, RECORD, SEMAPHORE,
};
use super::chance::{percent, pick, some_of, up_to};
use super::executor::ClientId;
use super::time::Millis;
use crate::Mode;

pub(crate) struct Workload {
    kinds: Vec<Kind>,
    lease: Millis,
    longest_pause: Millis,
    longest_work: Millis,
    /// Each is a percentage of calls.
    with_timeout: u32,
    cancelled: u32,
}

#[derive(Clone, Copy)]
enum Kind {
    OneLock,
    ReadersAndWriters,
    ManyLocks,
    TriesOfOverlappingNames,
    Fencing,
    Semaphore,
    Once,
    OnceAndForget,
    AtMostOnce,
    Updates,
    UpdatesAndRemovals,
    Election,
}

impl Workload {
    pub(crate) fn random(lease: Millis) -> Self {
        use Kind::*;
        let locks = [OneLock, ReadersAndWriters, ManyLocks, Fencing, Semaphore];
        let records = [Once, OnceAndForget, AtMostOnce, Updates, UpdatesAndRemovals];
        Self {
            kinds: some_of(
                &[&locks[..], &locks, &records, &[Election, TriesOfOverlappingNames]].concat(),
            ),
            lease,
            longest_pause: pick(&[4, lease, lease]),
            longest_work: pick(&[30, lease / 2, 2 * lease]),
            with_timeout: pick(&[10, 50, 90]),
            cancelled: pick(&[0, 15, 40]),
        }
    }

    pub(crate) fn call(&self, id: CallId, client: ClientId) -> Call {
        let call = self.one_lock(id, client);
        let any_mode = pick(&[Mode::Exclusive, Mode::Shared]);
        let once = Action::Once { fails: percent(40), waits: percent(70) };
        let update = Action::Update { keep: None };
        let (action, name) = match pick(&self.kinds) {
            Kind::OneLock => return call,
            Kind::ReadersAndWriters => return Call { mode: any_mode, ..call },
            Kind::ManyLocks => {
                let mut names = some_of(&LOCKS);
                names.sort_unstable();
                names.dedup();
                return Call { names, mode: pick(&[Mode::Exclusive, any_mode]), ..call };
            }
            // With no pause, so that each may meet what the one before has left on its second name.
            Kind::TriesOfOverlappingNames => {
                let names = pick(&[&LOCKS[..2], &LOCKS[1..2]]).to_vec();
                return Call { names, pause: 0, timeout: Some(0), ..call };
            }
            Kind::Fencing => {
                let (names, fence) = (vec![pick(&LOCKS[..2])], Some(pick(&[0, call.work])));
                return Call { names, fence, ..call };
            }
            Kind::Semaphore => return Call { names: vec![SEMAPHORE], ..call },
            Kind::Election if percent(50) => (Action::Observe, ELECTION),
            Kind::Election => {
                let ending = pick(&[Ending::Run, Ending::Release, Ending::Drop]);
                (Action::Campaign(ending), ELECTION)
            }
            Kind::Once => (once, ONCE),
            Kind::OnceAndForget => (pick(&[once, Action::Forget]), ONCE),
            Kind::AtMostOnce => (once, AT_MOST_ONCE),
            Kind::Updates => (pick(&[update, update, Action::Get]), RECORD),
            Kind::UpdatesAndRemovals => {
                let brief = Action::Update { keep: Some(1 + up_to(self.lease)) };
                (pick(&[update, brief, Action::Remove, Action::Remove]), RECORD)
            }
        };
        Call { action, names: vec![name], max_hold: None, ..call }
    }

    fn one_lock(&self, id: CallId, client: ClientId) -> Call {
        let cancels = [
            Cancel::AfterPolls(fastrand::u32(1..=4)),
            Cancel::WhenWoken(fastrand::u32(1..=3)),
            Cancel::WhenWoken(fastrand::u32(1..=10)),
            Cancel::After(up_to(self.lease)),
        ];
        Call {
            pause: up_to(self.longest_pause),
            action: Action::Lock(pick(&[Ending::Run, Ending::Release, Ending::Drop])),
            timeout: percent(self.with_timeout).then(|| up_to(2 * self.lease)),
            max_hold: percent(10).then(|| 1 + up_to(self.lease)),
            work: up_to(self.longest_work),
            cancel: percent(self.cancelled).then(|| pick(&cancels)),
            ..Call::plain(id, client)
        }
    }
}
