//! What has been released must keep opening.

use centrifuge_schemas::State;
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Batch, Claim, Filter, read_around_damage};

use super::backend::Backend;
use super::samples::{batch, full_job, id, job, step, stored};

super::suite!(format_1_opens, a_newer_format_is_refused, a_damaged_row_is_named, a_refused_login_is_no_damage);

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

/// Whichever column it is in, the damage is found, the payload is among the raw rows, and all other jobs are read.
async fn a_damaged_row_is_named(backend: &Backend) {
    let (jobs, steps) = (("jobs", "id"), ("job_state_transitions", "job_id"));
    let other_id = |last: u8| format!("x'{}{last:02x}'", "ff".repeat(19));
    let mut changes = vec![
        (jobs, format!("id = {}", other_id(1))),
        (jobs, "source = x'ff'".to_owned()),
        (jobs, "destination = x'ff'".to_owned()),
        (jobs, "idempotency_key = x'ff'".to_owned()),
        (jobs, "size = -1".to_owned()),
        (jobs, "size = 4000000000".to_owned()),
        (jobs, "spec = x'ffff'".to_owned()),
        (steps, format!("job_id = {}", other_id(2))),
        (steps, "state = 99".to_owned()),
        (steps, "state = 5".to_owned()),
        (steps, "detail = x'ffff'".to_owned()),
    ];
    if backend.folder.is_some() {
        let any =
            |table, columns: &'static str| columns.split(' ').map(move |column| (table, format!("{column} = 'x'")));
        changes.extend(any(jobs, "id named created_at expire_at size"));
        changes.extend(any(steps, "job_id seq state at attempt status"));
        changes.extend(
            [(jobs, "id = x'01'"), (jobs, "id = 7"), (steps, "job_id = x'02'")].map(|(a, b)| (a, b.to_owned())),
        );
        changes.push((steps, "job_id = 'twenty letters of it'".to_owned()));
    }
    let ((db, mut writer), count) = (backend.owned().await, changes.len() as u32);
    let jobs = (0..2 * count).map(|number| job(number, |job| job.payload = format!("payload {number}.").into()));
    writer.commit(&Batch { jobs: jobs.collect(), ..Batch::default() }).await.unwrap();
    let update = |(((table, key), change), number): (((&str, &str), String), u32)| {
        format!("UPDATE {table} SET {change} WHERE {key} = x'{:040x}';", 2 * number + 1)
    };
    backend.tamper(db.name(), &changes.into_iter().zip(0..).map(update).collect::<String>()).await;

    for newest_first in [false, true] {
        let (mut ids, mut damaged, mut after) = (Vec::new(), db.without_transitions().await.unwrap(), None);
        loop {
            let page = db.scan(&Filter { live_only: true, newest_first, ..Filter::default() }, after, 2).await.unwrap();
            ids.extend(page.jobs.iter().map(|job| job.id));
            damaged.extend(page.damaged);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let (mut sound, more) = read_around_damage(&*db, &ids, |ids| db.histories(ids)).await.unwrap();
        sound.sort_by_key(|stored| stored.job.id);
        let expected: Vec<_> = (0..count).map(|number| id(2 * number)).collect();
        assert_eq!(sound.iter().map(|stored| stored.job.id).collect::<Vec<_>>(), expected);
        let mut raw = String::new();
        for damage in damaged.iter().chain(&more) {
            raw += &db.raw_rows(damage).await.unwrap();
        }
        for number in 0..2 * count {
            assert_eq!(raw.contains(&format!("payload {number}.")), number % 2 == 1, "job {number}");
        }
    }
}

async fn a_refused_login_is_no_damage(backend: &Backend) {
    let ((db, _writer), ids, cause) = (backend.owned().await, [id(1), id(2)], "Access denied for user");
    let refused = |_| std::future::ready(Err::<Vec<()>, _>(StorageError::Invalid(cause.into())));
    assert_eq!(read_around_damage(&*db, &ids, refused).await, Err(StorageError::Unavailable(cause.into())));
}
