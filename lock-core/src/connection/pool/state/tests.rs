//! The rules, one at a time. A job is the name of its lock.

use super::*;
use crate::key::Key;
use crate::{KeyKind, Mode};

struct Pool {
    state: PoolState<&'static str>,
    start: Instant,
    next_id: AttemptId,
}

fn targets(name: &str) -> Arc<[Target]> {
    let key = Key::new("test", KeyKind::Lock, name).unwrap();
    [Target { id: key.local_hash(), key, mode: Mode::Shared }].into()
}

impl Pool {
    fn new(lock_connections: usize, locks_per_connection: usize) -> Self {
        let max_connections = lock_connections + 1;
        let prefers_own_connections = false;
        Self::with(Caps {
            max_connections,
            max_locks: 3,
            busy_threshold: usize::MAX,
            locks_per_connection,
            prefers_own_connections,
        })
    }

    /// Like PostgreSQL's default scope.
    fn preferring_own(lock_connections: usize) -> Self {
        Self::with(Caps {
            max_connections: lock_connections + 1,
            max_locks: 100,
            locks_per_connection: 100,
            busy_threshold: usize::MAX,
            prefers_own_connections: true,
        })
    }

    fn busy_at_two(max_connections: usize) -> Self {
        Self::with(Caps {
            max_connections,
            max_locks: 100,
            locks_per_connection: 100,
            busy_threshold: 2,
            prefers_own_connections: false,
        })
    }

    fn with(caps: Caps) -> Self {
        let start = Instant::now();
        Self { state: PoolState::new(start, caps), start, next_id: 0 }
    }

    fn send(&mut self, event: Event<'_, &'static str>) -> String {
        format!("{:?}", self.state.step(self.start, event)).replace('"', "")
    }

    /// Attempts get the ids 1, 2, 3 and so on, and each counts as one more guard.
    fn attempt(&mut self, name: &'static str) -> String {
        self.next_id += 1;
        self.state.count_guards(self.next_id as usize);
        self.send(Event::Attempt(self.next_id, targets(name), name))
    }

