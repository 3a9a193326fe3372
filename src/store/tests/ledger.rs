//! The cases of the suite for usage, budgets and the audit trail.

use super::{ODD, adding, file, lease, run};
use crate::clock::{DAY, Millis};
use crate::store::*;
use crate::thread::{Thread, Totals};

pub fn counter(account: &str, day: i64) -> Counter {
    Counter { account: account.into(), day }
}

pub fn charge(caller: &str, day: i64, tokens: i64) -> Charge {
    let used = Totals { runs: 1, input_tokens: tokens - 1, output_tokens: 1, cost: 0.25, ..Totals::default() };
    let counters = vec![counter(caller, day), counter(&format!("month/{caller}"), 30)];
    Charge { day, caller: caller.into(), agent: "a".into(), tier: String::new(), model: ODD.into(), used, counters }
}

pub fn event(at: Millis, caller: &str) -> AuditEvent {
    AuditEvent {
        id: format!("{at:03}"),
        at,
        action: "approval".into(),
        caller: caller.into(),
        thread: Some(ODD.into()),
        run: Some(ODD.into()),
        details: "{}".into(),
        ..AuditEvent::default()
    }
}

async fn usage(store: &dyn Store, days: Days, caller: Option<&str>, by: &[Dimension]) -> Vec<UsageRow> {
    let query = UsageQuery { days, caller: caller.map(Into::into), by: by.to_vec(), limit: 99 };
    let mut rows = store.usage(query).await.unwrap();
    rows.sort_by(|a, b| a.key.cmp(&b.key));
    rows
}

pub async fn all_of(store: &dyn Store) -> (Vec<UsageRow>, Vec<AuditEvent>) {
    (usage(store, Days::ALL, None, &Dimension::ALL).await, store.audit(AuditQuery::newest(99)).await.unwrap())
}

pub async fn charges_that_race_all_count(store: &dyn Store) {
    futures_util::future::try_join_all((0..200).map(|_| store.charge(charge(ODD, 9, 10), 0))).await.unwrap();
    let used = usage(store, Days::ALL, None, &[]).await[0].used;
    assert_eq!((used.runs, used.tokens(), used.cost), (200, 2000, 50.0));
    assert_eq!(store.tokens_spent(&[&counter(ODD, 9)]).await.unwrap(), [2000]);
}

pub async fn usage_adds_up_by_any_dimension(store: &dyn Store) {
    assert_eq!(usage(store, Days::ALL, None, &[]).await, []);
    for (caller, day, tokens) in [("x", 1, 10), ("x", 2, 20), ("y", 2, 300), ("y", 3, 4000)] {
        store.charge(charge(caller, day, tokens), 0).await.unwrap();
    }
    let sums = async |first, last, caller, by: &[Dimension]| {
        let rows = usage(store, Days { first, last }, caller, by).await;
        rows.iter().map(|row| format!("{}={}", row.key.join("/"), row.used.tokens())).collect::<Vec<_>>()
    };
    assert_eq!(sums(1, 3, None, &[Dimension::Caller]).await, ["x=30", "y=4300"]);
    assert_eq!(sums(2, 2, None, &[Dimension::Agent, Dimension::Tier]).await, ["a/=320"]);
    assert_eq!(sums(0, 9, Some("y"), &[Dimension::Day]).await, ["2=300", "3=4000"]);
    assert_eq!(sums(0, 9, None, &[Dimension::Model]).await, [format!("{ODD}=4330")]);
    store.tidy(10 * DAY).await.unwrap();
    assert_eq!(store.tokens_spent(&[&counter("x", 2), &counter("month/x", 30)]).await.unwrap(), [0, 30]);
    assert_eq!(sums(0, 9, None, &[]).await, ["=4330"]);
}

pub async fn events_are_stored_once_and_only_with_their_write(store: &dyn Store) {
    let with_event = |at| Write { audit: vec![event(at, ODD)], ..adding(&Thread::new("t", "o", "a"), &["m"]) };
    assert_eq!(store.begin(with_event(1), lease("k")).await.unwrap(), Begun::Yes);
    assert_eq!(store.begin(with_event(2), lease("k2")).await.unwrap(), Begun::Conflict);
    store.record(vec![event(1, ODD)], 0).await.unwrap();
    assert_eq!(all_of(store).await.1, [event(1, ODD)]);
}

pub async fn events_are_filtered_paged_and_swept(store: &dyn Store) {
    let about_x = AuditEvent { owner: Some("x".into()), action: "erasure".into(), thread: None, ..event(3, "y") };
    store.record(vec![event(1, "x"), event(2, "y"), about_x, event(4, "x")], 0).await.unwrap();
    let times = async |query| store.audit(query).await.unwrap().iter().map(|event| event.at).collect::<Vec<_>>();
    let all = || AuditQuery::newest(9);
    assert_eq!(times(AuditQuery { caller: Some("x".into()), ..all() }).await, [4, 3, 1]);
    assert_eq!(times(AuditQuery { action: Some("erasure".into()), ..all() }).await, [3]);
    assert_eq!(times(AuditQuery { thread: Some(ODD.into()), from: 2, ..all() }).await, [4, 2]);
    assert_eq!(times(AuditQuery { before: (4, "004".into()), ..AuditQuery::newest(2) }).await, [3, 2]);
    assert_eq!((store.sweep_audit(4, 2).await.unwrap(), store.sweep_audit(4, 2).await.unwrap()), (2, 1));
    assert_eq!(times(all()).await, [4]);
}

