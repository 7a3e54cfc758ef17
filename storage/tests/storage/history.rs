//! The history's readers and its upkeep, against a model that knows every row.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::sizing::Retention;
use centrifuge_schemas::{JobId, JobOutcome, Origin, Reason, Selector, State, Timestamp, Transition};
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::{self, Archive};
use centrifuge_storage::history::{self, CountQuery, Group, GroupBy, History, HistorySink, SearchQuery, Upkeep};
use centrifuge_storage::markers::{self, Markers, Replays, WAITING};
use centrifuge_storage::sink::Sink;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const HOUR: Duration = Duration::from_hours(1);
const ALWAYS: std::ops::Range<Timestamp> = Timestamp::ZERO..Timestamp::NEVER;

fn at(minutes: u64) -> Timestamp {
    Timestamp::from_micros(1_800_000_000_000_000) + Duration::from_mins(minutes)
}

/// After all that the tests write.
fn now() -> Timestamp {
    at(100 * 60)
}

fn outcome(number: u128, accepted: u64, finished: u64, state: State) -> JobOutcome {
    let reason = (state != State::Succeeded).then_some(Reason::Refused);
    JobOutcome {
        event_type: None,
        order_key: None,
        id: JobId::new(at(accepted), number.to_be_bytes()),
        source: format!("shop-{}", number % 3).into(),
        destination: "crm".into(),
        idempotency_key: number.is_multiple_of(2).then(|| format!("key-{number}")),
        created_at: at(accepted),
        replay_of: None,
        origin: None,
        trace_id: None,
        before: vec![Transition::new(State::AwaitingScheduling, at(accepted), 0)],
        end: Transition { reason, ..Transition::new(state, at(finished), 1) },
    }
}

struct Store {
    archive: Arc<dyn Archive>,
    folder: tempfile::TempDir,
}

impl Store {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { archive: archive::open(folder.path().to_str().unwrap(), None).unwrap(), folder }
    }

    fn history(&self, retention: Retention) -> Arc<History> {
        Arc::new(History::new(self.archive.clone(), retention))
    }

    async fn write(&self, outcomes: &[JobOutcome]) {
        let outcomes: Vec<_> = outcomes.iter().cloned().map(Arc::new).collect();
        HistorySink::new(self.archive.clone(), Retention::default()).write(&outcomes).await.unwrap();
    }

    async fn keys(&self) -> Vec<String> {
        self.archive.list("history/", None).await.unwrap()
    }

    /// Every page.
    async fn search(&self, mut query: SearchQuery) -> Result<Vec<JobOutcome>, StorageError> {
        let (history, mut all) = (self.history(Retention::default()), Vec::new());
        loop {
            let found = history::search(&history, &query, now()).await?;
            assert!(found.outcomes.len() <= query.limit);
            all.extend(found.outcomes);
            query.after = found.next;
            if query.after.is_none() {
                return Ok(all);
            }
        }
    }

    async fn count(&self, query: &CountQuery) -> (history::Counts, BTreeMap<Group, history::Counts>) {
        history::count(&self.history(Retention::default()), query, now()).await.unwrap()
    }
}

fn any() -> SearchQuery {
    let (id, idempotency_key, order_key, selector, state, after) = Default::default();
    SearchQuery { id, idempotency_key, order_key, selector, state, window: ALWAYS, after, limit: 7 }
}

fn all_events() -> CountQuery {
    CountQuery {
        selector: Selector::default(),
        window: ALWAYS,
        late_after: HOUR,
        group_by: None,
        replaying: HashSet::new(),
    }
}

fn full_outcome() -> JobOutcome {
    let failed = |attempt, excerpt: &str| Transition {
        status: Some(503),
        error: Some("busy 🙃".into()),
        excerpt: Some(excerpt.into()),
        retry_at: Some(at(3)),
        not_before: Some(at(2)),
        traced: true,
        ..Transition::new(State::AwaitingRetry, at(1), attempt)
    };
    let mut full = outcome(2, 0, 5, State::Discarded);
    full.before.extend([failed(1, "<b>first</b>"), failed(2, "second")]);
    let origin = Some(Origin { topic: "a.b".into(), partition: 3, offset: 300 });
    JobOutcome { origin, trace_id: Some(7), replay_of: Some(outcome(9, 0, 0, State::Archived).id), ..full }
}

#[tokio::test]
async fn every_field_comes_back_and_format_1_keeps_opening() {
    let (store, written) = (Store::new(), [full_outcome(), outcome(1, 0, 1, State::Succeeded)]);
    let typed = [JobOutcome { event_type: Some("order.paid".into()), ..full_outcome() }, written[1].clone()];
    store.write(&typed).await;
    assert_eq!(store.search(any()).await.unwrap(), typed);

    let frozen = archive::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/storage/history-1"), None).unwrap();
    let found = history::search(&History::new(frozen.clone(), Retention::default()), &any(), now()).await.unwrap();
    assert_eq!(found.outcomes, written);
    let first_id = full_outcome().replay_of.unwrap();
    let replays = Replays::read(&*frozen, at(0), Some(&[first_id].into())).await.unwrap();
    assert_eq!(replays.of(&first_id), [(full_outcome().id, State::Discarded)]);
}

