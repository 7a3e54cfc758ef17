//! Scans, against the same filter applied in memory.

use centrifuge_schemas::{Destination, Selector, State, StoredJob, Tally};
use centrifuge_storage::jobdb::{Batch, Filter, JobDb, JobSummary, Place};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::backend::Backend;
use super::samples::{advance, batch, id, job, refs, step, stored};

super::suite!(
    every_filter_finds_exactly_its_jobs,
    a_long_history_counts_by_its_last_step,
    a_long_history_is_read_by_its_ends,
    a_history_of_many_commits_is_read_by_its_ends,
    an_empty_jobdb_has_one_page
);

async fn scan_all(db: &dyn JobDb, filter: &Filter, limit: usize) -> (Vec<JobSummary>, Tally) {
    let (mut jobs, mut finished, mut after) = (Vec::new(), Tally::default(), None);
    loop {
        let page = db.scan(filter, after, limit).await.unwrap();
        assert!(page.jobs.len() <= limit);
        jobs.extend(page.jobs);
        finished += page.finished;
        if page.next.is_none() {
            return (jobs, finished);
        }
        assert_ne!(page.next, after, "each page gets further");
        after = page.next;
    }
}

fn expected(jobs: &[StoredJob], places: &[Option<Place>], filter: &Filter) -> (Vec<JobSummary>, Tally) {
    let (mut found, mut finished) = (Vec::new(), Tally::default());
    for (stored @ StoredJob { job, created_at, expire_at, .. }, place) in jobs.iter().zip(places) {
        let last = stored.last().unwrap().clone();
        if !filter.selector.matches(&job.queue) || filter.idempotency_key.as_ref().is_some_and(|key| *key != job.key())
        {
            continue;
        }
        if filter.live_only && !last.state.is_live() {
            finished.count(last.state, last.attempt);
        } else if filter.state.is_none_or(|state| state == last.state) {
            let (queue, idempotency_key) = (job.queue.clone(), job.idempotency_key.clone());
            let (id, size, created_at, expire_at) = (job.id, job.size(), *created_at, *expire_at);
            found.push(JobSummary {
                id,
                place: place.unwrap(),
                queue,
                idempotency_key,
                order: job.order.clone(),
                created_at,
                expire_at,
                size,
                last,
            });
        }
    }
    if filter.newest_first {
        found.reverse();
    }
    (found, finished)
}

/// Its middle is mostly finished, so that scans meet both dense and sparse stretches.
fn population() -> Vec<StoredJob> {
    let mut rng = StdRng::seed_from_u64(1);
    let make = |number: u32| {
        let mut stored = job(number, |job| {
            let source = if number.is_multiple_of(97) { "rare" } else { ["a", "A", "a "].choose(&mut rng).unwrap() };
            job.queue.source = source.into();
            job.queue.destination = Destination::new(["crm", "erp"][number as usize % 2].into(), rng.random());
            job.idempotency_key = number.is_multiple_of(3).then(|| format!("key'{}", number % 300));
        });
        let states = (0..rng.random_range(0..4)).map(|attempt| step(*State::ALL.choose(&mut rng).unwrap(), attempt));
        stored.history.extend(states);
        if (500..2000).contains(&number) && !number.is_multiple_of(50) {
            stored.history.push(step(State::Succeeded, 1 + number % 2));
        }
        stored
    };
    (0..2500).map(make).collect()
}

