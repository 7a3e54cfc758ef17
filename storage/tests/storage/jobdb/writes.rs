//! Commits, duplicates and fencing.

use centrifuge_schemas::{State, Timestamp, Transition, limits};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Batch, Claim, Description};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::backend::Backend;
use super::samples::{
    OLDER, advance, batch, busy_batch, full_job, job, left_out, noise, of_busy_batch, refs, step, stored,
};

super::suite!(
    every_field_comes_back,
    bytes_stay_data,
    many_rows_come_back_whatever_their_columns_hold,
    history_keeps_its_order_across_commits_and_owners,
    duplicates_are_left_out,
    a_commit_gives_the_places_that_a_scan_does,
    a_busy_batch_is_whole_with_or_without_duplicates,
    a_busy_batch_is_fenced_like_any_other,
    a_batch_larger_than_a_packet_is_whole,
    a_claim_fences_the_former_owner,
    a_claim_gets_past_an_owner_that_never_rests,
    a_seal_keeps_directors_out,
    a_job_without_history_is_refused,
);

async fn every_field_comes_back(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    let jobs = vec![full_job(), job(2, |_| ())];
    assert_eq!(left_out(writer.commit(&Batch { jobs: jobs.clone(), ..Batch::default() }).await), Ok(vec![]));
    assert_eq!(stored(&*db, [2, 1, 3, 1]).await, jobs);
    assert_eq!(db.jobs(&refs(&*db, [1]).await).await.unwrap(), [(*jobs[0].job).clone()]);
    assert_eq!(db.jobs(&[]).await.unwrap(), []);
}

async fn bytes_stay_data(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    let texts =
        ["'", "''", "a'b", "\\", "\\'", "\"?\"", "'); DROP TABLE jobs; -- ", "/*", "\r\n\x1a", "\0", "é🛒 ", "NULL"];
    let with_text = |text: &'static str, number| {
        job(number, |job| {
            (job.queue.source, job.payload, job.idempotency_key) = (text.into(), text.into(), Some(text.into()));
        })
    };
    let mut jobs: Vec<_> = texts.into_iter().zip(0..).map(|(text, number)| with_text(text, number)).collect();
    jobs.push(job(50, |job| job.payload = (0..=255).collect()));
    jobs.push(job(51, |job| job.payload = (1..128).filter(|byte| *byte != b'\\').collect()));
    writer.commit(&Batch { jobs: jobs.clone(), ..Batch::default() }).await.unwrap();
    assert_eq!(stored(&*db, 0..60).await, jobs);
}

async fn many_rows_come_back_whatever_their_columns_hold(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    let pieces = ["a", " ", "'", "\\", "\u{1}", "\0", "é🛒", "');--", "\r\n\x1a", "NULL"];
    let mut random = SmallRng::seed_from_u64(1);
    for round in 0..60 {
        let alphabet: Vec<&str> = pieces.into_iter().filter(|piece| *piece == "a" || random.random_bool(0.4)).collect();
        let (shortest, nulls) = (random.random_range(0..3), [0.0, 0.5, 0.98][round as usize % 3]);
        let lengths = shortest..=shortest + [0, 1, 200][random.random_range(0..3)];
        let numbers = round * 1000..round * 1000 + if round % 10 == 0 { 700 } else { 70 };
        let text = |random: &mut SmallRng| -> String {
            (0..random.random_range(lengths.clone())).map(|_| *alphabet.choose(random).unwrap()).collect()
        };
        let random_job = |number| {
            let mut stored = job(number, |job| {
                job.queue.source = text(&mut random).into();
                job.payload =
                    [text(&mut random).as_bytes(), if round % 7 == 0 { b"\xff" } else { b"" }].concat().into();
                job.idempotency_key = (!random.random_bool(nulls)).then(|| text(&mut random));
            });
            stored.expire_at = Timestamp::from_micros(i64::MAX >> random.random_range(0..64));
            stored.history[0].status = (!random.random_bool(nulls)).then(|| random.random_range(0..1000));
            stored.history[0].error = (!random.random_bool(nulls)).then(|| text(&mut random));
            stored
        };
        let jobs: Vec<_> = numbers.clone().map(random_job).collect();
        assert_eq!(left_out(writer.commit(&Batch { jobs: jobs.clone(), ..Batch::default() }).await), Ok(vec![]));
        assert!(stored(&*db, numbers).await == jobs, "round {round}");
    }
}

