use std::collections::BTreeMap;
use std::time::Duration;

use centrifuge_cluster::registry::{Condition, Holder, Role};
use centrifuge_storage::StorageError;
use tokio::time::Instant;

use super::plan::{DRAINS_PER_SERVER, Facts, GRACE_PERIOD, INCOMPLETE_TIMEOUT, Plan, SETTLE_TIME, Task};

fn facts() -> Facts {
    Facts { has_director: true, ..Facts::default() }
}

fn locked(name: &str) -> Facts {
    Facts { locks: BTreeMap::from([(name.into(), Holder { id: "d".into(), role: Role::Director })]), ..facts() }
}

fn found(jobdbs: &[(&str, Condition)]) -> Option<BTreeMap<String, Option<Condition>>> {
    Some(jobdbs.iter().map(|(name, condition)| (name.to_string(), Some(condition.clone()))).collect())
}

/// A plan whose first surveys have found these JobDBs.
fn plan(spares: usize, facts: Facts, servers: &[&[(&str, Condition)]], now: Instant) -> Plan {
    let mut plan = Plan::new(servers.len(), spares, now);
    plan.learn(facts, now);
    assert_eq!(plan.next(now).0, (0..servers.len()).map(Task::Survey).collect::<Vec<_>>());
    for (server, jobdbs) in servers.iter().enumerate() {
        plan.surveyed(server, found(jobdbs), now);
    }
    plan
}

fn disposed_at(plan: &mut Plan, now: Instant) -> Vec<String> {
    let name = |task| if let Task::Dispose(_, name, _) = task { Some(name) } else { None };
    plan.next(now).0.into_iter().filter_map(name).collect()
}

const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn spares_are_spread_over_the_servers_and_replaced_at_once() {
    let now = Instant::now();
    let mut plan = plan(2, facts(), &[&[], &[]], now);
    assert_eq!(plan.next(now).0, [Task::Create(0), Task::Create(1)]);
    plan.created(0, Some("a".into()), now);
    plan.created(1, Some("b".into()), now);
    assert_eq!(plan.next(now).0, []);
    plan.learn(locked("b"), now);
    assert!(plan.next(now).0.contains(&Task::Create(1)));
}

#[test]
fn spares_go_elsewhere_when_a_server_is_down_or_refuses() {
    let now = Instant::now();
    let mut plan = plan(1, facts(), &[&[("a", Condition::Spare)], &[], &[]], now);
    plan.surveyed(0, None, now);
    assert_eq!(plan.next(now).0, [Task::Create(1)]);
    plan.created(1, None, now);
    assert!(plan.next(now).0.contains(&Task::Create(2)));
}

#[test]
fn the_surplus_comes_from_the_server_with_the_most() {
    let now = Instant::now();
    let crowded = [("a", Condition::Spare), ("b", Condition::Spare)];
    let mut plan = plan(2, facts(), &[&crowded, &[("c", Condition::Spare)]], now);
    assert_eq!(disposed_at(&mut plan, now + GRACE_PERIOD), ["b"]);
    assert!(disposed_at(&mut plan, now + GRACE_PERIOD * 2).is_empty());
}

#[test]
fn a_retiring_server_loses_its_spares_and_gets_none() {
    let now = Instant::now();
    let mut plan = plan(1, Facts { retiring: [0].into(), ..facts() }, &[&[("a", Condition::Spare)], &[]], now);
    assert_eq!(plan.next(now + GRACE_PERIOD).0, [Task::Dispose(0, "a".into(), Condition::Spare), Task::Create(1)]);
}

#[test]
fn each_condition_has_its_own_wait() {
    let now = Instant::now();
    let newer = Condition::Unreadable(StorageError::Invalid("newer".into()));
    let jobdbs =
        [("sealed", Condition::Sealed), ("used", Condition::Used), ("stump", Condition::Incomplete), ("newer", newer)];
    let mut plan = plan(0, facts(), &[&jobdbs], now);
    assert_eq!(plan.next(now), (vec![Task::Dispose(0, "sealed".into(), Condition::Sealed)], now + GRACE_PERIOD));
    assert!(disposed_at(&mut plan, now + GRACE_PERIOD - MOMENT).is_empty());
    assert_eq!(disposed_at(&mut plan, now + GRACE_PERIOD), ["used"]);
    assert!(disposed_at(&mut plan, now + INCOMPLETE_TIMEOUT - MOMENT).is_empty());
    assert_eq!(disposed_at(&mut plan, now + INCOMPLETE_TIMEOUT * 100), ["stump"]);
}

#[test]
fn owners_get_time_to_come_back_after_an_outage() {
    let now = Instant::now();
    let jobdbs = [("back", Condition::Used), ("dead", Condition::Used)];
    let mut plan = plan(0, Facts { recovered_at: Some(now), ..facts() }, &[&jobdbs], now);
    assert!(disposed_at(&mut plan, now + SETTLE_TIME - MOMENT).is_empty());
    plan.learn(Facts { recovered_at: Some(now), ..locked("back") }, now + SETTLE_TIME - MOMENT);
    assert_eq!(disposed_at(&mut plan, now + SETTLE_TIME), ["dead"]);
}

#[test]
fn without_a_director_an_unsealed_jobdb_is_left_for_adoption() {
    let now = Instant::now();
    let mut plan = plan(0, Facts::default(), &[&[("used", Condition::Used)]], now);
    assert!(disposed_at(&mut plan, now + INCOMPLETE_TIMEOUT).is_empty());
}

#[test]
fn a_busy_server_does_not_use_up_another_servers_drains() {
    let now = Instant::now();
    let names: Vec<_> = (0..20).map(|number| format!("busy{number}")).collect();
    let busy: Vec<_> = names.iter().map(|name| (name.as_str(), Condition::Sealed)).collect();
    let mut plan = plan(0, facts(), &[&busy, &[("other", Condition::Sealed)]], now);
    let started = disposed_at(&mut plan, now);
    assert_eq!(started.len(), DRAINS_PER_SERVER + 1);
    assert!(started.contains(&"other".to_owned()));
}

#[test]
fn a_jobdb_that_waits_for_a_drain_is_sealed_meanwhile_and_only_once() {
    let now = Instant::now();
    let names: Vec<_> = (0..DRAINS_PER_SERVER).map(|number| format!("busy{number}")).collect();
    let mut jobdbs: Vec<_> = names.iter().map(|name| (name.as_str(), Condition::Sealed)).collect();
    jobdbs.push(("dead", Condition::Sealed));
    let mut plan = plan(0, facts(), &[&jobdbs], now);
    let seal = Task::Seal(0, "dead".into(), Condition::Sealed);
    for (round, has_succeeded) in [(0, false), (1, true)] {
        let now = now + GRACE_PERIOD * round;
        assert!(plan.next(now).0.contains(&seal));
        plan.disposed(0, "dead", has_succeeded, now);
        plan.surveyed(0, found(&jobdbs), now);
    }
    let later = now + GRACE_PERIOD * 2;
    assert!(!plan.next(later).0.contains(&seal));
    plan.disposed(0, "busy0", false, later);
    assert_eq!(disposed_at(&mut plan, later), ["dead"]);
}
