use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_ingest::Publisher;
use centrifuge_ingest::replay::{Event, Filter, Options, Report, from_archive};
use centrifuge_schemas::archive::{ObjectWriter, object_key};
use centrifuge_schemas::form::JobFile;
use centrifuge_schemas::settings::Rate;
use centrifuge_schemas::{Destination, Job, JobId, Reason, State, StoredJob, Timestamp, Transition};
use centrifuge_storage::archive::{self, Archive};

use super::client;
use super::directors::{Directors, job_line, numbers, until};

struct Folder {
    archive: Arc<dyn Archive>,
    root: tempfile::TempDir,
}

fn time(text: &str) -> Timestamp {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

fn job(number: usize) -> Job {
    let id = JobId::new(time("2024-01-01T00:00:00Z"), (number as u128).to_be_bytes());
    Job { id, ..JobFile::new(&job_line(&format!("s{}", number % 2), number)).next().unwrap().unwrap() }
}

impl Folder {
    async fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { archive: archive::open(root.path().join("archive").to_str().unwrap(), None).unwrap(), root }
    }

    async fn put(&self, at: Timestamp, reason: Reason, status: Option<u16>, jobs: impl IntoIterator<Item = Job>) {
        let mut object = ObjectWriter::default();
        for job in jobs {
            let history = vec![Transition { status, ..Transition::new(State::Archiving, at, 1) }];
            object.push(&StoredJob { job: Arc::new(job), created_at: at, expire_at: at, history }, reason, at).unwrap();
        }
        self.archive.put(&object_key(at, rand::random()), object.finish().unwrap()).await.unwrap();
    }

    async fn expired(&self, at: Timestamp, numbers: Range<usize>) {
        self.put(at, Reason::Expired, None, numbers.map(job)).await;
    }

    async fn replay(&self, publisher: Option<&dyn Publisher>, options: &Options) -> (Report, Vec<String>) {
        let mut problems = Vec::new();
        let observe = |event: Event| {
            if let Event::Problem(problem) = event {
                problems.push(problem.to_owned());
            }
        };
        (from_archive(Arc::clone(&self.archive), publisher, options, observe).await.unwrap(), problems)
    }
}

#[tokio::test]
async fn each_filter_picks_its_jobs_and_reads_only_its_hours() {
    let folder = Folder::new().await;
    folder.expired(time("2024-02-28T23:59:59Z"), 0..2).await;
    folder.put(time("2024-02-29T00:30:00Z"), Reason::Refused, Some(401), (2..4).map(job)).await;
    folder.put(time("2024-03-01T00:00:00Z"), Reason::Exhausted, Some(500), (4..6).map(job)).await;
    folder.expired(Timestamp::now() + Duration::from_secs(7200), 6..8).await;
    let (moment, all) = (|text: &str| text.parse().ok(), Filter::default);
    let cases = [
        (all(), vec![0, 1, 2, 3, 4, 5], 3),
        (Filter { until: moment("2999-01-01"), ..all() }, vec![0, 1, 2, 3, 4, 5], 3),
        (Filter { since: moment("2024-02-29"), until: moment("2024-03-01"), ..all() }, vec![2, 3], 1),
        (Filter { since: moment("2024-02-29T00:30:01Z"), ..all() }, vec![4, 5], 2),
        (Filter { since: moment("1h"), ..all() }, vec![], 0),
        (
            Filter { sources: vec!["s1".into()], reasons: vec![Reason::Expired, Reason::Refused], ..all() },
            vec![1, 3],
            3,
        ),
        (Filter { destinations: vec!["example.com".into()], statuses: vec![500], ..all() }, vec![4, 5], 3),
        (Filter { destinations: vec!["example".into()], ..all() }, vec![], 3),
        (Filter { ids: vec![job(3).id], ..all() }, vec![3], 3),
    ];
    for (filter, expected, objects) in cases {
        let (directors, options) = (Directors::new(1), Options { filter, again: true, ..Options::default() });
        let (report, _) = folder.replay(Some(&client(&directors).await), &options).await;
        assert_eq!((numbers(&directors.jobs()), report.read), (expected, objects), "{options:?}");
        assert_eq!(folder.replay(None, &options).await.0, Report { published: 0, ..report });
    }
}