/// Jobs over ten hours, some of them late, twice, or with an id from another year. Returns the copy that counts of each.
async fn fill(store: &Store, random: &mut SmallRng) -> Vec<JobOutcome> {
    let (mut rows, mut winners) = (Vec::new(), Vec::new());
    for number in 0..600 {
        let accepted = random.random_range(0..600);
        let state = [State::Succeeded, State::Succeeded, State::Discarded][random.random_range(0..3)];
        let mut job = outcome(number, accepted, accepted + [0, 1, 200][random.random_range(0..3)], state);
        if random.random_bool(0.02) {
            job.id = JobId::new([Timestamp::ZERO, at(1_000_000)][random.random_range(0..2)], number.to_be_bytes());
        }
        if random.random_bool(0.1) {
            let later = random.random_range(0..90) * 60_000_000 + job.end.at.as_micros();
            rows.push(JobOutcome {
                end: Transition { at: Timestamp::from_micros(later), ..job.end.clone() },
                ..job.clone()
            });
        }
        rows.push(job.clone());
        winners.push(job);
    }
    rows.sort_by_key(|job| job.end.at);
    for some in rows.chunks(20) {
        store.write(some).await;
    }
    winners.sort_by_key(|job| Reverse(job.id));
    winners
}

#[tokio::test]
async fn searches_and_counts_see_each_job_once_before_and_after_a_merge() {
    for seed in 0..2 {
        let (store, mut random) = (Store::new(), SmallRng::seed_from_u64(seed));
        let jobs = fill(&store, &mut random).await;
        for is_merged in [false, true] {
            let selector = Selector { source: Some("shop-1".into()), destination: Some("crm".into()) };
            let having =
                |wanted: &dyn Fn(&JobOutcome) -> bool| Vec::from_iter(jobs.iter().filter(|job| wanted(job)).cloned());
            assert_eq!(store.search(SearchQuery { limit: 50, ..any() }).await.unwrap(), jobs);
            let query = SearchQuery { selector: selector.clone(), state: Some(State::Discarded), ..any() };
            let expected = having(&|job| &*job.source == "shop-1" && job.end.state == State::Discarded);
            assert_eq!(store.search(query).await.unwrap(), expected);
            for job in jobs.iter().step_by(60) {
                let by_key = SearchQuery { idempotency_key: Some(job.key()), ..any() };
                for query in [by_key, SearchQuery { id: Some(job.id), limit: 1, ..any() }] {
                    assert_eq!(store.search(query).await.unwrap(), std::slice::from_ref(job));
                }
            }
            let window = at(random.random_range(100..300))..at(random.random_range(300..700));
            let (total, _) = store.count(&CountQuery { selector, window: window.clone(), ..all_events() }).await;
            let counted = having(&|job| &*job.source == "shop-1" && window.contains(&job.end.at));
            let succeeded = counted.iter().filter(|job| job.end.state == State::Succeeded);
            let late = succeeded.clone().filter(|job| job.end.at.since(job.created_at) > HOUR).count();
            let expected = [succeeded.clone().count(), late, counted.len() - succeeded.count()];
            assert_eq!([total.succeeded, total.late, total.discarded].map(|it| it as usize), expected, "seed {seed}");
            if !is_merged {
                assert_eq!(Upkeep::new(store.history(Retention::default())).round(now()).await, Ok(false));
                let hours: HashSet<_> = store.keys().await.iter().map(|key| key[..35].to_owned()).collect();
                assert_eq!(store.keys().await.len(), hours.len());
            }
        }
    }
}

#[tokio::test]
async fn an_event_counts_once_by_how_its_last_replay_ended_and_is_late_from_its_first_acceptance() {
    let (store, day) = (Store::new(), 24 * 60);
    let firsts = [0, 1, 2].map(|number| outcome(number * 3, 0, 1, State::Discarded));
    let replay = |first: &JobOutcome, number, at, state| JobOutcome {
        replay_of: Some(first.id),
        ..outcome(number, at, at, state)
    };
    store.write(&firsts).await;
    store.write(&[replay(&firsts[0], 30, day, State::Archived), replay(&firsts[1], 33, day, State::Archived)]).await;
    store.write(&[replay(&firsts[0], 36, 2 * day, State::Succeeded)]).await;
    // Sending it again undoes no delivery.
    store.write(&[replay(&firsts[0], 39, 3 * day, State::Discarded)]).await;
    let figures = |counts: &history::Counts| {
        [counts.succeeded, counts.succeeded_after_retry, counts.late, counts.discarded, counts.archived]
    };
    let by_day = [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1], [1, 1, 1, 0, 0]];
    let (total, days) = store.count(&CountQuery { group_by: Some(GroupBy::Period(24 * HOUR)), ..all_events() }).await;
    assert_eq!((figures(&total), Vec::from_iter(days.values().map(figures))), ([1; 5], by_day.to_vec()));
    for (start, expected) in (0..).step_by(day as usize).zip(by_day) {
        let (total, _) = store.count(&CountQuery { window: at(start)..at(start + day), ..all_events() }).await;
        assert_eq!(figures(&total), expected);
        assert_eq!(total.delivery.quantile(0.5), (expected[0] > 0).then_some(Duration::from_secs(173_000)));
    }
    let (total, _) = store.count(&CountQuery { replaying: [firsts[2].id].into(), ..all_events() }).await;
    assert_eq!((total.discarded, total.replaying), (0, 1));
}

