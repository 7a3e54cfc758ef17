//! Outcomes in the order of their commits, and the marks of how far each sink has come.

use centrifuge_schemas::{JobId, JobOutcome, State};
use centrifuge_storage::jobdb::{Batch, Claim, Cursor, JobDb, Mark};

use super::backend::Backend;
use super::samples::{advance, batch, full_job, id, refs, step, stored};

super::suite!(finished_jobs_are_read_from_any_commit_on, an_outcome_alone_is_stored_and_read_like_any);

async fn finished(db: &dyn JobDb, mut from: Cursor, until: Cursor) -> Vec<JobId> {
    let mut ids = Vec::new();
    while from < until {
        let page = db.finished(from..until).await.unwrap();
        ids.extend(page.jobs.iter().map(|job| job.id));
        from = page.next;
    }
    ids
}

async fn finished_jobs_are_read_from_any_commit_on(backend: &Backend) {
    let db = backend.server.open(&backend.server.create().await.unwrap()).await.unwrap();
    let mut writer = db.claim(Claim::Own).await.unwrap();
    // More packs than one page has.
    writer.commit(&batch(0..32_000)).await.unwrap();
    let (jobs, mut cursors) = (refs(&*db, [5, 31_000, 7, 8]).await, Vec::new());
    for (job, state) in jobs.iter().zip([State::Succeeded, State::Discarded, State::Moved, State::Archiving]) {
        writer.commit(&advance(&[*job], step(state, 1))).await.unwrap();
        cursors.push(writer.cursor());
    }
    assert_eq!(finished(&*db, Cursor::default(), cursors[3]).await, [id(5), id(31_000)]);
    assert_eq!(finished(&*db, Cursor::default(), cursors[0]).await, [id(5)]);
    assert_eq!(finished(&*db, cursors[0], cursors[3]).await, [id(31_000)]);
    let outcomes = db.outcomes(&[id(5), id(7), id(8)]).await.unwrap();
    assert_eq!(outcomes, Vec::from_iter(stored(&*db, [5]).await.into_iter().filter_map(JobOutcome::of)));
    assert_eq!(outcomes.len(), 1);

    for cursor in &cursors {
        writer.commit(&Batch { marks: vec![(Mark::History, *cursor)], ..Batch::default() }).await.unwrap();
    }
    assert_eq!((db.mark(Mark::History).await, db.mark(Mark::Topic).await), (Ok(cursors[3]), Ok(Cursor::default())));
    assert!(db.claim(Claim::Seal).await.unwrap().cursor() > writer.cursor());
}

async fn an_outcome_alone_is_stored_and_read_like_any(backend: &Backend) {
    let db = backend.server.open(&backend.server.create().await.unwrap()).await.unwrap();
    let (mut writer, mut job) = (db.claim(Claim::Seal).await.unwrap(), full_job());
    job.history.push(step(State::Succeeded, 2));
    let outcome = JobOutcome::of(job).unwrap();
    writer.commit(&Batch { jobs: vec![outcome.clone().into_stored()], ..Batch::default() }).await.unwrap();
    assert_eq!(finished(&*db, Cursor::default(), writer.cursor()).await, [id(1)]);
    assert_eq!(db.outcomes(&[id(1)]).await.unwrap(), [outcome]);
}
