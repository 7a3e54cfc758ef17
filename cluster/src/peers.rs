//! The Directors as this process reaches them, with a link to each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::Submission;
use centrifuge_schemas::control::{Member, Reply, Request};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Dialer, Link, LinkError};

/// A Director that did not take a batch is ejected for this long while there is another, and then asked whether it is
/// back before it gets jobs again. A frozen one would otherwise hold up batch after batch.
const COOLDOWN: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Peers {
    members: watch::Receiver<Vec<Member>>,
    dialer: Arc<dyn Dialer>,
    known: Arc<Mutex<BTreeMap<String, Arc<Peer>>>>,
}

pub(crate) struct Peer {
    pub id: String,
    pub link: Arc<dyn Link>,
    ejected_until: Mutex<Option<Instant>>,
}

impl Peers {
    pub fn new(members: watch::Receiver<Vec<Member>>, dialer: Arc<dyn Dialer>) -> Self {
        Self { members, dialer, known: Arc::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.members.borrow().is_empty()
    }

    pub fn all(&self) -> Vec<(Member, Arc<Peer>)> {
        let members = self.members.borrow().clone();
        let mut known = self.known.lock();
        known.retain(|id, _| members.iter().any(|member| member.id == *id));
        let mut peer = |member: &Member| {
            let dial = || {
                let link = self.dialer.dial(member).unwrap_or_else(|error| Arc::new(Undialable(error)));
                Arc::new(Peer { id: member.id.clone(), link, ejected_until: Mutex::default() })
            };
            known.entry(member.id.clone()).or_insert_with(dial).clone()
        };
        members.iter().map(|member| (member.clone(), peer(member))).collect()
    }

    /// Those that say they take jobs; and, only if there is none, the others.
    pub fn accepting(&self) -> Vec<Arc<Peer>> {
        self.preferring(|_| true)
    }

    /// The same, but one that is ejected counts among the others.
    pub fn answering(&self) -> Vec<Arc<Peer>> {
        self.preferring(|peer| !peer.is_ejected())
    }

    fn preferring(&self, is_fit: impl Fn(&Arc<Peer>) -> bool) -> Vec<Arc<Peer>> {
        let (mut willing, mut others) = (Vec::new(), Vec::new());
        for (member, peer) in self.all() {
            if member.accepting && is_fit(&peer) { &mut willing } else { &mut others }.push(peer);
        }
        if willing.is_empty() { others } else { willing }
    }
}

impl Peer {
    pub async fn submit(&self, jobs: Vec<Submission>) -> Result<(), LinkError> {
        let result = self.link.submit(jobs).await;
        *self.ejected_until.lock() = result.is_err().then(|| Instant::now() + COOLDOWN);
        result
    }

    /// Once the time is up, an empty batch finds out in the background whether it takes jobs again.
    fn is_ejected(self: &Arc<Self>) -> bool {
        let mut until = self.ejected_until.lock();
        if until.is_some_and(|until| until <= Instant::now()) {
            *until = Some(Instant::now() + 30 * COOLDOWN);
            let peer = self.clone();
            tokio::spawn(async move { peer.submit(Vec::new()).await });
        }
        until.is_some()
    }
}

/// Stands in for a member whose address is unusable, so that each call names the cause.
struct Undialable(LinkError);

#[async_trait::async_trait]
impl Link for Undialable {
    async fn submit(&self, _: Vec<Submission>) -> Result<(), LinkError> {
        Err(self.0.clone())
    }

    async fn control(&self, _: Request) -> Result<Reply, LinkError> {
        Err(self.0.clone())
    }
}
