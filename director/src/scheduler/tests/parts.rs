//! The parts, each by itself.

use std::time::Duration;

use centrifuge_schemas::{JobId, Name, Timestamp};

use super::world::expect;
use crate::scheduler::attempt::{Attempt, Feedback, Ticket};
use crate::scheduler::baseline::{Baseline, Health};
use crate::scheduler::concurrency::Concurrency;
use crate::scheduler::crowding::Crowding;
use crate::scheduler::departures::Departures;
use crate::scheduler::groups::Group;
use crate::scheduler::hanging::HangDetector;
use crate::scheduler::learned_rate::LearnedRate;
use crate::scheduler::pool::Pool;
use crate::scheduler::rate::TokenBucket;
use crate::scheduler::recovery::RecoveryDetector;
use crate::scheduler::retry_budget::RetryBudget;
use crate::scheduler::tuning::Tuning;
use crate::scheduler::turns::{Place, Resource, Turn, Turns};
use crate::scheduler::window::{AdmissionWindow, MinFilter};
use crate::scheduler::{Capacity, Entry, Exit, Generation};

fn at(millis: u64) -> Timestamp {
    Timestamp::ZERO + Duration::from_millis(1_000_000 + millis)
}

fn reply(status: u16, started: u64, now: u64) -> Feedback {
    let (started, now, latency) = (at(started), at(now), Duration::from_millis(now - started));
    Feedback { started, now, latency, status: Some(status), failed: status != 200, ..Feedback::default() }
}

fn entry(size: u32) -> Entry {
    let (id, generation) = (JobId::new(Timestamp::ZERO, [0; 16]), Generation(0));
    Entry {
        id,
        place: Default::default(),
        generation,
        attempts: 1,
        size,
        created_at: at(0),
        expire_at: Timestamp::NEVER,
        waiting_since: at(0),
    }
}

fn turns(groups: &[usize]) -> Turns {
    let mut turns = Turns::default();
    groups.iter().enumerate().for_each(|(queue, group)| turns.add(queue, Group::of_destination(*group)));
    turns
}

#[test]
fn a_backlog_of_retries_does_not_slow_anothers_few() {
    let mut crowding = Crowding::default();
    crowding.on_first_attempt(Duration::from_millis(5), at(0));
    (0..200).for_each(|number| assert!(!crowding.on_retry(usize::from(number < 5), at(1))));
    assert_eq!([0, 1].map(|destination| crowding.on_retry(destination, at(30))), [true, false]);
    assert!(!crowding.on_retry(0, at(60)));
}

#[test]
fn groups_alternate_and_a_queue_gets_one_turn_however_often_it_is_woken() {
    let mut turns = turns(&[1, 1, 1, 3]);
    [0, 0, 1, 2, 3].into_iter().for_each(|queue| turns.wake(Turn::Queue(queue)));
    assert!(std::iter::from_fn(|| turns.next()).eq([0, 3, 1, 2].map(Turn::Queue)));
}

#[test]
fn a_line_alternates_between_its_lanes_and_keeps_its_queues_from_being_removed() {
    let (mut turns, line) = (turns(&[1; 5]), Resource::Limit(0));
    let joins = [(0, Place::Back), (0, Place::Back), (1, Place::Back), (2, Place::Front)];
    for (queue, place) in joins.into_iter().chain([(3, Place::Express), (4, Place::Express)]) {
        turns.join(line, queue, place);
    }
    assert_eq!((turns.next(), turns.next(), turns.remove(0)), (Some(Turn::Line(line)), None, false));
    assert!(std::iter::from_fn(|| turns.first_in(line).inspect(|_| turns.serve(line))).eq([3, 2, 4, 0, 1]));
    assert!(turns.remove(0));
}

#[test]
fn the_earliest_timer_counts_and_goes_with_its_queue() {
    let mut turns = turns(&[1, 1]);
    [(0, 30), (0, 10), (0, 20), (1, 40)].into_iter().for_each(|(queue, ms)| turns.wake_at(Turn::Queue(queue), at(ms)));
    turns.fire_timers(at(10));
    assert_eq!((turns.next(), turns.next_timer()), (Some(Turn::Queue(0)), Some(at(40))));
    assert!(turns.remove(1) && turns.next_timer().is_none());
}

#[test]
fn a_token_bucket_saves_up_no_more_than_its_burst() {
    let mut bucket = TokenBucket::new(1000.0, at(0));
    let mut taken = 0;
    while bucket.check(at(5000)).is_ok() {
        bucket.take(at(5000));
        taken += 1;
    }
    assert_eq!((taken, bucket.check(at(5000))), (21, Err(at(5001))));
}

