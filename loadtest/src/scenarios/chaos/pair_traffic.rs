//! Events that fan out to sources' own URLs, and jobs for pairs over shared destinations, while those pairs change.
//!
//! The catalog is on the JobDBs' server, so every fault of MySQL is one of the catalog too.

use anyhow::Result;
use tokio::time::sleep;

use crate::scenarios::fleet::Fleet;
use crate::scenarios::pairs::{Change, Changes, Layout, Pairs};
use crate::scenarios::{Harness, Part, Target};
use crate::{Api, Cluster, Generator, Paced, secs, wait_for};

pub const LAYOUT: Layout = Layout::mirrored(200);

pub struct PairTraffic {
    generator: Generator,
    paced: Paced,
    changes: Changes,
}

impl PairTraffic {
    /// Its records share the jobs topic with the rest of the traffic.
    pub async fn begin(harness: &Harness<'_>, cluster: &Cluster, pairs: &Pairs, fleet: &Fleet) -> Result<Self> {
        pairs.load(&fleet.managers[0].api).await?;
        // A Manager that is killed comes back on the same port.
        let managers = fleet.managers.iter().map(|manager| manager.api.clone()).collect();
        let generator = cluster.generator(&LAYOUT.traffic())?;
        let paced = generator.pace(harness.rate(300));
        Ok(Self { generator, paced, changes: Changes::start(pairs, managers, harness.rate(20)) })
    }

    pub async fn stop(self) -> Result<Stopped> {
        let (_, changes) = tokio::try_join!(self.paced.stop(), self.changes.stop())?;
        Ok(Stopped { generator: self.generator, changes })
    }
}

pub struct Stopped {
    generator: Generator,
    changes: Vec<Change>,
}

impl Stopped {
    /// Once all is repaired, every pair must take a change, and its next job must go by that.
    pub async fn judge_recovery(&self, part: &mut Part, pairs: &Pairs, manager: &Api) -> Result<()> {
        pairs.settle(self.generator.produced()).await;
        let put = async || pairs.put(manager, LAYOUT.pair(0)).await.map(|()| true);
        wait_for("the catalog to take a change", secs(60), put).await?;
        pairs.load(manager).await?;
        sleep(secs(1)).await;
        let stale = pairs.tally().stale;
        pairs.settle(self.generator.burst(LAYOUT.addressed).await?.end).await;
        part.expect_none("requests that ignore a change made after the last fault", pairs.tally().stale - stale);
        Ok(())
    }

    pub async fn judge(&self, part: &mut Part, cluster: &Cluster, pairs: &Pairs, has_faults: bool) -> Result<()> {
        let verdict = pairs.audit(cluster, self.generator.produced()).await?;
        part.say(format!("audit of the pairs: {verdict}"));
        part.note("jobs for pairs audited", verdict.produced as f64, "");
        part.expect_none("of those, lost, altered or under a wrong key", verdict.violations() as usize);
        part.expect_none("of those, archived", verdict.archived.len());
        let failed = self.changes.iter().filter(|change| !change.is_acknowledged()).count();
        part.judge("changes of pairs acknowledged", (self.changes.len() - failed) as f64, "", Target::Above(0.0));
        for (name, count) in [("changes that failed", failed), ("duplicates for pairs", verdict.duplicates.len())] {
            if has_faults {
                part.note(name, count as f64, "");
            } else {
                part.expect_none(name, count);
            }
        }
        pairs.judge_owners(part);
        // A thawed Director sends what it had begun, and a thawed Manager may yet make a change that was given up on.
        pairs.judge_changes(part, !has_faults);
        Ok(())
    }
}
