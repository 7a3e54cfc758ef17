//! What has been released must keep opening.

use std::collections::BTreeMap;
use std::sync::Arc;

use centrifuge_schemas::{JobId, JobOutcome, State, StoredJob};
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Batch, Claim, Cursor, Description, Filter, JobDb, read_around_damage};

use super::backend::Backend;
use super::samples::{advance, batch, full_job, id, job, refs, step, stored};

super::suite!(
    format_1_opens_only_to_be_drained,
    format_1_gives_the_ends_of_a_long_history,
    a_damaged_row_of_format_1_is_named,
    a_newer_format_is_refused,
    a_damaged_row_is_named,
    a_damaged_pack_costs_only_its_own_jobs,
    a_refused_login_is_no_damage,
);

/// The frozen JobDB, with `more` run in it.
async fn format_1(backend: &Backend, more: &str) -> Arc<dyn JobDb> {
    let name = format!("centrifuge_{}_20300102030405_abcd1234", backend.cluster);
    let tables = match backend.folder {
        Some(_) => include_str!("../format-1/sqlite.sql"),
        None => include_str!("../format-1/mysql.sql"),
    };
    backend.tamper(&name, &[tables, include_str!("../format-1/rows.sql"), more].concat()).await;
    assert_eq!(backend.server.list().await.unwrap(), [name.as_str()]);
    backend.server.open(&name).await.unwrap()
}

/// The statements that add a waiting job to a JobDB of format 1.
fn format_1_job(number: u32) -> String {
    let (id, payload) = (key(number), hex(format!("payload {number}.").as_bytes()));
    format!(
        "INSERT INTO jobs VALUES ({id}, x'61', x'62', 0, NULL, 1000, 9000, 500, x'', {payload}); \
         INSERT INTO job_state_transitions VALUES ({id}, {}, 1, 1000, 0, NULL, NULL);",
        number + (1 << 24)
    )
}

