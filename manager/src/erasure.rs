//! The leader erases sources, one step after another. The catalog has each erasure's tombstone and progress, and every
//! step may be repeated, so the next leader goes on where this one stops.
//!
//! The order is what makes it whole. Directors that know the tombstone store no job of the source. Once no JobDB has a
//! row of it, nothing can bring it to the archive or the history, and one pass through those finds all that there is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use centrifuge_cluster::LinkError;
use centrifuge_cluster::registry::JobDbState;
use centrifuge_cluster::sources::{Erasure, ErasureStep};
use centrifuge_schemas::control::Request;
use centrifuge_schemas::{Name, Selector, Timestamp};
use centrifuge_storage::erase::{DAMAGED_PREFIX, Shelf, erase_page};
use centrifuge_storage::jobdb::{Filter, JobDb};
use centrifuge_storage::{Result, StorageError};
use futures_util::TryFutureExt;
use futures_util::future::{join_all, ready};
use tokio::time::sleep;

use crate::problems::Subject;
use crate::term::Term;

const INTERVAL: Duration = Duration::from_millis(500);
const MAX_PROBLEMS: usize = 20;

/// What the JobDBs have of one source, as far as that cannot change any more.
#[derive(Default)]
struct Scanned {
    with: BTreeSet<String>,
    without: BTreeSet<String>,
}

/// Runs until it is dropped. Erasures take turns, so that a short one does not wait for a long one.
pub(crate) async fn run(term: &Term) {
    let mut scanned = BTreeMap::<(Name, Timestamp), Scanned>::new();
    loop {
        let mut erasures = Vec::from_iter(term.sources.known().erasures.values().cloned());
        scanned.retain(|(source, at), _| erasures.iter().any(|it| (&it.source, &it.started_at) == (source, at)));
        let (mut has_advanced, mut failure) = (false, None);
        // One compaction serves all that have come so far.
        let needs_compaction = erasures.iter().any(|erasure| erasure.step == ErasureStep::Catalog);
        let compacted = if needs_compaction { term.sources.compact().await } else { Ok(()) };
        for erasure in &mut erasures {
            let before = (erasure.step, erasure.after.clone());
            let outcome = match erasure.step {
                ErasureStep::Jobdbs => {
                    let scanned = scanned.entry((erasure.source.clone(), erasure.started_at)).or_default();
                    clear_jobdbs(term, erasure, scanned).await
                }
                ErasureStep::Archive => clear_objects(term, erasure, Shelf::Archive, ErasureStep::History).await,
                ErasureStep::History => clear_objects(term, erasure, Shelf::History, ErasureStep::Catalog).await,
                ErasureStep::Catalog | ErasureStep::Done => {
                    ready(compacted.clone()).and_then(|()| finish(term, erasure)).await
                }
            };
            erasure.found |= erasure.jobdbs_left + erasure.archive_lines + erasure.history_rows > 0;
            erasure.error = outcome.err().map(|error| error.to_string());
            let progress = erasure.clone();
            let saved = term.sources.edit(move |catalog| catalog.advance_erasure(&progress)).await;
            has_advanced |= saved.is_ok() && before != (erasure.step, erasure.after.clone());
            let error = erasure.error.clone().or(saved.err().map(|error| error.to_string()));
            failure = failure.or(error.map(|error| format!("the erasure of {:?} waits: {error}", erasure.source)));
        }
        term.problems.set(Subject::Erasure, failure);
        if !has_advanced {
            sleep(INTERVAL).await;
        }
    }
}