async fn history_keeps_its_order_across_commits_and_owners(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    // Times go backwards, so only the order of writing can give the order of the history.
    let steps: Vec<_> = (1..=6).rev().map(|attempt| step(State::Executing, attempt)).collect();
    writer.commit(&batch([2, 1])).await.unwrap();
    let both = refs(&*db, [2, 1]).await;
    let of_both = |steps: &[Transition]| Batch {
        transitions: steps.iter().flat_map(|step| advance(&both, step.clone()).transitions).collect(),
        ..Batch::default()
    };
    writer.commit(&of_both(&steps[..3])).await.unwrap();
    writer.commit(&of_both(&steps[3..4])).await.unwrap();
    db.claim(Claim::Own).await.unwrap().commit(&of_both(&steps[4..])).await.unwrap();
    let expected = [&[step(State::AwaitingScheduling, 0)], &steps[..]].concat();
    let histories: Vec<_> = stored(&*db, [1, 2]).await.into_iter().map(|job| job.history).collect();
    assert_eq!(histories, [expected.clone(), expected]);
}

async fn a_busy_batch_is_whole_with_or_without_duplicates(backend: &Backend) {
    for duplicates in [vec![], vec![7, 599]] {
        let (db, mut writer) = backend.owned().await;
        writer.commit(&batch(OLDER.chain(duplicates.iter().map(|position| 1000 + *position as u32)))).await.unwrap();
        assert_eq!(left_out(writer.commit(&Batch { seal: true, ..busy_batch(&*db).await }).await), Ok(duplicates));
        assert_eq!(of_busy_batch(&*db).await, (600, 600));
        assert_eq!(db.describe().await, Ok(Description { used: true, sealed: true }));
        assert_eq!(left_out(writer.commit(&Batch::default()).await), Ok(vec![]));
    }
}

async fn a_busy_batch_is_fenced_like_any_other(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    writer.commit(&batch(OLDER)).await.unwrap();
    let mut heir = db.claim(Claim::Own).await.unwrap();
    assert_eq!(writer.commit(&busy_batch(&*db).await).await, Err(StorageError::Fenced));
    assert_eq!(of_busy_batch(&*db).await, (0, 0));
    assert_eq!(left_out(heir.commit(&busy_batch(&*db).await).await), Ok(vec![]));
}

async fn duplicates_are_left_out(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    writer.commit(&batch([1, 0x80ff])).await.unwrap();
    let mut again = advance(&refs(&*db, [1]).await, step(State::Executing, 1));
    again.jobs = batch([0x80ff, 3, 1, 3, 4]).jobs;
    again.jobs[3] = job(3, |job| job.payload = "the later twin".into());
    assert_eq!(left_out(writer.commit(&again).await), Ok(vec![0, 2, 3]));

    let mut expected = batch([1, 3, 4, 0x80ff]).jobs;
    expected[0].history.push(step(State::Executing, 1));
    assert_eq!(stored(&*db, [1, 3, 4, 0x80ff]).await, expected);
    assert_eq!(left_out(writer.commit(&batch(0..5000)).await), Ok(vec![1, 3, 4]));
    assert_eq!(stored(&*db, 0..5000).await.len(), 5000);
}

async fn a_commit_gives_the_places_that_a_scan_does(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    let numbers = (0..100).rev();
    let make = |number: u32| {
        job(number, |job| (job.queue.source, job.payload) = ((number % 7).to_string().into(), noise(number, 900)))
    };
    let places = writer.commit(&Batch { jobs: numbers.clone().map(make).collect(), ..Batch::default() }).await.unwrap();
    let jobs = refs(&*db, numbers).await;
    assert_eq!(places, jobs.iter().map(|job| Some(job.place)).collect::<Vec<_>>());
    let mut read = db.jobs(&jobs).await.unwrap();
    read.sort_by_key(|job| job.id);
    assert!(read.iter().zip(0..).all(|(job, number)| *job == *make(number).job) && read.len() == 100);
}

