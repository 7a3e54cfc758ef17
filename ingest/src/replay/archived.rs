//! Replay from the archive: the objects of the hours asked for, one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use centrifuge_schemas::archive::{self, Damage, Line, ObjectReader};
use centrifuge_schemas::{Job, Timestamp};
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::Archive;
use centrifuge_storage::markers::Replays;
use centrifuge_storage::retry::retry;
use tokio_util::task::AbortOnDropHandle;

use super::exclusions::Exclusions;
use super::marking::Marking;
use super::ordered::{OrderedJobs, Rank};
use super::run::Run;
use super::{Event, Options, Report};
use crate::{Error, Publisher};

/// Objects fetched ahead. Most are small, so their round trips are what a replay would wait for.
const PREFETCH: usize = 8;
/// The waits before a call to the archive is tried again.
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// Publishes the archived jobs that the filter picks or, without a publisher, only counts them. An error is a wrong
/// call; what goes wrong later is in the report.
pub async fn from_archive(
    archive: Arc<dyn Archive>,
    publisher: Option<&dyn Publisher>,
    options: &Options,
    observe: impl FnMut(Event),
) -> Result<Report, Error> {
    let mut run = Run::new(archive.location().to_owned(), publisher, options, observe)?;
    run.marking = Some(Marking::new(archive.clone()));
    let reading = read_objects(&archive, options, &mut run).await;
    Ok(run.finish(reading).await)
}

async fn read_objects(
    archive: &Arc<dyn Archive>,
    options: &Options,
    run: &mut Run<'_, impl FnMut(Event)>,
) -> Result<(), Error> {
    // Listing twice gives the progress bar its end without holding every key.
    let mut keys = Keys::new(archive.as_ref(), &run.window);
    while keys.next().await?.is_some() {
        run.report.total += 1;
    }
    let mut exclusions = find_exclusions(archive, options, run).await?;
    let (mut objects, mut ordered) = (Objects::new(archive, &run.window), OrderedJobs::default());
    loop {
        run.progress();
        run.check_stop()?;
        let Some((key, object)) = objects.next().await? else { return offer_in_order(archive, ordered, run).await };
        match object {
            Ok(lines) => {
                for line in lines {
                    match line.and_then(|line| Ok((pick(&line, &mut exclusions, run)?, line))) {
                        Ok((Some(job), line)) => match Rank::of(&line, &job).filter(|_| run.would_publish(&job)) {
                            Some(rank) => ordered.add(rank, job.size(), &key),
                            None => run.offer(job).await?,
                        },
                        Ok((None, _)) => {}
                        Err(damage) => run.problem(&format!("{key}: {damage}")),
                    }
                }
            }
            Err(problem) => run.problem(&format!("{key}: {problem}")),
        }
        run.report.read += 1;
        run.report.total = run.report.total.max(run.report.read);
    }
}

async fn offer_in_order(
    archive: &Arc<dyn Archive>,
    mut ordered: OrderedJobs,
    run: &mut Run<'_, impl FnMut(Event)>,
) -> Result<(), Error> {
    while let Some(part) = ordered.next_part() {
        let mut jobs = BTreeMap::new();
        for (key, mut ids) in part {
            run.check_stop()?;
            // To go on without them would send later jobs of their keys first.
            let unreadable = |cause: String| Error(format!("cannot read {key} again: {cause}"));
            let object = retry(RETRIES, || archive.get(&key)).await.map_err(|error| unreadable(error.to_string()))?;
            let lines = ObjectReader::new(object).map_err(|damage| unreadable(damage.to_string()))?;
            // A line that is gone has been erased meanwhile, and any damage has been named.
            for line in lines.flatten().filter(|line| ids.remove(&line.id)) {
                let job = line.job().map_err(|damage| unreadable(damage.to_string()))?;
                jobs.insert(Rank::of(&line, &job), as_replay(&line, job));
            }
        }
        for job in jobs.into_values() {
            run.offer(job).await?;
        }
    }
    Ok(())
}

fn as_replay(line: &Line, job: Job) -> Job {
    let first_id = line.replay_of.unwrap_or(line.id);
    Job { id: first_id, replay_of: Some(first_id), ..job }
}

