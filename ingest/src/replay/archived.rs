//! Replay from the archive: the objects of the hours asked for, one at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_schemas::archive::{self, Damage, Line, ObjectReader};
use centrifuge_schemas::{Job, Timestamp};
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::Archive;
use tokio_util::task::AbortOnDropHandle;

use super::run::Run;
use super::{Event, Filter, Options, Report};
use crate::{Error, Publisher};

/// Objects fetched ahead. Most are small, so their round trips are what a replay would wait for.
const PREFETCH: usize = 8;
/// The waits before a call to the archive is tried again.
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// Publishes the archived jobs that the filter picks or, without a publisher, only counts them. An error is a wrong
/// call; what goes wrong later is in the report.
pub async fn from_archive(
    archive: Arc<dyn Archive>,
    publisher: Option<&Publisher>,
    options: &Options,
    observe: impl FnMut(Event),
) -> Result<Report, Error> {
    let mut run = Run::new(archive.location().to_owned(), publisher, options, observe)?;
    let reading = read_objects(&archive, &options.filter, &mut run).await;
    Ok(run.finish(reading).await)
}

async fn read_objects<F: FnMut(Event)>(
    archive: &Arc<dyn Archive>,
    filter: &Filter,
    run: &mut Run<'_, F>,
) -> Result<(), Error> {
    // Listing twice gives the progress bar its end without holding every key.
    let mut keys = Keys::new(archive.as_ref(), &run.window);
    while keys.next().await?.is_some() {
        run.report.total += 1;
    }
    let (mut keys, mut fetching) = (Keys::new(archive.as_ref(), &run.window), VecDeque::new());
    loop {
        run.progress();
        while fetching.len() < PREFETCH
            && let Some(key) = keys.next().await?
        {
            let (archive, wanted) = (Arc::clone(archive), key.clone());
            let fetch = tokio::spawn(async move { patiently(|| archive.get(&wanted)).await });
            fetching.push_back((key, AbortOnDropHandle::new(fetch)));
        }
        let Some((key, fetch)) = fetching.pop_front() else { return Ok(()) };
        match fetch.await.map_err(|error| Error(error.to_string()))? {
            Ok(object) => read_object(&key, object, filter, run).await?,
            Err(StorageError::Unavailable(cause)) => return Err(Error(format!("cannot read {key}: {cause}"))),
            Err(error) => run.problem(&format!("{key}: {error}")),
        }
        run.report.read += 1;
        run.report.total = run.report.total.max(run.report.read);
    }
}

async fn read_object<F: FnMut(Event)>(
    key: &str,
    object: Bytes,
    filter: &Filter,
    run: &mut Run<'_, F>,
) -> Result<(), Error> {
    let lines = match ObjectReader::new(object) {
        Ok(lines) => lines,
        Err(damage) => {
            run.problem(&format!("{key}: {damage}"));
            return Ok(());
        }
    };
    for line in lines {
        match line.and_then(|line| pick(&line, filter, run)) {
            Ok(Some(job)) => run.offer(job).await?,
            Ok(None) => {}
            Err(damage) => run.problem(&format!("{key}: {damage}")),
        }
    }
    Ok(())
}

/// The job to publish for a line, under its first id, unless the filter or an earlier line rules it out.
fn pick<F: FnMut(Event)>(line: &Line, filter: &Filter, run: &mut Run<'_, F>) -> Result<Option<Job>, Damage> {
    if !run.window.contains(&line.archived_at) || !filter.allows_line(line) {
        return Ok(None);
    }
    let (job, first_id) = (line.job()?, line.replay_of.unwrap_or(line.id));
    if !filter.allows_queue(&job.queue) || !run.is_new(first_id) {
        return Ok(None);
    }
    *run.report.by_reason.entry(line.reason).or_default() += 1;
    *run.report.by_status.entry(line.last_status).or_default() += 1;
    Ok(Some(Job { id: first_id, replay_of: Some(first_id), ..job }))
}

async fn patiently<T, R: Future<Output = Result<T, StorageError>>>(call: impl Fn() -> R) -> Result<T, StorageError> {
    for wait in RETRIES {
        match call().await {
            Err(StorageError::Unavailable(_)) => tokio::time::sleep(wait).await,
            outcome => return outcome,
        }
    }
    call().await
}

/// The keys of the objects in a window's hours, in order.
struct Keys<'a> {
    archive: &'a dyn Archive,
    /// The deepest folder that holds all of the hours.
    prefix: String,
    last_hour: String,
    /// `None` at the end.
    after: Option<String>,
    page: std::vec::IntoIter<String>,
}

impl<'a> Keys<'a> {
    fn new(archive: &'a dyn Archive, window: &Range<Timestamp>) -> Self {
        let first_hour = archive::hour_prefix(window.start);
        let last_hour = archive::hour_prefix(window.end - Duration::from_micros(1));
        let folders = first_hour.split_inclusive('/').zip(last_hour.split_inclusive('/'));
        let prefix = folders.take_while(|(first, last)| first == last).map(|(folder, _)| folder).collect();
        Self {
            archive,
            prefix,
            last_hour,
            after: (!window.is_empty()).then_some(first_hour),
            page: Vec::new().into_iter(),
        }
    }

    async fn next(&mut self) -> Result<Option<String>, Error> {
        loop {
            if let Some(key) = self.page.find(|key| archive::is_object(key)) {
                return Ok(Some(key));
            }
            let Some(after) = &self.after else { return Ok(None) };
            let listed = patiently(|| self.archive.list(&self.prefix, Some(after))).await;
            let mut page =
                listed.map_err(|error| Error(format!("cannot list {}: {error}", self.archive.location())))?;
            let wanted = |key: &String| *key < self.last_hour || key.starts_with(&self.last_hour);
            self.after = page.last().filter(|last| wanted(last)).cloned();
            page.retain(wanted);
            self.page = page.into_iter();
        }
    }
}