#[tokio::test]
async fn the_oldest_go_first_by_age_and_by_size_and_markers_stay() {
    let store = Store::new();
    for hour in 90..96 {
        let job = outcome(hour.into(), hour * 60, hour * 60, State::Succeeded);
        store.write(&[JobOutcome { replay_of: Some(full_outcome().id), ..job }]).await;
    }
    let newest = store.archive.objects("history/", None).await.unwrap().split_off(4).iter().map(|it| it.size).sum();
    for (retain, max_bytes, left) in [(HOUR * 17 / 2, None, 4), (HOUR * 99, Some(newest), 2), (Duration::ZERO, None, 0)]
    {
        let history = store.history(Retention { retain, max_bytes });
        let mut upkeep = Upkeep::new(history.clone());
        assert_eq!(upkeep.overdue(now()).await.unwrap().is_some(), max_bytes.is_none());
        upkeep.round(now()).await.unwrap();
        assert_eq!(upkeep.overdue(now()).await, Ok(None));
        assert_eq!(store.keys().await.len(), left);
        assert_eq!(history.start(now()).await, Ok((left > 0).then(|| at((96 - left as u64) * 60))));
    }
    assert!(!store.folder.path().join("history/v1").exists());
    assert_eq!(Replays::read(&*store.archive, at(0), None).await.unwrap().of(&full_outcome().id).len(), 6);
}

#[tokio::test]
async fn a_damaged_object_is_named_and_never_merged_and_a_newer_format_is_refused() {
    let store = Store::new();
    store.write(&[full_outcome()]).await;
    store.write(&[outcome(1, 0, 1, State::Succeeded)]).await;
    let key = store.keys().await.remove(0);
    let sound = store.archive.get(&key).await.unwrap().to_vec();
    for damaged in [[&sound[..40], &[!sound[40]], &sound[41..]].concat(), sound[..sound.len() / 2].to_vec(), Vec::new()]
    {
        store.archive.put(&key, damaged.into()).await.unwrap();
        let errors = [
            store.search(any()).await.err(),
            Upkeep::new(store.history(Retention::default())).round(now()).await.err(),
        ];
        assert!(
            errors.iter().all(|error| matches!(error, Some(StorageError::Damaged(text)) if text.contains(&key))),
            "{errors:?}"
        );
        assert_eq!(store.keys().await.len(), 2);
    }
    store.archive.put(&key, sound.into()).await.unwrap();
    store.archive.put("history/v2/anything", "".into()).await.unwrap();
    assert!(
        store
            .search(any())
            .await
            .unwrap_err()
            .to_string()
            .contains("history/v2 has a format that this release does not")
    );
}

#[tokio::test]
async fn a_replays_end_overrules_its_publishing_whichever_marker_comes_first() {
    let (store, ids) = (Store::new(), [1, 2, 3, 4].map(|number| outcome(number, 0, 0, State::Succeeded).id));
    for (minute, first_id, replay, state) in [(1, 0, 2, State::Succeeded), (2, 0, 2, WAITING), (3, 1, 3, WAITING)] {
        let mut markers = Markers::default();
        markers.add(ids[first_id], ids[replay], state);
        markers.write(&*store.archive, at(minute)).await.unwrap();
    }
    let replays = Replays::read(&*store.archive, at(0), None).await.unwrap();
    assert_eq!(
        (replays.of(&ids[0]), Vec::from_iter(markers::waiting(&*store.archive, at(0)).await.unwrap())),
        (&[(ids[2], State::Succeeded)][..], vec![ids[1]])
    );
}

#[tokio::test]
async fn a_job_that_was_delivered_is_not_listed_by_its_refused_duplicate() {
    let store = Store::new();
    store.write(&[outcome(1, 0, 1, State::Succeeded)]).await;
    store.write(&[outcome(1, 0, 90, State::Discarded), outcome(2, 0, 90, State::Discarded)]).await;
    let found = store.search(SearchQuery { state: Some(State::Discarded), ..any() }).await.unwrap();
    assert_eq!(found, [outcome(2, 0, 90, State::Discarded)]);
}
