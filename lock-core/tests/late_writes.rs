//! A write that arrives late, as a copy or after its caller has left, must do no harm.

use std::sync::Arc;

use futures_util::FutureExt;
use lock_core::backend::{Key, RecordStore, StoredRecord, Swap};
use lock_core::config::Settings;
use lock_core::lease::{Claim, LeaseEngine, LeaseStore};
use lock_core::{Capability, Error, ErrorKind, Locks, Result, async_trait};
use parking_lot::Mutex;

/// One record. Its one client's locks are always free.
#[derive(Clone, Default)]
struct Store(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    record: Option<StoredRecord>,
    /// A bit for each write to come, the lowest first: whether the network holds it up.
    delays: u32,
    held_up: Vec<Swap>,
    /// Whether the client's runtime shuts down before a write is answered.
    shuts_down: bool,
}

#[async_trait]
impl RecordStore for Store {
    async fn read(&self, _: &Key) -> Result<Option<StoredRecord>> {
        Ok(self.0.lock().record.clone())
    }

    async fn swap(&self, swap: &Swap) -> Result<bool> {
        tokio::task::yield_now().await;
        let State { record, delays, held_up, shuts_down } = &mut *self.0.lock();
        let is_held_up = *delays & 1 == 1;
        *delays >>= 1;
        if is_held_up {
            held_up.push(swap.clone());
            return Err(Error::new(ErrorKind::Unavailable, "no answer"));
        }
        let applies = record.as_ref().map(|record| &record.version) == swap.expected.as_ref();
        if applies {
            *record = swap.new.as_ref().map(|new| StoredRecord::new(&new.version, &*new.body));
        }
        if *shuts_down { Err(Error::new(ErrorKind::Closed, "shut down")) } else { Ok(applies) }
    }
}

#[async_trait]
impl LeaseStore for Store {
    fn name(&self) -> &'static str {
        "test"
    }

    fn supports(&self, capability: Capability) -> bool {
        capability == Capability::Records
    }

    async fn try_lock(&self, _: &Claim) -> Result<bool> {
        Ok(true)
    }

    async fn renew(&self, _: &Claim) -> Result<bool> {
        Ok(true)
    }

    async fn unlock(&self, _: &Claim) -> Result<bool> {
        Ok(true)
    }

    fn records(&self) -> Option<&dyn RecordStore> {
        Some(self)
    }
}

fn client(store: &Store) -> Locks {
    let settings = Settings::default();
    Locks::new(LeaseEngine::new(store.clone(), &settings), settings).unwrap()
}

fn store_with(delays: u32) -> Store {
    Store(Arc::new(Mutex::new(State { delays, ..State::default() })))
}

/// Every choice among the first twelve writes.
const ALL_DELAYS: std::ops::Range<u32> = 0..1 << 12;

/// Ends the delays, and gives the writes that are still on their way.
fn heal(store: &Store) -> Vec<Swap> {
    let mut state = store.0.lock();
    state.delays = 0;
    state.held_up.clone()
}

#[tokio::test(start_paused = true)]
async fn late_copies_do_not_bring_back_a_removed_value() {
    for delays in ALL_DELAYS {
        let store = store_with(delays);
        let record = client(&store).record::<u32>("a");
        while let Err(error) = record.update(|_| 7).await {
            assert_eq!(error.kind(), ErrorKind::Unavailable, "with delays {delays:b}");
        }
        assert!(record.remove().await.unwrap());

        for copy in heal(&store) {
            store.swap(&copy).await.unwrap();
            assert_eq!(record.get().await.unwrap(), None, "with delays {delays:b}");
        }
        assert!(!record.remove().await.unwrap());
        assert_eq!(record.update(|old| old.unwrap_or(0) + 1).await.unwrap(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn late_copies_do_not_bring_back_a_forgotten_result() {
    for delays in ALL_DELAYS {
        let store = store_with(delays);
        let locks = client(&store);
        let once = locks.once("a").at_most_once();
        let mut runs = 0;
        let mut work = |_| {
            runs += 1;
            async { Ok::<_, Error>(7) }
        };
        // A start that fails takes its mark back, or the next would be `OutcomeUnknown`.
        while let Err(error) = once.run(&mut work).await {
            assert_eq!(error.kind(), ErrorKind::Unavailable, "with delays {delays:b}");
            locks.flush().await;
        }
        assert_eq!((runs, once.get().await.unwrap()), (1, Some(7)), "with delays {delays:b}");
        assert!(once.forget().await.unwrap());

        for copy in heal(&store) {
            store.swap(&copy).await.unwrap();
            assert_eq!(once.get::<u32>().await.unwrap(), None, "with delays {delays:b}");
        }
    }
}

#[tokio::test]
async fn an_update_goes_on_when_another_creates_the_record_during_an_outage() {
    let (store, elsewhere) = (Store::default(), Store::default());
    client(&elsewhere).record::<u32>("a").update(|_| 1).await.unwrap();
    let mut created = elsewhere.0.lock().record.take();
    let add_ten = |old: Option<u32>| {
        if let Some(record) = created.take() {
            *store.0.lock() = State { record: Some(record), delays: 1, ..State::default() };
        }
        old.unwrap_or(0) + 10
    };
    assert_eq!(client(&store).record("a").update(add_ten).await.unwrap(), 11);
}

#[tokio::test]
async fn a_run_that_never_began_leaves_the_mark_of_an_earlier_one() {
    for polls in 1.. {
        let locks = client(&Store::default());
        let once = locks.once("a").fingerprint("first");
        once.run(async |_| Err::<(), _>("failed")).await.unwrap().unwrap_err();

        let mut has_begun = false;
        let mut second = Box::pin(once.run(|_| {
            has_begun = true;
            std::future::pending::<Result<()>>()
        }));
        for _ in 0..polls {
            tokio::task::yield_now().await;
            assert!(second.as_mut().now_or_never().is_none());
        }
        drop(second);
        locks.flush().await;

        let other = locks.once("a").fingerprint("other").get::<()>().await;
        assert_eq!(other.unwrap_err().kind(), ErrorKind::Conflict, "after {polls} polls");
        let third = once.at_most_once().run(async |_| Ok::<_, Error>(())).await;
        assert_eq!(third.unwrap_err().kind(), ErrorKind::OutcomeUnknown, "after {polls} polls");
        if has_begun {
            assert!(polls > 1, "no poll stopped at the mark");
            break;
        }
    }
}

#[tokio::test]
async fn a_write_that_is_cut_short_by_a_shutdown_is_in_doubt() {
    let store = Store::default();
    let locks = client(&store);
    locks.record("r").update(|_| 0).await.unwrap();
    store.0.lock().shuts_down = true;
    let error = locks.record("r").update(|_| 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(locks.record("r").get().await.unwrap(), Some(1));
}