async fn every_filter_finds_exactly_its_jobs(backend: &Backend) {
    let ((db, mut writer), jobs) = (backend.owned().await, population());
    let places = writer.commit(&Batch { jobs: jobs.clone(), ..Batch::default() }).await.unwrap();
    let of = |source: &str, destination: Option<&str>| Filter {
        selector: Selector { source: Some(source.into()), destination: destination.map(Into::into) },
        ..Filter::default()
    };
    let keyed = |key: String| Filter { idempotency_key: Some(key), ..Filter::default() };
    let filters = [
        Filter::default(),
        Filter { live_only: true, ..Filter::default() },
        Filter { state: Some(State::Discarded), ..Filter::default() },
        Filter { live_only: true, state: Some(State::Executing), ..of("a", Some("crm")) },
        Filter { state: Some(State::Succeeded), ..of("a ", None) },
        of("rare", None),
        keyed("key'30".into()),
        keyed(id(1234).to_string()),
    ];
    for filter in filters {
        for (newest_first, limit) in [(false, 150), (true, 400), (false, usize::MAX)] {
            let filter = Filter { newest_first, ..filter.clone() };
            let expected = expected(&jobs, &places, &filter);
            assert!(!expected.0.is_empty());
            assert!(scan_all(&*db, &filter, limit).await == expected, "{filter:?} in pages of {limit}");
        }
    }
    let has_its_own_key = keyed(id(1233).to_string());
    assert_eq!(scan_all(&*db, &has_its_own_key, 10).await.0, []);
}

async fn a_long_history_counts_by_its_last_step(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    let mut jobs = batch(1..=3).jobs;
    jobs[1].history.extend((1..=40_000).map(|attempt| step(State::AwaitingRetry, attempt)));
    let places = writer.commit(&Batch { jobs: jobs.clone(), ..Batch::default() }).await.unwrap();
    for newest_first in [false, true] {
        let filter = Filter { live_only: true, newest_first, ..Filter::default() };
        assert_eq!(scan_all(&*db, &filter, 1).await, expected(&jobs, &places, &filter));
    }
}

async fn a_long_history_is_read_by_its_ends(backend: &Backend) {
    let with_attempts = |attempts: [Vec<u32>; 4]| {
        let mut jobs = batch(1..=4).jobs;
        for (stored, attempts) in jobs.iter_mut().zip(attempts) {
            let steps = |attempt| [step(State::Executing, attempt), step(State::AwaitingRetry, attempt)];
            stored.history.extend(attempts.into_iter().flat_map(steps));
        }
        jobs
    };
    let (db, mut writer) = backend.owned().await;
    let jobs = with_attempts([100, 101, 9000, 300].map(|attempts| (1..=attempts).collect()));
    writer.commit(&Batch { jobs, ..Batch::default() }).await.unwrap();
    let kept = with_attempts([100, 101, 9000, 300].map(|attempts| (1..=10).chain(attempts - 89..=attempts).collect()));
    assert!(stored(&*db, 1..=4).await == kept);
}

/// Its neighbours share its packs, and have histories of their own.
async fn a_history_of_many_commits_is_read_by_its_ends(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    writer.commit(&batch(1..=3)).await.unwrap();
    let jobs = refs(&*db, 1..=3).await;
    let steps = |attempt| [step(State::Executing, attempt), step(State::AwaitingRetry, attempt)];
    for step in (1..=120).flat_map(steps) {
        let attempted = if (50..52).contains(&step.attempt) { &jobs[..2] } else { &jobs[..1] };
        writer.commit(&advance(attempted, step)).await.unwrap();
    }
    let mut expected = batch(1..=3).jobs;
    expected[0].history.extend((1..=10).chain(31..=120).flat_map(steps));
    expected[1].history.extend((50..52).flat_map(steps));
    assert!(stored(&*db, 1..=3).await == expected);
    for (number, job) in (1..).zip(&expected) {
        assert_eq!(stored(&*db, [number]).await[0], *job);
    }
    let found = scan_all(&*db, &Filter::default(), 10).await.0;
    assert!(found.iter().map(|job| Some(&job.last)).eq(expected.iter().map(StoredJob::last)));
}

async fn an_empty_jobdb_has_one_page(backend: &Backend) {
    let page = backend.spare().await.scan(&Filter::default(), None, 10).await.unwrap();
    assert_eq!((page.jobs, page.finished, page.next), (vec![], Tally::default(), None));
}