#[test]
fn steady_failures_become_the_baseline() {
    let mut baseline = Baseline::default();
    let mut judge = |failures| {
        (0..100).for_each(|reply| baseline.count(reply < failures));
        baseline.judge(true)
    };
    assert!(matches!(judge(30), Health::Worse(_)));
    assert_eq!([30; 10].map(&mut judge)[9], Health::Usual);
    assert_eq!(judge(70), Health::Down);
}

/// Uses the whole limit once, and returns the next.
fn round_trip(concurrency: &mut Concurrency, started: u64, millis: u64) -> u32 {
    let limit = concurrency.limit();
    assert!(concurrency.check(limit - 1).is_ok() && concurrency.check(limit).is_err());
    (0..limit).for_each(|_| concurrency.on_end(&reply(200, started, started + millis)));
    concurrency.limit()
}

#[test]
fn concurrency_doubles_then_holds_then_shrinks_as_replies_slow_down() {
    let mut concurrency = Concurrency::default();
    assert_eq!([100, 100, 200, 400].map(|millis| round_trip(&mut concurrency, 0, millis)), [16, 32, 32, 28]);
}

#[test]
fn timeouts_halve_concurrency_once_for_each_round_trip() {
    let mut concurrency = Concurrency::default();
    let limits = [0, 0, 100].map(|started| {
        concurrency.on_end(&Feedback { status: None, timed_out: true, ..reply(500, started, started + 100) });
        concurrency.limit()
    });
    assert_eq!(limits, [4, 4, 2]);
}

#[test]
fn a_learned_rate_begins_at_the_rate_that_was_accepted() {
    let mut rate = LearnedRate::default();
    (0..5000).for_each(|ms| rate.on_end(&reply(200, ms, ms), 1));
    assert!(!rate.is_active());
    rate.on_end(&reply(429, 5000, 5000), 1);
    rate.on_start(at(5000));
    assert!(rate.check(at(5000)).is_err() && rate.check(at(5002)).is_ok());
}

#[test]
fn failing_retries_get_their_ratio_of_the_first_attempts_or_else_probes() {
    for (first_attempts, expected) in [(0, 9..=11), (1, 115..=125)] {
        let (mut budget, mut retries) = (RetryBudget::default(), 0);
        for ms in 0..10_000 {
            (0..first_attempts).for_each(|_| budget.on_first_attempt(at(ms)));
            if budget.check(at(ms)).is_ok() {
                budget.on_start(at(ms));
                budget.on_end(&reply(500, ms, ms));
                retries += u32::from(ms >= 9000);
            }
        }
        assert!(expected.contains(&retries), "{retries} in the last second");
    }
}

/// Retries as often as the budget allows in this time, and returns how often that was. `fails` gets their numbers.
fn spend(budget: &mut RetryBudget, millis: impl Iterator<Item = u64>, fails: impl Fn(u32) -> bool) -> f64 {
    let mut retries = 0;
    for ms in millis {
        while budget.check(at(ms)).is_ok() {
            budget.on_start(at(ms));
            budget.on_end(&reply(if fails(retries) { 503 } else { 200 }, ms, ms));
            retries += 1;
        }
    }
    retries.into()
}

#[test]
fn retries_triple_each_second_from_the_moment_an_outage_ends() {
    let mut budget = RetryBudget::default();
    spend(&mut budget, 0..1000, |_| true);
    let [first, second] = [1000..2000, 2000..3000].map(|millis| spend(&mut budget, millis, |_| false));
    expect("growth", second / first, 2.5..=3.5);
}

#[test]
fn a_few_failures_cut_the_retries_a_little() {
    let mut budget = RetryBudget::default();
    spend(&mut budget, 0..3000, |_| false);
    let before = spend(&mut budget, 3000..3100, |retry| retry % 25 == 0);
    spend(&mut budget, 3100..3300, |_| false);
    expect("rate", spend(&mut budget, 3300..3400, |_| false) / before, 0.8..=1.0);
}

#[test]
fn a_retry_rate_that_is_not_used_does_not_grow() {
    let mut budget = RetryBudget::default();
    spend(&mut budget, (0..5000).step_by(100), |_| false);
    expect("retries", spend(&mut budget, 5000..5100, |_| false), ..=15.0);
}