/// A reading of its own, because a cancel comes after the lines that it overrules. The next one names any damage.
async fn find_exclusions(
    archive: &Arc<dyn Archive>,
    options: &Options,
    run: &mut Run<'_, impl FnMut(Event)>,
) -> Result<Exclusions, Error> {
    let (window, mut replays) = (run.window.clone(), Replays::default());
    if !options.again && run.report.total > 0 {
        let read = retry(RETRIES, || Replays::read(&**archive, window.start, None)).await;
        replays = read
            .map_err(|error| Error(format!("cannot tell what earlier replays sent: {error}; --again does not ask")))?;
    }
    let mut exclusions = Exclusions::new(run.filter.wants_cancelled() && !options.honours_cancels, replays);
    if exclusions.needs_lines() {
        let mut objects = Objects::new(archive, &window);
        while let Some((_, object)) = objects.next().await? {
            run.check_stop()?;
            let lines = object.into_iter().flatten().flatten();
            lines.filter(|line| window.contains(&line.archived_at)).for_each(|line| exclusions.note(&line));
        }
    }
    Ok(exclusions)
}

/// The job to publish for a line, under its first id, unless the filter, an exclusion or an earlier line rules it out.
fn pick(line: &Line, exclusions: &mut Exclusions, run: &mut Run<'_, impl FnMut(Event)>) -> Result<Option<Job>, Damage> {
    if !run.window.contains(&line.archived_at) || !run.filter.allows_line(line) {
        return Ok(None);
    }
    let (job, first_id) = (line.job()?, line.replay_of.unwrap_or(line.id));
    if !run.filter.allows_job(&job) || run.seen.contains(&first_id) {
        return Ok(None);
    }
    if !run.was_published(&first_id) && exclusions.leaves_out(line, first_id, &mut run.report) {
        return Ok(None);
    }
    run.seen.insert(first_id);
    *run.report.by_reason.entry(line.reason).or_default() += 1;
    *run.report.by_status.entry(line.last_status).or_default() += 1;
    Ok(Some(as_replay(line, job)))
}

/// The objects in a window's hours, in order.
struct Objects<'a> {
    archive: &'a Arc<dyn Archive>,
    keys: Keys<'a>,
    fetching: VecDeque<(String, AbortOnDropHandle<Result<Bytes, StorageError>>)>,
}

impl<'a> Objects<'a> {
    fn new(archive: &'a Arc<dyn Archive>, window: &Range<Timestamp>) -> Self {
        Self { archive, keys: Keys::new(archive.as_ref(), window), fetching: VecDeque::new() }
    }

    /// An object's key, and its lines or why it is passed over.
    async fn next(&mut self) -> Result<Option<(String, Result<ObjectReader, String>)>, Error> {
        while self.fetching.len() < PREFETCH
            && let Some(key) = self.keys.next().await?
        {
            let (archive, wanted) = (Arc::clone(self.archive), key.clone());
            let fetch = tokio::spawn(async move { retry(RETRIES, || archive.get(&wanted)).await });
            self.fetching.push_back((key, AbortOnDropHandle::new(fetch)));
        }
        let Some((key, fetch)) = self.fetching.pop_front() else { return Ok(None) };
        let lines = match fetch.await.map_err(|error| Error(error.to_string()))? {
            Ok(object) => ObjectReader::new(object).map_err(|damage| damage.to_string()),
            Err(StorageError::Unavailable(cause)) => return Err(Error(format!("cannot read {key}: {cause}"))),
            Err(error) => Err(error.to_string()),
        };
        Ok(Some((key, lines)))
    }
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
            let listed = retry(RETRIES, || self.archive.list(&self.prefix, Some(after))).await;
            let mut page =
                listed.map_err(|error| Error(format!("cannot list {}: {error}", self.archive.location())))?;
            let wanted = |key: &String| *key < self.last_hour || key.starts_with(&self.last_hour);
            self.after = page.last().filter(|last| wanted(last)).cloned();
            page.retain(wanted);
            self.page = page.into_iter();
        }
    }
}
