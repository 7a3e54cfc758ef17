//! What has been released must keep opening.

use centrifuge_schemas::State;
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Batch, Claim, Filter};

use super::backend::Backend;
use super::samples::{batch, full_job, id, step, stored};

super::suite!(format_1_opens, a_newer_format_is_refused, a_damaged_row_is_named);

async fn format_1_opens(backend: &Backend) {
    let name = format!("centrifuge_{}_20300102030405_abcd1234", backend.cluster);
    let tables = match backend.folder {
        Some(_) => include_str!("../format-1/sqlite.sql"),
        None => include_str!("../format-1/mysql.sql"),
    };
    backend.tamper(&name, &[tables, include_str!("../format-1/rows.sql")].concat()).await;
    assert_eq!(backend.server.list().await.unwrap(), [name.as_str()]);
    let db = backend.server.open(&name).await.unwrap();
    let page = db.scan(&Filter { live_only: true, ..Filter::default() }, None, 10).await.unwrap();
    assert_eq!((page.jobs.len(), page.jobs[0].size, page.finished.succeeded), (1, 700, 1));

    let more = Batch { transitions: vec![(id(1), step(State::Executing, 2))], ..batch([2, 3]) };
    assert_eq!(db.claim(Claim::Own).await.unwrap().commit(&more).await, Ok(vec![0]));
    let mut expected = [vec![full_job()], batch([2, 3]).jobs].concat();
    expected[0].history.push(step(State::Executing, 2));
    expected[1].history.push(step(State::Succeeded, 1));
    assert_eq!(stored(&*db, 1..=3).await, expected);
}

async fn a_newer_format_is_refused(backend: &Backend) {
    let name = backend.server.create().await.unwrap();
    backend.tamper(&name, "INSERT INTO format_version VALUES (2)").await;
    let error = backend.server.open(&name).await.err().unwrap();
    let clear = |text: &str| text.contains(&name) && text.contains("format 2") && text.contains("newer release");
    assert!(matches!(&error, StorageError::Invalid(text) if clear(text)), "{error}");
}

async fn a_damaged_row_is_named(backend: &Backend) {
    let (db, mut writer) = backend.owned().await;
    writer.commit(&batch([1])).await.unwrap();
    backend.tamper(db.name(), "UPDATE job_state_transitions SET state = 99").await;
    let error = db.scan(&Filter::default(), None, 10).await.unwrap_err();
    let clear = |text: &str| [db.name(), &id(1).to_string(), "state"].iter().all(|part| text.contains(part));
    assert!(matches!(&error, StorageError::Invalid(text) if clear(text)), "{error}");
}
