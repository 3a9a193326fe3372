use std::sync::Arc;
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::*;

const MIB: usize = 1 << 20;
const LIMITS: MemoryLimits = MemoryLimits { total: 64 * MIB, per_caller: 40 * MIB };

fn reservation(budget: &Arc<Budget>, caller: &str) -> Reservation {
    Reservation::new(budget, LIMITS, caller.into())
}

#[test]
fn each_caller_leaves_room_for_the_next() {
    let budget = Arc::default();
    let take_all = |caller| {
        let memory = reservation(&budget, caller);
        while memory.try_grow(MIB / 2).is_ok() {}
        memory
    };
    let held = ["a", "b", "c"].map(take_all);
    assert_eq!(held.each_ref().map(Reservation::bytes), [40 * MIB, 18 * MIB, 9 * MIB / 2]);
    assert_eq!(reservation(&budget, "d").try_grow(MIB), Ok(()));

    let key = "limits.caller_memory";
    assert_eq!(held[0].try_grow(1), Err(Shortage::TooLarge { most: 40 * MIB, key }));
    assert_eq!(reservation(&budget, "a").try_grow(MIB), Err(Shortage::Caller { key }));
    assert_eq!(reservation(&budget, "b").try_grow(1), Err(Shortage::Process));
}

#[test]
fn a_callers_small_requests_get_by_its_large_ones() {
    let budget = Arc::default();
    let large = reservation(&budget, "a");
    large.try_grow(40 * MIB).unwrap();
    let small = std::iter::repeat_with(|| reservation(&budget, "a"));
    let fitting: Vec<_> = small.take_while(|small| small.try_grow(MIB / 8).is_ok()).collect();
    assert_eq!(fitting.len(), 40);
}

#[test]
fn bytes_go_back_with_their_last_holder() {
    let budget = Arc::default();
    let memory = reservation(&budget, "a");
    memory.try_grow(100).unwrap();
    memory.shrink_to(70);
    let (clone, part) = (memory.clone(), memory.split_off(30));
    drop(memory);
    assert_eq!((budget.reserved(), clone.bytes(), part.bytes()), (70, 40, 30));
    drop(clone);
    assert_eq!(budget.reserved(), 30);
    drop(part);
    assert_eq!(budget.reserved(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_memory_but_not_for_long() {
    let budget = Arc::default();
    let (first, second) = (reservation(&budget, "a"), reservation(&budget, "a"));
    first.try_grow(30 * MIB).unwrap();
    assert!(matches!(second.grow(30 * MIB).await, Err(Shortage::Caller { .. })));
    let give_back = async move {
        sleep(Duration::from_secs(1)).await;
        drop(first);
    };
    assert_eq!(tokio::join!(second.grow(30 * MIB), give_back).0, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn requests_that_wait_for_each_others_memory_do_not_all_give_up() {
    fastrand::seed(1);
    let budget = Arc::default();
    let burst = (0..).map(|caller| reservation(&budget, &caller.to_string()));
    let holders: Vec<_> = burst.take_while(|memory| memory.try_grow(MIB).is_ok()).collect();
    let count = holders.len();
    let growing = holders.into_iter().map(async |memory| memory.grow(MIB).await.map(|()| memory));
    let grown = join_all(growing).await.into_iter().flatten().count();
    assert!(grown >= count * 2 / 5, "{grown} of {count}");
}

#[tokio::test(start_paused = true)]
async fn one_callers_reads_queue_behind_each_other_only() {
    let budget = Arc::default();
    let (busy, other) = (reservation(&budget, "a"), reservation(&budget, "b"));
    let _turns = tokio::join!(busy.turn_to_read(), busy.turn_to_read(), busy.turn_to_read());
    assert_eq!(reservation(&budget, "a").turn_to_read().await.err(), Some(Shortage::Queue));
    assert!(other.turn_to_read().await.is_ok());
}

#[tokio::test]
async fn work_leaves_its_worker_while_it_is_large() {
    let memory = reservation(&Arc::default(), "a");
    let worker = thread::current().id();
    let own = memory.clone();
    let work = async move {
        let is_on_worker = || thread::current().id() == worker;
        own.grow(1000).await.unwrap();
        assert!(is_on_worker());
        own.grow(2 * MIB).await.unwrap();
        assert!(!is_on_worker());
        sleep(Duration::from_millis(1)).await;
        assert!(!is_on_worker());
        own.set_at_rest(2 * MIB);
        sleep(Duration::from_millis(20)).await;
        is_on_worker()
    };
    assert!(off_worker_when_large(memory, Box::pin(work)).await);
}

#[tokio::test]
async fn large_work_is_dropped_with_its_request() {
    let memory = reservation(&Arc::default(), "a");
    memory.try_grow(2 * MIB).unwrap();
    let ((began, has_begun), (alive, is_dropped)) = (oneshot::channel(), oneshot::channel::<()>());
    let work = async move {
        let _alive = alive;
        began.send(()).unwrap();
        std::future::pending::<()>().await;
    };
    tokio::select! { () = off_worker_when_large(memory, Box::pin(work)) => {}, _ = has_begun => {} }
    assert!(is_dropped.await.is_err());
}

#[test]
fn the_limits_of_both_kinds_of_control_group_are_found() {
    let root = tempfile::TempDir::new().unwrap();
    for (file, limit) in
        [("pod/app/memory.max", "max\n"), ("pod/memory.max", "500\n"), ("memory/memory.limit_in_bytes", "700\n")]
    {
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, limit).unwrap();
    }
    assert_eq!(machine::group_limits(root.path(), "0::/pod/app\n"), [500]);
    assert_eq!(machine::group_limits(root.path(), "5:cpu:/pod\n4:memory:/docker/1f\n"), [700]);
}