    fn attempts(&mut self, names: &[&'static str]) -> String {
        names.iter().map(|name| self.attempt(name)).collect()
    }

    fn granted(&mut self, connection: ConnectionId) -> String {
        self.send(Event::Tried(connection, 1, &[]))
    }

    fn is_out_of_time(&self, id: AttemptId, after: Duration) -> bool {
        let deadline = Deadline { began: self.start, at: None, waits_for_holders: true };
        let status = self.state.status(self.start + after, id, deadline, Duration::from_secs(1));
        matches!(status, AttemptStatus::OutOfTime(_))
    }
}

#[test]
fn a_connection_never_takes_a_lock_that_it_has() {
    let mut pool = Pool::new(2, 100);
    assert_eq!(pool.attempt("a"), "[Send(0, a)]");
    assert_eq!(pool.attempt("b"), "[Send(0, b)]");
    assert_eq!(pool.attempt("a"), "[Open(1), Send(1, a)]");
}

#[test]
fn a_busy_connection_shares_its_work_with_one_other_once_that_has_logged_in() {
    let mut pool = Pool::busy_at_two(20);
    assert_eq!(pool.attempts(&["a", "b", "c"]), "[Send(0, a)][Send(0, b), Open(1)][Send(0, c)]");
    pool.send(Event::LoggedIn(1));
    let spread = "[Send(1, d)][Send(1, e)][Send(1, f)][Send(0, g)][Send(1, h)]";
    assert_eq!(pool.attempts(&["d", "e", "f", "g", "h"]), spread);
}

#[test]
fn a_busy_connection_goes_on_alone_in_a_small_pool_or_after_a_failed_login() {
    assert_eq!(Pool::busy_at_two(8).attempts(&["a", "b"]), "[Send(0, a)][Send(0, b)]");
    let mut pool = Pool::busy_at_two(20);
    pool.attempts(&["a", "b"]);
    assert_eq!(pool.send(Event::Ended(1, Some(Error::silence()))), "[Close(1)]");
    assert_eq!(pool.attempts(&["c", "d"]), "[Send(0, c)][Send(0, d)]");
}

#[test]
fn an_attempt_gives_up_only_when_holders_alone_fill_the_pool() {
    let mut pool = Pool::new(1, 1);
    assert_eq!(pool.attempt("a") + &pool.attempt("b"), "[Send(0, a)][]");
    assert!(!pool.is_out_of_time(2, STUCK), "the first attempt may be refused");
    pool.granted(0);
    assert!(!pool.is_out_of_time(2, STUCK / 2) && pool.is_out_of_time(2, STUCK));
    pool.send(Event::Release(0, "a"));
    assert!(!pool.is_out_of_time(2, STUCK));
    assert_eq!(pool.send(Event::Released(0, 1, &targets("a"))), "[Send(0, b)]");
}

#[test]
fn waits_leave_a_connection_for_attempts_and_the_youngest_gives_way() {
    let mut pool = Pool::new(3, 1);
    assert_eq!(pool.send(Event::Wait("x")), "[Send(0, x)]");
    assert_eq!(pool.send(Event::Wait("y")), "[Open(2), Send(2, y)]");
    assert_eq!(pool.send(Event::Wait("z")), "[NoConnection(z)]");
    assert_eq!(pool.attempt("a"), "[Open(4), Send(4, a)]");
    pool.granted(4);
    assert_eq!(pool.attempt("b") + &pool.attempt("c"), "[Interrupt(2)][]");
    assert_eq!(pool.send(Event::Ended(2, None)), "[Close(2), Open(5), Send(5, b)]");
}

#[test]
fn a_wait_is_not_admitted_beyond_max_locks() {
    let mut pool = Pool::new(3, 100);
    pool.attempt("a");
    pool.attempt("b");
    assert!(pool.state.can_admit(0, 1) && !pool.state.can_admit(0, 2));
}

#[test]
fn only_a_connection_without_locks_closes_when_idle() {
    let mut pool = Pool::new(2, 1);
    pool.attempt("a");
    pool.attempt("b");
    pool.granted(0);
    pool.send(Event::LoggedIn(1));
    pool.send(Event::Tried(1, 1, &targets("b")));
    let mut idle = |connection, unused| pool.send(Event::Idle(connection, unused));
    assert_eq!(idle(0, IDLE_TIMEOUT) + &idle(1, SPARE_TIMEOUT / 2), "[][]");
    assert_eq!(idle(1, SPARE_TIMEOUT), "[Close(1)]");
}

#[test]
fn the_last_connection_stays_longer() {
    let mut pool = Pool::new(2, 1);
    assert_eq!(pool.send(Event::Idle(0, SPARE_TIMEOUT)), "[]");
    assert_eq!(pool.send(Event::Idle(0, IDLE_TIMEOUT)), "[Close(0)]");
}

#[test]
fn guards_share_a_connection_only_when_they_outnumber_the_connections() {
    let mut pool = Pool::preferring_own(2);
    assert_eq!(pool.attempt("a") + &pool.attempt("b"), "[Send(0, a)][Open(1), Send(1, b)]");
    assert_eq!(pool.attempt("c") + &pool.attempt("d"), "[Send(1, c)][Send(1, d)]");
}

#[test]
fn a_burst_waits_for_a_few_logins_and_then_shares() {
    let mut pool = Pool::preferring_own(7);
    for name in ["a", "b", "c", "d", "e"] {
        assert!(pool.attempt(name).contains("Send"));
    }
    assert_eq!(pool.attempt("f") + &pool.attempt("g"), "[][]");
    assert_eq!(pool.attempt("h"), "[Open(5), Send(5, f), Send(5, g), Send(5, h)]");
}

#[test]
fn after_a_refused_login_guards_share_and_the_next_login_goes_alone() {
    let mut pool = Pool::preferring_own(10);
    pool.attempt("a");
    pool.attempt("b");
    assert_eq!(pool.send(Event::Refused(1, Error::silence())), "[Close(1)]");
    assert_eq!(pool.attempt("b"), "[Send(0, b)]");
    assert_eq!(pool.send(Event::Wait("x")), "[NoConnection(x)]");
    assert_eq!(pool.send(Event::Borrow("read")), "[Send(0, read)]");
    pool.send(Event::MayGrow);
    assert_eq!(pool.attempt("c") + &pool.attempt("d"), "[Open(2), Send(2, c)][]");
    assert_eq!(pool.send(Event::LoggedIn(2)), "[Open(3), Send(3, d)]");
}