#[tokio::test]
async fn a_job_goes_out_once_under_its_first_id_and_damage_stops_nothing() {
    let (folder, directors, at) = (Folder::new().await, Directors::new(1), time("2024-02-28T12:00:00Z"));
    let again =
        |number| Job { replay_of: Some(job(0).id), idempotency_key: Some(job(0).key()), id: job(number).id, ..job(0) };
    let mut homeless = job(9);
    homeless.queue.destination = Destination::Named("gone".into());
    folder.put(at, Reason::Refused, None, [again(7), job(0), homeless, job(1), job(1), again(8)]).await;
    let damaged = object_key(at, [0; 16]);
    folder.archive.put(&damaged, "not gzip at all".into()).await.unwrap();

    let (report, problems) = folder.replay(Some(&client(&directors).await), &Options::default()).await;
    assert_eq!((report.matched, report.published, report.problems, report.is_clean()), (3, 2, 2, false));
    assert!(problems[0].contains(&damaged) && problems[1].contains(&job(9).id.to_string()), "{problems:?}");
    assert_eq!(numbers(&directors.jobs()), [0, 1]);
    for (replayed, first) in directors.jobs().into_iter().zip([job(0), job(1)]) {
        assert_eq!((replayed.replay_of, replayed.key()), (Some(first.id), first.key()));
        assert_ne!(replayed.id, first.id);
    }
}

#[tokio::test]
async fn cancelled_jobs_are_left_out_and_counted_unless_they_are_asked_for() {
    let (folder, later) =
        (Folder::new().await, |hour: u64| time("2024-02-28T12:00:00Z") + Duration::from_secs(hour * 3600));
    let again = |number| Job { replay_of: Some(job(number).id), id: job(number + 10).id, ..job(number) };
    folder.expired(later(0), 0..2).await;
    folder.put(later(0), Reason::Cancelled, None, [job(2), job(3)]).await;
    // What counts is how a job's last replay ended.
    folder.put(later(1), Reason::Cancelled, None, [again(1)]).await;
    folder.put(later(1), Reason::Expired, None, [again(3)]).await;
    let all = Filter::default;
    let cases = [
        (all(), vec![0, 3], 2),
        (Filter { sources: vec!["s0".into()], ..all() }, vec![0], 1),
        (Filter { reasons: vec![Reason::Cancelled], ..all() }, vec![1, 2, 3], 0),
        (Filter { ids: vec![job(2).id], ..all() }, vec![2], 0),
    ];
    for (filter, expected, left_out) in cases {
        let (directors, options) = (Directors::new(1), Options { filter, again: true, ..Options::default() });
        let (report, _) = folder.replay(Some(&client(&directors).await), &options).await;
        assert_eq!((numbers(&directors.jobs()), report.cancelled), (expected, left_out), "{options:?}");
    }
}

#[tokio::test]
async fn a_killed_replay_goes_on_from_its_checkpoint() {
    let (folder, directors) = (Folder::new().await, Directors::new(1));
    let (publisher, path) = (client(&directors).await, folder.root.path().join("checkpoint"));
    folder.expired(time("2024-02-28T12:00:00Z"), 0..500).await;
    let options = Options { checkpoint: Some(path.clone()), ..Options::default() };
    let slow = Options { rate: Some(Rate(100.0)), ..options.clone() };
    tokio::select! {
        _ = folder.replay(Some(&publisher), &slow) => panic!("the rate was not kept"),
        () = until("some jobs are out", async || directors.count() >= 220) => {}
    }
    std::fs::File::options().append(true).open(&path).unwrap().write_all(b"half-a-lin").unwrap();
    // The first run's start still ends the window.
    folder.expired(Timestamp::now(), 500..510).await;

    let (report, _) = folder.replay(Some(&publisher), &options).await;
    assert_eq!((report.matched, report.published + report.already_published), (500, 500));
    assert!(report.already_published >= 120, "{report:?}");
    let mut arrived = numbers(&directors.jobs());
    assert!(arrived.len() <= 600, "{} jobs: more than one batch was repeated", arrived.len());
    arrived.dedup();
    assert_eq!(arrived, (0..500).collect::<Vec<_>>());
    assert_eq!(folder.replay(Some(&publisher), &options).await.0.published, 0);

    let other = Options { filter: Filter { statuses: vec![500], ..Filter::default() }, ..options };
    let refusal = from_archive(folder.archive, Some(&publisher), &other, |_| ()).await.unwrap_err();
    assert!(refusal.to_string().contains("other filters"), "{refusal}");
}
