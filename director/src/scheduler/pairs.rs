//! The sources' pairs and erasures, and what they mean for a queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::sources::Update;
use centrifuge_schemas::control::Wait;
use centrifuge_schemas::pair::{LoadedPair, SourceChange, SourceTable};
use centrifuge_schemas::settings::Settings;
use centrifuge_schemas::{Destination, QueueKey, Reason, Selector, Target, Timestamp};

use super::departures::Exit;
use super::queues::Queues;
use crate::clock::Offset;

#[derive(Default)]
pub struct Pairs {
    pub table: SourceTable,
    pub have_had_limits: bool,
    have_had_expiry: bool,
    pub problem: Option<String>,
    /// The table may lack a change, so no job goes to a destination that could have a pair.
    is_held: bool,
    offset: Offset,
}

/// See the fields of `Queue`.
pub struct Standing {
    pub pair: Option<Arc<LoadedPair>>,
    pub own: bool,
    pub unusable: Option<Wait>,
    pub closed: Option<(Exit, Timestamp)>,
}

impl Pairs {
    /// Returns the queues that it concerns.
    pub fn update(
        &mut self,
        Update { changes, hold, problem }: Update,
        offset: Offset,
        queues: &Queues,
    ) -> BTreeSet<usize> {
        let mut touched = BTreeSet::new();
        if std::mem::replace(&mut self.is_held, hold.is_some()) != self.is_held {
            touched.extend(queues.select(&Selector::default()));
        }
        (self.problem, self.offset) = (problem, offset);
        for change in changes {
            match &change {
                SourceChange::Pair(loaded) => {
                    touched.extend(queues.find(&loaded.pair.queue()));
                    self.have_had_expiry |=
                        loaded.settings.as_ref().is_some_and(|it| it.overrides.expire_after.is_some());
                    self.have_had_limits |= loaded.settings.as_ref().is_some_and(|settings| {
                        settings.rate.or(settings.lowered_rate).is_some() || settings.max_concurrency.is_some()
                    });
                }
                SourceChange::NoPair(source, name) => {
                    let destination = Destination::Named(name.clone());
                    touched.extend(queues.find(&QueueKey { source: source.clone(), destination }));
                }
                SourceChange::Erased(source, before)
                    if self.table.is_being_erased(source) != (*before == Timestamp::NEVER) =>
                {
                    touched.extend(queues.select(&Selector { source: Some(source.clone()), destination: None }));
                }
                SourceChange::Erased(..) => {}
            }
            self.table.apply(change);
        }
        touched
    }

    /// Every new job asks, and a pair is seldom in the processor's cache, so it is looked up only if it can matter.
    pub fn expire_after(&self, key: &QueueKey, settings: &Settings) -> Duration {
        let can_matter = self.have_had_expiry
            || settings
                .destination(&key.destination)
                .is_some_and(|shared| shared.delivery.timing.expire_after != settings.delivery.timing.expire_after);
        let pair = can_matter.then(|| self.table.pair(key)?.settings.as_ref()).flatten();
        Target::new(settings, &key.destination, pair).timing().expire_after
    }

    pub fn standing(&self, key: &QueueKey, settings: &Settings) -> Standing {
        let (found, is_named) = (self.table.pair(key), key.destination.is_named());
        let is_configured = settings.destination(&key.destination).is_some();
        let pair = found.filter(|loaded| !loaded.pair.is_removed());
        let has_url = pair.is_some_and(|loaded| loaded.pair.own);
        let disabled = |until| Some((Exit::Archive(Reason::Disabled), until));
        let closed = match found.map(|loaded| (loaded.pair.removed_at, loaded.pair.disabled)) {
            _ if self.table.is_being_erased(&key.source) => Some((Exit::Erased, Timestamp::NEVER)),
            // Later jobs go by the config alone, as those of any source without a pair do.
            Some((Some(removed_at), _)) if is_configured => disabled(self.offset.steady(removed_at)),
            Some((Some(_), _) | (_, Some(_))) => disabled(Timestamp::NEVER),
            _ => None,
        };
        let unusable = match pair {
            _ if self.is_held && is_named => Some(Wait::Catalog),
            Some(loaded) if loaded.settings.is_none() => Some(Wait::Catalog),
            _ => (is_named && !is_configured && !has_url).then_some(Wait::UnknownDestination),
        };
        // A name that the config lacks is most likely that of a pair which is about to be known.
        Standing { pair: pair.cloned(), own: has_url || (is_named && !is_configured), unusable, closed }
    }
}

/// Whether a pair has been given another URL or other headers, so that its retries are worth making now.
pub fn is_mended(before: Option<&LoadedPair>, after: Option<&LoadedPair>) -> bool {
    let [before, after] = [before, after].map(|loaded| loaded?.settings.as_ref().map(|it| (&it.url, &it.headers)));
    before != after
}
