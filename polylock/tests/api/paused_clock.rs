//! What the memory backend offers to applications' own tests.

use std::time::Duration;

use futures_util::future::join_all;
use polylock::memory::Store;
use polylock::{ErrorKind, connect};
use tokio::time::{Instant, sleep, timeout};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn timeouts_and_max_hold_follow_the_paused_clock() {
    let locks = connect("memory://?lease=1m").await.unwrap();
    let start = Instant::now();
    let guard = locks.lock("a").max_hold(2 * HOUR).await.unwrap();
    assert_eq!(locks.lock("a").timeout(HOUR).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!((start.elapsed(), guard.valid_for()), (HOUR, Duration::from_secs(60)));
    guard.lost().await;
    assert_eq!(start.elapsed(), 2 * HOUR);
    let _next = locks.lock("a").await.unwrap();
    assert_eq!(start.elapsed(), 2 * HOUR + Duration::from_secs(60));
}

/// The waiters of one client take turns at looking for a free permit.
#[tokio::test(start_paused = true)]
async fn semaphore_waiters_that_are_no_longer_polled_give_up_their_turns() {
    let locks = connect("memory://").await.unwrap();
    let _first = locks.semaphore("s", 1).await.unwrap();
    let second = locks.semaphore("s", 2).await.unwrap();
    let _at_the_gate = tokio::spawn(locks.semaphore("s", 1).into_future());
    sleep(Duration::from_millis(500)).await;
    let mut kept = join_all((0..30).map(|_| locks.semaphore("s", 1).into_future()));
    assert!(timeout(Duration::from_millis(1050), &mut kept).await.is_err());
    let more = tokio::spawn(locks.semaphore("s", 2).into_future());
    sleep(Duration::from_millis(500)).await;
    second.release().await.unwrap();
    timeout(Duration::from_secs(15), more).await.unwrap().unwrap().unwrap().check().unwrap();
}

#[tokio::test]
async fn only_clients_of_one_name_share_a_store() {
    let is_excluded = async |first, second| {
        let _guard = connect(first).await.unwrap().lock("a").await.unwrap();
        connect(second).await.unwrap().lock("a").try_now().await.unwrap().is_none()
    };
    assert!(is_excluded("memory://shared", " MEMORY://shared/ ").await);
    assert!(!is_excluded("memory://shared", "memory://other").await);
    assert!(!is_excluded("memory://", "memory://").await);
}

#[tokio::test(start_paused = true)]
async fn an_unavailable_store_fails_waiters_and_recovers() {
    let locks = connect("memory://outage").await.unwrap();
    let guard = locks.lock("a").await.unwrap();
    let waiters = [(); 3].map(|()| tokio::spawn(locks.lock("a").into_future()));
    sleep(HOUR).await;
    Store::named("outage").set_unavailable(true);
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert_eq!(locks.lock("b").try_now().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(connect("memory://outage").await.unwrap_err().kind(), ErrorKind::Unavailable);
    Store::named("outage").set_unavailable(false);
    guard.release().await.unwrap();
    assert!(locks.lock("a").try_now().await.unwrap().is_some());
}

#[test]
fn a_client_outlives_its_first_runtime() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let locks = runtime().block_on(connect("memory://")).unwrap();
    let token = || {
        runtime().block_on(locks.lock("a").run(async |hold| hold.fence().await)).unwrap().unwrap()
    };
    assert!(token() < token());
}

#[test]
fn a_wait_cancelled_on_a_runtime_that_then_idles_leaves_nothing() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (idle, busy) = (runtime(), runtime());
    let locks = idle.block_on(connect("memory://")).unwrap();
    let holder = busy.block_on(locks.lock("a").into_future()).unwrap();
    idle.block_on(async { tokio::time::timeout(Duration::from_millis(5), locks.lock("a")).await })
        .unwrap_err();
    drop(holder);
    assert!(busy.block_on(locks.lock("a").try_now()).unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_guard_past_max_hold_is_lost_on_threads_whose_clock_runs() {
    let locks = connect("memory://").await.unwrap();
    let overstayer = locks.lock("a").max_hold(HOUR).await.unwrap();
    let _next = locks.lock("a").await.unwrap();
    assert!(!std::thread::spawn(move || overstayer.is_held()).join().unwrap());
}

#[tokio::test(start_paused = true)]
async fn periods_follow_the_paused_clock() {
    let locks = connect("memory://").await.unwrap();
    let mut runs = 0;
    for _ in 0..40 {
        let job = locks.once_per("job", HOUR).await.unwrap();
        runs += u32::from(!job.run(async |_| Ok::<_, ()>(())).await.unwrap().unwrap().replayed);
        sleep(HOUR / 4).await;
    }
    // The first and the last period may be partial.
    assert!((10..=11).contains(&runs), "{runs}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_stays_named_for_days() {
    let election = connect("memory://").await.unwrap().election("x");
    let guard = election.campaign("here").await.unwrap();
    sleep(HOUR * 50).await;
    assert_eq!(election.leader().await.unwrap().unwrap().term, guard.fence().await.unwrap());
}

#[test]
fn a_lazy_client_can_be_made_before_any_runtime() {
    let locks = "memory://".parse::<polylock::Config>().unwrap().connect_lazy().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert!(runtime.block_on(locks.lock("x").try_now()).unwrap().is_some());
}
