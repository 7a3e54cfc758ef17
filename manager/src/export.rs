//! The last step of a drain: the outcomes that no Director has exported go to the sinks. While a sink stays down they
//! move to a JobDB of their own, without payloads, which is drained in its turn.

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::Session;
use centrifuge_storage::jobdb::{Batch, Claim, Cursor, Filter, JobDb, JobDbServer, JobDbWriter, Mark};
use centrifuge_storage::retry::retry;
use centrifuge_storage::sink::{batches, read_outcomes};
use centrifuge_storage::{Result, StorageError};

use crate::outlets::{Outlet, Outlets};

/// Giving up on a commit is safe, but the next drain repeats what it stood for.
const COMMIT_PAUSES: [Duration; 19] = [Duration::from_millis(500); 19];

pub(crate) async fn commit(writer: &mut Box<dyn JobDbWriter>, batch: &Batch) -> Result<()> {
    // The lock only lends the writer to one try after another.
    let writer = tokio::sync::Mutex::new(writer);
    retry(COMMIT_PAUSES, || async { writer.lock().await.commit(batch).await }).await.map(drop)
}

pub(crate) struct Export<'a> {
    pub outlets: &'a Outlets,
    pub db: &'a dyn JobDb,
    pub writer: &'a mut Box<dyn JobDbWriter>,
    /// The drain's claim. No job finishes after it.
    pub end: Cursor,
}

impl Export<'_> {
    /// Returns how far each sink has come, unless all have everything.
    pub async fn run(&mut self) -> Result<Option<Vec<(Mark, Cursor)>>> {
        let mut marks = Vec::new();
        for outlet in &self.outlets.all {
            marks.push((outlet.sink.mark(), self.to(outlet).await?));
        }
        Ok(marks.iter().any(|(_, cursor)| *cursor < self.end).then_some(marks))
    }

    async fn to(&mut self, outlet: &Outlet) -> Result<Cursor> {
        if outlet.complete.lock().contains(self.db.name()) {
            return Ok(self.end);
        }
        let mut from = self.db.mark(outlet.sink.mark()).await?;
        while from < self.end {
            let page = self.db.finished(from..self.end).await?;
            for jobs in Vec::from_iter(batches(&page.jobs)) {
                if !self.outlets.write(outlet, read_outcomes(self.db, jobs)).await? {
                    return Ok(from);
                }
            }
            from = page.next;
            if !page.jobs.is_empty() {
                commit(self.writer, &Batch { marks: vec![(outlet.sink.mark(), from)], ..Batch::default() }).await?;
            }
        }
        outlet.complete.lock().insert(self.db.name().to_owned());
        Ok(from)
    }

    /// Copies the outcomes that any sink lacks to a new JobDB. Its lock keeps other drains away meanwhile.
    pub async fn move_on(
        self,
        server: &dyn JobDbServer,
        session: Option<&Session>,
        marks: &[(Mark, Cursor)],
    ) -> Result<()> {
        let name = server.create().await?;
        let taken = || StorageError::Unavailable(format!("{name} was made for its outcomes, but a Director took it"));
        let _lock = match session {
            Some(session) => Some(session.lock_jobdb(&name).await?.ok_or_else(taken)?),
            None => None,
        };
        let copy = server.open(&name).await?;
        let mut writer = copy.claim(Claim::Seal).await?;
        // The marks would be wrong for a Director's jobs.
        let page = copy.scan(&Filter::default(), None, 1).await?;
        if !page.jobs.is_empty() {
            return Err(taken());
        }
        // First, so that a copy which is cut short repeats nothing in a sink that has it all.
        let (complete, marks): (Vec<_>, Vec<(Mark, Cursor)>) =
            marks.iter().copied().partition(|(_, cursor)| *cursor >= self.end);
        let complete = complete.iter().map(|(mark, _)| *mark).chain([Mark::Stripped]).map(|mark| (mark, Cursor::END));
        commit(&mut writer, &Batch { marks: complete.collect(), ..Batch::default() }).await?;
        let mut from = marks.iter().map(|(_, cursor)| *cursor).min().unwrap_or(self.end);
        while from < self.end {
            // A page ends at a sink's mark, so each sink has all of it or none.
            let until = marks.iter().map(|(_, cursor)| *cursor).filter(|cursor| *cursor > from).min();
            let page = self.db.finished(from..until.unwrap_or(self.end)).await?;
            for jobs in Vec::from_iter(batches(&page.jobs)) {
                let outcomes = read_outcomes(self.db, jobs).await?.into_iter();
                let jobs = outcomes.map(|outcome| Arc::unwrap_or_clone(outcome).into_stored()).collect();
                commit(&mut writer, &Batch { jobs, ..Batch::default() }).await?;
            }
            from = page.next;
            let ahead = marks.iter().filter(|(_, cursor)| *cursor >= from).map(|(mark, _)| *mark);
            let marks = ahead.map(|mark| (mark, writer.cursor())).collect();
            commit(&mut writer, &Batch { marks, ..Batch::default() }).await?;
        }
        tracing::warn!(from = self.db.name(), to = name, "a sink stays down, so the outcomes have moved on alone");
        Ok(())
    }
}