async fn clear_jobdbs(term: &Term, erasure: &mut Erasure, scanned: &mut Scanned) -> Result<()> {
    let links = term.router.links();
    // The empty batch follows whatever a Director was writing before it knew.
    let told = join_all(links.iter().map(async |(member, link)| {
        let told = async { link.control(Request::ReloadSources).await.and(link.submit(Vec::new()).await) };
        match told.await {
            Ok(()) | Err(LinkError::Gone(_)) => Ok(()),
            Err(error) => Err(StorageError::Unavailable(format!("Director {}: {error}", member.id))),
        }
    }));
    told.await.into_iter().collect::<Result<()>>()?;
    let inventory = term.fleet.jobdbs().await;
    if let Some(silent) = inventory.unreachable.first() {
        return Err(StorageError::Unavailable(format!("JobDB server {}: {}", silent.server, silent.cause)));
    }
    let mut left = 0;
    for jobdb in
        inventory.jobdbs.iter().filter(|jobdb| !matches!(jobdb.state, JobDbState::Spare | JobDbState::Incomplete))
    {
        if !scanned.with.contains(&jobdb.name) && !scanned.without.contains(&jobdb.name) {
            match async { has_source(&*term.fleet.open_jobdb(jobdb).await?, &erasure.source).await }.await {
                Ok(true) => _ = scanned.with.insert(jobdb.name.clone()),
                // One that is not a Director's may be getting the outcomes of one that is drained.
                Ok(false) => scanned.without.extend((jobdb.state == JobDbState::Active).then(|| jobdb.name.clone())),
                // Its outcomes may have moved to one that is not in this listing.
                Err(StorageError::Missing(_)) => left += 1,
                Err(error) => return Err(error),
            }
        }
        if scanned.with.contains(&jobdb.name) {
            left += 1;
            // The next round asks again.
            join_all(links.iter().map(|(_, link)| link.control(Request::Cycle(jobdb.name.clone())))).await;
        }
    }
    erasure.jobdbs_left = left;
    if left == 0 {
        erasure.step = ErasureStep::Archive;
    }
    Ok(())
}

/// A job that is damaged may be anyone's.
async fn has_source(db: &dyn JobDb, source: &Name) -> Result<bool> {
    let filter = Filter { selector: Selector { source: Some(source.clone()), destination: None }, ..Filter::default() };
    let mut after = None;
    loop {
        let page = db.scan(&filter, after, 1).await?;
        if !page.jobs.is_empty() || !page.damaged.is_empty() || page.next.is_none() {
            return Ok(!page.jobs.is_empty() || !page.damaged.is_empty());
        }
        after = page.next;
    }
}

/// A merge gives its object a later key than those that it replaces, so one that comes between two pages is met later.
async fn clear_objects(term: &Term, erasure: &mut Erasure, shelf: Shelf, next: ErasureStep) -> Result<()> {
    let _rewriting = if shelf == Shelf::History { Some(term.rewriting.lock().await) } else { None };
    let mut page = erase_page(&term.history, shelf, &erasure.source, erasure.after.as_deref()).await?;
    if page.last.is_none() {
        let store = &term.history.store;
        if shelf == Shelf::Archive && !store.list(DAMAGED_PREFIX, None).await?.is_empty() {
            page.damaged
                .push(format!("{}/{DAMAGED_PREFIX} has the rows of damaged jobs, which may be its", store.location()));
        }
        store.delete_drafts().await?;
        erasure.step = next;
    }
    *if shelf == Shelf::Archive { &mut erasure.archive_lines } else { &mut erasure.history_rows } += page.jobs;
    (erasure.after, erasure.objects_read) = (page.last, erasure.objects_read + page.objects);
    erasure.problems.extend(page.damaged);
    erasure.problems.truncate(MAX_PROBLEMS);
    Ok(())
}

/// The catalog has been compacted.
async fn finish(term: &Term, erasure: &mut Erasure) -> Result<()> {
    term.fleet.records().erase(&erasure.source).await?;
    // Ids have whole seconds, and those of the second in which it began are to be erased too.
    let now = (term.wall_clock)();
    if now.as_secs() > erasure.started_at.as_secs() {
        (erasure.step, erasure.ended_at) = (ErasureStep::Done, Some(now));
        term.events.record(format!("Erased the source {:?}", erasure.source));
    }
    Ok(())
}