#[test]
fn recoveries_need_an_outage_and_come_ever_more_seldom() {
    let mut detector = RecoveryDetector::default();
    let mut recovers = |failures, second: u64| {
        (0..=failures).for_each(|reply| detector.count(reply < failures, &Tuning::QUEUE_RECOVERY));
        detector.take_recovery(&Tuning::QUEUE_RECOVERY, at(second * 1000))
    };
    assert!(!recovers(2, 0));
    assert!((0..20).filter(|second| recovers(3, *second)).eq([0, 2, 6, 14]));
}

#[test]
fn a_hanging_queue_keeps_its_turn_until_it_starts_and_is_cleared_by_a_prompt_end() {
    let mut hang = HangDetector::default();
    assert!(hang.check(false, false).is_ok());
    hang.on_overdue();
    hang.release(true);
    assert!(hang.check(false, true).is_err() && hang.check(true, true).is_ok() && hang.check(false, true).is_ok());
    hang.on_start();
    assert!(hang.check(false, true).is_err());
    hang.release(false);
    assert!(!hang.hanging);
}

#[test]
fn an_attempt_leaves_the_window_by_ending_or_by_age() {
    let mut window = AdmissionWindow::new(2);
    let serials = [0, 5].map(|ms| window.on_start(at(ms)));
    assert_eq!(window.check(), Err(at(25)));
    window.release(serials[1]);
    assert!(window.check().is_ok());
    window.on_start(at(10));
    window.advance(at(25));
    window.release(serials[0]);
    window.on_start(at(25));
    assert_eq!(window.check(), Err(at(35)));
}

/// A full window, after an endpoint that can answer in 200 ms has taken 250 for a while.
fn stretched_window() -> AdmissionWindow {
    let (mut window, mut latencies) = (AdmissionWindow::new(1), MinFilter::default());
    window.on_end(&reply(200, 0, 200), &mut latencies);
    (0..=750).for_each(|ms| window.on_end(&reply(200, ms, ms + 250), &mut latencies));
    window.on_start(at(1000));
    window
}

#[test]
fn the_window_stretches_little_beyond_a_delay_that_is_a_small_part_of_the_reply() {
    assert!(matches!(stretched_window().check(), Err(until) if (at(1055)..at(1065)).contains(&until)));
}

#[test]
fn the_window_does_not_stay_stretched_without_replies() {
    let mut window = stretched_window();
    window.advance(at(3000));
    window.on_start(at(3000));
    assert_eq!(window.check(), Err(at(3025)));
}

fn pool() -> Pool {
    Pool::new(Capacity { slots: 160, bytes: 16 << 20, ..Capacity::default() })
}

/// For a source that is named after its group.
fn open(pool: &mut Pool, group: usize, size: u32) -> Ticket {
    let (entry, started, paid_by) = (entry(size), at(0), None);
    let attempt = Attempt {
        queue: 0,
        entry,
        companions: Vec::new(),
        size,
        started,
        paid_by,
        hanging: false,
        untried: false,
        overdue: false,
        cancelled: false,
    };
    let serial = pool.attempts().len() as u64;
    pool.open(serial, attempt, Group::of_destination(group), &source(group))
}

fn group(destination: usize) -> Group {
    Group::of_destination(destination)
}

fn source(group: usize) -> Name {
    group.to_string().into()
}

#[test]
fn no_queue_and_no_group_gets_the_whole_pool() {
    let mut pool = pool();
    assert!(pool.has_room_for_another(group(1), 79) && !pool.has_room_for_another(group(1), 80));
    let tickets: Vec<Ticket> = (0..140).map(|_| open(&mut pool, 1, 1)).collect();
    assert!(!pool.has_room_for_first(group(1), false) && pool.has_room_for_another(group(2), 1));
    pool.close(tickets[0], group(1), &source(1));
    assert!(pool.has_room_for_first(group(1), false) && pool.get(tickets[0]).is_none());
}

#[test]
fn the_last_quarter_of_the_pool_is_for_first_attempts_and_small_jobs() {
    let (mut slots, mut bytes) = (pool(), pool());
    for group in 0..120 {
        open(&mut slots, group, 1);
        open(&mut bytes, group, 100 << 10);
    }
    assert!(slots.has_room_for_first(group(200), true) && !slots.has_room_for_another(group(200), 1));
    let fits = |size| bytes.has_room_for_size(group(200), &source(200), size);
    assert!(fits(Tuning::LARGE_JOB_BYTES) && !fits(1 << 20));
}

#[test]
fn departures_come_out_once_each() {
    let mut departures = Departures::default();
    [0, 2, 1].into_iter().for_each(|jobs| departures.push(Exit::Forgotten, 0, vec![entry(1); jobs]));
    assert_eq!(std::iter::from_fn(|| departures.pop()).count(), 3);
    assert!(departures.is_empty());
}