async fn a_batch_larger_than_a_packet_is_whole(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    writer.commit(&batch([40])).await.unwrap();
    // 72 MiB, above MySQL's default of 64. The duplicate at its end undoes all that was sent before.
    let (largest, large) = (noise(1, limits::PAYLOAD_BYTES), noise(2, 1 << 20));
    let payload = |number| if number % 5 == 0 { largest.clone() } else { large.clone() };
    let mut jobs: Vec<_> = (1..=27).map(|number| job(number, |job| job.payload = payload(number))).collect();
    let large = Batch { jobs: [&jobs[..], &batch([40]).jobs].concat(), ..Batch::default() };
    assert_eq!(left_out(writer.commit(&large).await), Ok(vec![27]));
    jobs.extend(batch([40]).jobs);
    assert!(stored(&*db, 0..=40).await == jobs);
}

async fn a_claim_fences_the_former_owner(backend: &Backend) {
    let (db, mut previous) = backend.owned().await;
    previous.commit(&batch([1])).await.unwrap();
    let mut heir = backend.server.open(db.name()).await.unwrap().claim(Claim::Own).await.unwrap();
    for refused in [batch([2]), batch([]), batch([1])] {
        assert_eq!(previous.commit(&refused).await, Err(StorageError::Fenced));
        assert_eq!(left_out(heir.commit(&batch([])).await), Ok(vec![]));
    }
    assert_eq!(stored(&*db, [1, 2]).await, batch([1]).jobs);
}

async fn a_claim_gets_past_an_owner_that_never_rests(backend: &Backend) {
    let (db, mut busy) = backend.owned().await;
    let (started, has_started) = tokio::sync::watch::channel(0);
    let writing = async {
        for number in 0.. {
            match busy.commit(&batch([number])).await {
                Ok(_) => started.send_replace(number),
                Err(error) => return (number, error),
            };
        }
        unreachable!()
    };
    let claiming = async {
        has_started.clone().wait_for(|number| *number >= 5).await.unwrap();
        db.claim(Claim::Seal).await.unwrap();
        stored(&*db, 0..10_000).await.len()
    };
    let ((acknowledged, error), seen) = tokio::join!(writing, claiming);
    assert_eq!(error, StorageError::Fenced);
    assert_eq!(seen, acknowledged as usize, "the new owner sees exactly what the previous one acknowledged");
}

async fn a_seal_keeps_directors_out(backend: &Backend) {
    let (db, mut owner) = backend.owned().await;
    assert_eq!(db.describe().await, Ok(Description { used: true, sealed: false }));
    owner.commit(&Batch { seal: true, ..batch([1]) }).await.unwrap();
    assert_eq!(db.claim(Claim::Own).await.err(), Some(StorageError::Fenced));
    owner.commit(&batch([2])).await.expect("a refused claim fences nobody");
    assert_eq!(db.describe().await, Ok(Description { used: true, sealed: true }));

    let mut drainer = db.claim(Claim::Seal).await.unwrap();
    assert_eq!(owner.commit(&batch([])).await, Err(StorageError::Fenced));
    drainer.commit(&advance(&refs(&*db, [1]).await, step(State::Moved, 0))).await.unwrap();

    let spare = backend.spare().await;
    spare.claim(Claim::Seal).await.unwrap();
    assert_eq!(spare.claim(Claim::Own).await.err(), Some(StorageError::Fenced));
}

async fn a_job_without_history_is_refused(backend: &Backend) {
    let (_db, mut writer) = backend.owned().await;
    let mut bare = batch([1]);
    bare.jobs[0].history.clear();
    assert!(matches!(writer.commit(&bare).await, Err(StorageError::Invalid(_))));
    assert_eq!(left_out(writer.commit(&batch([1])).await), Ok(vec![]));
}