pub async fn a_pseudonym_replaces_one_caller_everywhere(store: &dyn Store) {
    let lookalike = format!("x{ODD}");
    for caller in [ODD, &lookalike] {
        store.charge(charge(caller, 9, 10), 0).await.unwrap();
    }
    let about = |owner: &str| AuditEvent { owner: Some(owner.into()), ..event(2, "operator") };
    store.record(vec![event(1, ODD), about(ODD), event(3, &lookalike)], 0).await.unwrap();
    store.pseudonymize(ODD, "erased").await.unwrap();

    let (usage, events) = all_of(store).await;
    assert_eq!(usage.iter().map(|row| &row.key[1]).collect::<Vec<_>>(), ["erased", &lookalike]);
    let bare = |event| AuditEvent { thread: None, run: None, ..event };
    assert_eq!(events, [event(3, &lookalike), bare(about("erased")), bare(event(1, "erased"))]);
    let counters = [&counter(ODD, 9), &counter(&format!("month/{ODD}"), 30), &counter(&lookalike, 9)];
    assert_eq!(store.tokens_spent(&counters).await.unwrap(), [0, 0, 10]);
}

#[test]
fn a_month_has_its_calendars_days() {
    let day = |date: &str| {
        let time = humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).unwrap();
        time.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as i64 / DAY
    };
    for (first, within, last) in
        [("2028-02-01", "2028-02-10", "2028-02-29"), ("2030-12-01", "2030-12-31", "2030-12-31")]
    {
        assert_eq!(Days::month_of(day(within)), Days { first: day(first), last: day(last) });
    }
}

pub async fn a_bill_takes_the_place_of_the_one_before(store: &dyn Store) {
    let (mut thread, run) = (Thread::new("t", "o", "a"), run());
    store.begin(Write::of_run(&thread, &run), lease("k")).await.unwrap();
    let estimate = Charge { model: String::new(), ..charge("o", 9, 500) };
    let second = Charge { used: Totals { runs: 0, ..charge("o", 9, 7).used }, ..charge("o", 9, 7) };
    let bills = [vec![estimate.clone()], vec![estimate], vec![charge("o", 9, 40)], vec![charge("o", 9, 40), second]];
    for (bill, spent) in bills.into_iter().zip([500, 500, 40, 47]) {
        thread.version += 1;
        assert!(store.save(Write { bill, ..Write::of_run(&thread, &run) }, "k", spent == 47).await.unwrap());
        assert_eq!(store.tokens_spent(&[&counter("o", 9)]).await.unwrap(), [spent]);
    }
    let rows = usage(store, Days::ALL, None, &[Dimension::Model]).await;
    let rows: Vec<_> =
        rows.iter().map(|row| (row.key[0].as_str(), row.used.runs, row.used.tokens(), row.used.cost)).collect();
    assert_eq!(rows, [(ODD, 1, 47, 0.5)]);
}

pub async fn a_commit_that_is_refused_charges_nothing(store: &dyn Store) {
    let (mut thread, run, estimate) = (Thread::new("t", "o", "a"), run(), vec![charge("o", 9, 500)]);
    let first = Write { bill: estimate.clone(), ..Write::of_run(&thread, &run) };
    assert_eq!(store.begin(first.clone(), lease("k")).await.unwrap(), Begun::Yes);
    assert_eq!(store.begin(first, lease("k2")).await.unwrap(), Begun::Conflict);

    thread.version += 1;
    let last = Write { bill: vec![charge("o", 9, 40)], booked: Some(estimate), ..Write::of_run(&thread, &run) };
    for (run_uuid, is_saved, spent) in [("k2", false, 500), ("k", true, 40), ("k", false, 40)] {
        assert_eq!(store.save(last.clone(), run_uuid, true).await.unwrap(), is_saved);
        assert_eq!(store.tokens_spent(&[&counter("o", 9)]).await.unwrap(), [spent]);
        let used = usage(store, Days::ALL, None, &[]).await[0].used;
        assert_eq!((used.runs, used.tokens()), (1, spent as i64));
    }
}

pub async fn a_fence_keeps_out_what_was_asked_for_before_it(store: &dyn Store) {
    store.fence(ODD, 100).await.unwrap();
    for (asked_at, begun, put) in [(100, Begun::Erased, Put::Erased), (101, Begun::Yes, Put::Stored)] {
        let write = Write { asked_at: Some(asked_at), ..Write::of(&Thread::new("t", ODD, "a")) };
        assert_eq!(store.begin(write, None).await.unwrap(), begun);
        assert_eq!(store.put_file(file("f", ODD), FileQuota::of_owner(9), asked_at).await.unwrap(), put);
    }
    store.charge(charge(ODD, 9, 10), 100).await.unwrap();
    let about = AuditEvent { owner: Some(ODD.into()), ..event(2, "operator") };
    store.record(vec![event(1, ODD), about], 100).await.unwrap();
    let (usage, events) = all_of(store).await;
    assert_eq!((usage[0].key[1].as_str(), usage[0].used.tokens()), ("erased:late", 10));
    assert_eq!(store.tokens_spent(&[&counter(ODD, 9)]).await.unwrap(), [0]);
    let named: Vec<_> =
        events.iter().map(|it| (it.caller.as_str(), it.owner.as_deref(), it.thread.is_some())).collect();
    assert_eq!(named, [("operator", Some("erased:late"), false), ("erased:late", None, false)]);
}