fn hex(bytes: &[u8]) -> String {
    format!("x'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn key(number: u32) -> String {
    hex(id(number).as_bytes())
}

async fn format_1_opens_only_to_be_drained(backend: &Backend) {
    let (db, live) = (format_1(backend, "").await, Filter { live_only: true, ..Filter::default() });
    assert_eq!(db.describe().await, Ok(Description { used: true, sealed: true }));
    assert_eq!(db.claim(Claim::Own).await.err(), Some(StorageError::Fenced));
    let page = db.scan(&live, None, 10).await.unwrap();
    assert_eq!((page.jobs.len(), page.jobs[0].size, page.finished.succeeded), (1, 700, 1));
    let mut expected = [vec![full_job()], batch([2]).jobs].concat();
    // Format 1 has no types and no order.
    Arc::make_mut(&mut expected[0].job).event_type = None;
    Arc::make_mut(&mut expected[0].job).order = None;
    expected[1].history.push(step(State::Succeeded, 1));
    let finished = db.finished(Cursor::default()..Cursor(1)).await.unwrap().jobs;
    assert_eq!(Vec::from_iter(finished.iter().map(|job| job.id)), [id(2)]);
    assert_eq!(db.outcomes(&[id(1), id(2)]).await.unwrap(), Vec::from_iter(JobOutcome::of(expected[1].clone())));
    assert_eq!(stored(&*db, 1..=3).await, expected);

    let mut drainer = db.claim(Claim::Seal).await.unwrap();
    drainer.commit(&advance(&[page.jobs[0].to_ref()], step(State::Moved, 1))).await.unwrap();
    expected[0].history.push(step(State::Moved, 1));
    assert_eq!(stored(&*db, 1..=3).await, expected);
    assert_eq!(db.scan(&live, None, 10).await.unwrap().jobs, []);
    assert!(matches!(drainer.commit(&batch([3])).await, Err(StorageError::Invalid(_))));
}

async fn format_1_gives_the_ends_of_a_long_history(backend: &Backend) {
    let row = |n: u32| format!("({}, {}, {}, 1000, {}, NULL, NULL)", key(3), n + (2 << 24) + 9, 2 + n % 2, n / 2);
    let rows: Vec<_> = (2..18_002).map(row).collect();
    let long = format!("INSERT INTO job_state_transitions VALUES {};", rows.join(","));
    let db = format_1(backend, &[format_1_job(3), long, format_1_job(4)].concat()).await;
    let attempts = |job: StoredJob| job.history.iter().map(|step| step.attempt).collect::<Vec<_>>();
    let kept = [0].into_iter().chain((1..=10).chain(8911..=9000).flat_map(|attempt| [attempt; 2])).collect();
    assert_eq!(stored(&*db, 2..=4).await.into_iter().map(attempts).collect::<Vec<_>>(), [vec![0, 1], kept, vec![0]]);
}

async fn a_newer_format_is_refused(backend: &Backend) {
    let name = backend.server.create().await.unwrap();
    backend.tamper(&name, "INSERT INTO format_version VALUES (3)").await;
    let error = backend.server.open(&name).await.err().unwrap();
    let clear = |text: &str| text.contains(&name) && text.contains("format 3") && text.contains("newer release");
    assert!(matches!(&error, StorageError::Invalid(text) if clear(text)), "{error}");
}

/// Whichever column it is in, the damage is found, the payload is among the raw rows, and all other jobs are read.
async fn a_damaged_row_of_format_1_is_named(backend: &Backend) {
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
    let numbers = 10..10 + 2 * changes.len() as u32;
    let update = |(((table, column), change), number): (((&str, &str), String), u32)| {
        format!("UPDATE {table} SET {change} WHERE {column} = {};", key(number))
    };
    let jobs = numbers.clone().map(format_1_job);
    let updates = changes.into_iter().zip(numbers.clone().skip(1).step_by(2)).map(update);
    let db = format_1(backend, &jobs.chain(updates).collect::<String>()).await;
    for newest_first in [false, true] {
        let (sound, raw) = salvage(&*db, newest_first).await;
        assert!(sound.into_iter().eq([1].into_iter().chain(numbers.clone().step_by(2)).map(id)));
        for number in numbers.clone() {
            assert_eq!(raw.contains(&format!("payload {number}.")), number % 2 == 1, "job {number}");
        }
    }
}

/// As a drain goes through a JobDB: the live jobs that can be read, and the raw rows of all others.
async fn salvage(db: &dyn JobDb, newest_first: bool) -> (Vec<JobId>, String) {
    let (mut ids, mut damaged, mut after) = (Vec::new(), Vec::new(), None);
    loop {
        let page = db.scan(&Filter { live_only: true, newest_first, ..Filter::default() }, after, 2).await.unwrap();
        ids.extend(page.jobs.iter().map(|job| job.id));
        damaged.extend(page.damaged);
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    let (sound, more) = read_around_damage(db, &ids, |ids| db.histories(ids)).await.unwrap();
    let mut raw = String::new();
    let found = damaged.into_iter().chain(more).chain(db.orphans().await.unwrap());
    for damage in found.map(|damage| (damage.key.clone(), damage)).collect::<BTreeMap<_, _>>().values() {
        raw += &db.raw_rows(damage).await.unwrap();
    }
    let mut sound: Vec<_> = sound.iter().map(|stored| stored.job.id).collect();
    sound.sort();
    (sound, raw)
}

fn with_payloads(numbers: std::ops::Range<u32>) -> Batch {
    let make = |number: u32| {
        job(number, |job| {
            (job.queue.source, job.payload) = (format!("{number:03}").into(), format!("payload {number}.").into())
        })
    };
    Batch { jobs: numbers.map(make).collect(), ..Batch::default() }
}

/// The damaged jobs share their packs with sound ones, whose payloads stay out of the raw rows.
async fn a_damaged_row_is_named(backend: &Backend) {
    let mut changes = vec![
        "id = x'ffffffffffffffffffffffffffffffffffffff01'",
        "source = x'ff'",
        "destination = x'ff'",
        "idempotency_key = x'ff'",
        "place = place - 1",
        "place = -9",
        "place = 9223372036854775807",
        "id = x'ffffffffffffffffffffffffffffffffffffff02', place = place - 1",
        "summary = x''",
        "summary = x'ffff'",
    ];
    if backend.folder.is_some() {
        changes.extend(["id = 'x'", "id = x'01'", "id = 7", "id = 'twenty letters of it'", "place = 'x'"]);
    }
    let ((db, mut writer), numbers) = (backend.owned().await, 0..2 * changes.len() as u32 + 2);
    writer.commit(&with_payloads(numbers.clone())).await.unwrap();
    backend.tamper(db.name(), &format!("DELETE FROM jobs WHERE id = {}", key(numbers.end - 1))).await;
    let update = |(change, number)| format!("UPDATE jobs SET {change} WHERE id = {};", key(number));
    backend.tamper(db.name(), &changes.into_iter().zip((1..).step_by(2)).map(update).collect::<String>()).await;
    for newest_first in [false, true] {
        let (sound, raw) = salvage(&*db, newest_first).await;
        assert!(sound.into_iter().eq(numbers.clone().step_by(2).map(id)));
        for number in numbers.clone() {
            assert_eq!(raw.contains(&format!("payload {number}.")), number % 2 == 1, "job {number}");
        }
    }
}

/// Of 200 small jobs, 15 share a pack and 60 a block.
async fn a_damaged_pack_costs_only_its_own_jobs(backend: &Backend) {
    let two_bytes_changed = match backend.folder {
        Some(_) => "unhex(substr(hex(pack), 1, 120) || 'AAAA' || substr(hex(pack), 125))",
        None => "INSERT(pack, 61, 2, x'aaaa')",
    };
    let (bodies, steps) = (("job_packs", "number", 15..30), ("job_state_transitions", "seq", 60..120));
    for ((table, column, lost), change) in [
        (bodies.clone(), format!("pack = {two_bytes_changed}")),
        (bodies.clone(), "pack = x''".to_owned()),
        (bodies, "number = 7".to_owned()),
        (steps.clone(), format!("pack = {two_bytes_changed}")),
        (steps.clone(), "block = 7".to_owned()),
        (steps, "places = 0".to_owned()),
    ] {
        let (db, mut writer) = backend.owned().await;
        writer.commit(&with_payloads(0..200)).await.unwrap();
        let all = refs(&*db, 0..200).await;
        let second_row = (2 << 24) + 1;
        backend.tamper(db.name(), &format!("UPDATE {table} SET {change} WHERE {column} = {second_row}")).await;
        let (sound, raw) = salvage(&*db, false).await;
        assert!(sound.into_iter().eq((0..200).filter(|number| !lost.contains(number)).map(id)), "{table}: {change}");
        let is_unreadable = table == "job_packs";
        assert_eq!(raw.contains("\"pack\""), change.starts_with("pack"), "{table}: {change}");
        for number in 0..200 {
            assert_eq!(raw.contains(&format!("payload {number}.")), lost.contains(&number) && !is_unreadable);
        }
        let (bodies, damaged) = read_around_damage(&*db, &all, |jobs| db.jobs(jobs)).await.unwrap();
        assert_eq!((bodies.len(), damaged.len()), if table == "job_packs" { (185, 15) } else { (200, 0) });
    }
}

async fn a_refused_login_is_no_damage(backend: &Backend) {
    let ((db, _writer), ids, cause) = (backend.owned().await, [id(1), id(2)], "Access denied for user");
    let refused = |_| std::future::ready(Err::<Vec<()>, _>(StorageError::Invalid(cause.into())));
    assert_eq!(read_around_damage(&*db, &ids, refused).await, Err(StorageError::Unavailable(cause.into())));
}
