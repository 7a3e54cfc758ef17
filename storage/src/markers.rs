//! What became of replays: small objects beside the archive, which last as long as it does. They hold only ids.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use centrifuge_schemas::{JobId, State, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::archive::{Archive, list_format};
use crate::{Result, StorageError};

pub const PREFIX: &str = "replays/v1/";
/// A marker may have been written by a machine whose clock is behind.
const CLOCK_ERROR: Duration = Duration::from_hours(1);
const PARALLEL_READS: usize = 16;

/// The state of a replay that has been published, and has not finished.
pub const WAITING: State = State::AwaitingScheduling;

/// That of an unmatched event which a replay has offered to its source's pairs. The jobs that come of it are new ones.
pub const FANNED_OUT: State = State::Moved;

/// The content of an object: by state, pairs of the id that an event first had and its replay's id.
#[derive(Default)]
pub struct Markers(BTreeMap<State, Vec<(JobId, JobId)>>);

impl Markers {
    pub fn add(&mut self, first_id: JobId, replay: JobId, state: State) {
        self.0.entry(state).or_default().push((first_id, replay));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key has the lowest and highest first id, so that one event's replays are found by a listing.
    pub async fn write(&self, archive: &dyn Archive, at: Timestamp) -> Result<()> {
        let first_ids = || self.0.values().flatten().map(|(first_id, _)| first_id);
        let Some((lowest, highest)) = first_ids().min().zip(first_ids().max()) else { return Ok(()) };
        let json = serde_json::to_vec(&self.0).map_err(|error| StorageError::Invalid(error.to_string()))?;
        let name = JobId::new(at, xxhash_rust::xxh3::xxh3_128(&json).to_be_bytes());
        archive.put(&format!("{PREFIX}{name}_{lowest}_{highest}.json"), json.into()).await
    }
}

/// Events' replays and their states, by the id that each event first had.
#[derive(Default)]
pub struct Replays(HashMap<JobId, Vec<(JobId, State)>>);

impl Replays {
    /// Those that were published or have finished `since` then: of these events, or of all.
    pub async fn read(archive: &dyn Archive, since: Timestamp, events: Option<&BTreeSet<JobId>>) -> Result<Self> {
        let mut replays = Self::default();
        each(archive, since, events, |first_id, replay, state| replays.note(first_id, replay, state)).await?;
        Ok(replays)
    }

    /// Markers come in any order. An end overrules what is none, and a success overrules all.
    pub fn note(&mut self, first_id: JobId, replay: JobId, state: State) {
        let replays = self.0.entry(first_id).or_insert_with(|| Vec::with_capacity(1));
        match replays.iter_mut().find(|(known, _)| *known == replay) {
            Some((_, known)) if !known.is_finished() || state == State::Succeeded => *known = state,
            Some(_) => {}
            None => replays.push((replay, state)),
        }
    }

    pub fn of(&self, first_id: &JobId) -> &[(JobId, State)] {
        self.0.get(first_id).map_or(&[], Vec::as_slice)
    }

    pub fn has(&self, first_id: &JobId, state: State) -> bool {
        self.of(first_id).iter().any(|(_, found)| *found == state)
    }

    pub fn has_waiting(&self) -> bool {
        self.0.keys().any(|first_id| self.has(first_id, WAITING) || self.has(first_id, FANNED_OUT))
    }
}

/// The events with a replay that was published `since` then and has not finished. Those that have take no memory.
pub async fn waiting(archive: &dyn Archive, since: Timestamp) -> Result<HashSet<JobId>> {
    // By the replay's id: its event, or `None` if its end came first.
    let mut open = HashMap::<JobId, Option<JobId>>::new();
    let note = |first_id, replay, state| match (open.entry(replay), state == WAITING) {
        (Entry::Occupied(known), is_waiting) if known.get().is_some() != is_waiting => _ = known.remove(),
        (known, is_waiting) => _ = known.or_insert(is_waiting.then_some(first_id)),
    };
    each(archive, since, None, note).await?;
    Ok(open.into_values().flatten().collect())
}

/// Gives `note` the first id, the replay's id and the state of each marker, in about the order of time.
async fn each(
    archive: &dyn Archive,
    since: Timestamp,
    events: Option<&BTreeSet<JobId>>,
    mut note: impl FnMut(JobId, JobId, State),
) -> Result<()> {
    let after = JobId::new(since - CLOCK_ERROR, [0; 16]).to_string();
    let has_event = |lowest: JobId, highest: JobId| {
        events.is_none_or(|events| events.range(lowest..).next().is_some_and(|event| *event <= highest))
    };
    let is_wanted = |key: &String| first_ids(key).is_some_and(|(lowest, highest)| has_event(lowest, highest));
    let listed = list_format(archive, PREFIX, &after, |_, _| true).await?;
    let read = |key: String| async move {
        let damaged = |error| StorageError::Damaged(format!("{}/{key} is damaged: {error}", archive.location()));
        serde_json::from_slice(&archive.get(&key).await?).map(Markers).map_err(damaged)
    };
    let keys: Vec<String> = listed.into_iter().map(|object| object.key).filter(is_wanted).collect();
    let mut objects = stream::iter(keys).map(read).buffered(PARALLEL_READS);
    while let Some(Markers(markers)) = objects.try_next().await? {
        for (state, pairs) in markers {
            let pairs = pairs.into_iter().filter(|(first_id, _)| has_event(*first_id, *first_id));
            pairs.for_each(|(first_id, replay)| note(first_id, replay, state));
        }
    }
    Ok(())
}

/// The lowest and highest in the object with this key. `None` for what other tools have left there.
fn first_ids(key: &str) -> Option<(JobId, JobId)> {
    let (lowest, highest) = key.strip_suffix(".json")?.split_once('_')?.1.split_once('_')?;
    lowest.parse().ok().zip(highest.parse().ok())
}
