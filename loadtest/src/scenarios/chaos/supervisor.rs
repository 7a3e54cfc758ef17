//! Inflicts faults and repairs them later, so that they overlap. Like an orchestrator, it restarts what ends.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::schedule::Event;
use super::services::Services;
use super::transaction::{Watch, ballast, has_socket};
use crate::scenarios::fleet::Fleet;
use crate::{Api, Cluster, Node, Role, Service, millis, secs, wait_for};

/// Consul ends a session of 10 s after up to twice that.
const FREEZE: Duration = secs(23);
const RESTART_DELAY: Duration = secs(1);
/// What an orchestrator allows between SIGTERM and SIGKILL.
const GRACE: Duration = secs(60);
/// An ingest that cannot settle its batches by then is killed, so that the schedule goes on.
const STOP_BEFORE_LOSS: Duration = secs(5);
/// Longer than any repair takes, even Kafka's on a busy machine.
const REPAIR_DEADLINE: Duration = secs(300);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    DeadUntil(Instant),
    FrozenUntil(Instant),
    LeavingUntil(Instant),
}

struct Member {
    node: Node,
    state: State,
}

pub struct Supervisor<'a> {
    cluster: &'a Cluster,
    /// The next victim of a role is its first running member, which then goes to the end.
    members: Vec<Member>,
    /// `None` where the services are shared, and must not be harmed.
    services: Option<Services>,
    pub own_exits: usize,
    pub frozen_in_transaction: usize,
}

impl<'a> Supervisor<'a> {
    pub fn new(cluster: &'a Cluster, fleet: Fleet, services: Option<Services>) -> Self {
        let members = fleet.into_nodes().into_iter().map(|node| Member { node, state: State::Running }).collect();
        Self { cluster, members, services, own_exits: 0, frozen_in_transaction: 0 }
    }

    pub async fn apply(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Kill(role) => {
                let victim = self.victim(role).await?;
                victim.state = State::DeadUntil(Instant::now() + RESTART_DELAY);
                victim.node.kill()
            }
            Event::Freeze(role) => {
                let victim = self.victim(role).await?;
                victim.state = State::FrozenUntil(Instant::now() + FREEZE);
                victim.node.freeze()
            }
            Event::FreezeInTransaction => self.freeze_in_transaction().await,
            Event::Restart(service) => self.repaired(service).await?.restart(service).await,
            Event::SwitchOver => self.repaired(Service::Mysql).await.map(Services::switch_over),
            Event::FillDisk => self.repaired(Service::Mysql).await?.fill_disk().await,
            Event::WipeConsul => self.repaired(Service::Consul).await.map(Services::wipe_consul),
            Event::LoseOffsets => self.lose_offsets().await,
            Event::Scale(role, count) => self.scale(role, count),
        }
    }

    /// With no member of the role running, one is added, as an orchestrator replaces one that fails its probes.
    async fn victim(&mut self, role: Role) -> Result<&mut Member> {
        self.tend().await?;
        let running = self.members.iter().position(|member| member.node.role == role && member.state == State::Running);
        let member = match running {
            Some(index) => self.members.remove(index),
            None => {
                let member = self.recruit(role)?;
                tokio::time::sleep(millis(500)).await;
                member
            }
        };
        Ok(self.members.push_mut(member))
    }

    fn recruit(&self, role: Role) -> Result<Member> {
        Ok(Member { node: self.cluster.spawn(role)?, state: State::Running })
    }

    fn scale(&mut self, role: Role, count: usize) -> Result<()> {
        let counts = |member: &Member| member.node.role == role && !matches!(member.state, State::LeavingUntil(_));
        let present = self.members.iter().filter(|member| counts(member)).count();
        for _ in present..count {
            self.members.push(self.recruit(role)?);
        }
        // One that runs always stays, so that the faults that follow meet a fleet that is working.
        let running =
            self.members.iter_mut().filter(|member| member.node.role == role && member.state == State::Running);
        for member in running.rev().skip(1).take(present.saturating_sub(count)) {
            member.state = State::LeavingUntil(Instant::now() + GRACE);
            if member.node.exited()?.is_none() {
                member.node.signal(Signal::SIGTERM)?;
            }
        }
        Ok(())
    }

    /// Waits until `service` is over its last fault.
    async fn repaired(&mut self, service: Service) -> Result<&mut Services> {
        self.tend_while(|this| this.services.as_ref().is_some_and(|services| services.is_harmed(service))).await?;
        self.services.as_mut().context("these services are shared")
    }

    /// Kafka forgets only a group that has no member, so every ingest is replaced.
    async fn lose_offsets(&mut self) -> Result<()> {
        self.repaired(Service::Kafka).await?;
        let mut ingests = 0;
        for member in self.members.iter_mut().filter(|member| member.node.role == Role::Ingest) {
            ingests += usize::from(!matches!(member.state, State::LeavingUntil(_)));
            member.state = State::LeavingUntil(Instant::now() + STOP_BEFORE_LOSS);
            if member.node.exited()?.is_none() {
                member.node.signal(Signal::SIGTERM)?;
            }
        }
        self.tend_while(|this| this.members.iter().any(|member| member.node.role == Role::Ingest)).await?;
        let (kafka, group) = (self.cluster.stack.kafka(), self.cluster.group());
        let delete = async || kafka.delete_group(&group).await.map(|()| true);
        self.tend_during(wait_for("the group to be deleted", REPAIR_DEADLINE, delete)).await??;
        self.scale(Role::Ingest, ingests)
    }

    /// Posts to a Manager until one takes it.
    pub async fn steer(&mut self, path: &str, body: &Value) -> Result<()> {
        let api = self.manager().await?;
        let post = async || api.post(path, body).await.map(|_| true);
        self.tend_during(wait_for(&format!("a Manager to take {path}"), REPAIR_DEADLINE, post)).await?
    }

    pub async fn manager(&mut self) -> Result<Api> {
        Ok(self.victim(Role::Manager).await?.node.api.clone())
    }

    /// Freezes whichever Director is writing ballast, and thaws it again unless that left a transaction open.
    async fn freeze_in_transaction(&mut self) -> Result<()> {
        let (mut watch, ballast) = (Watch::new(&self.repaired(Service::Mysql).await?.replication).await?, ballast());
        // A run needs one catch, however busy the machine is. Further ones are not worth holding up the schedule.
        let deadline = Instant::now() + secs(if self.frozen_in_transaction == 0 { 90 } else { 5 });
        while Instant::now() < deadline {
            let intake = self.victim(Role::Ingest).await?.node.api.clone();
            let ballast = ballast.clone();
            let submission = AbortOnDropHandle::new(tokio::spawn(async move { intake.submit(ballast).await }));
            let writer = watch.large_writer(|| submission.is_finished() || Instant::now() > deadline).await?;
            let Some(writer) = writer else {
                tokio::time::sleep(millis(200)).await;
                continue;
            };
            // Finding out whose connection it is can take longer than the commit, so all wait for that.
            let runs = |member: &&mut Member| member.node.role == Role::Director && member.state == State::Running;
            let mut directors: Vec<_> = self.members.iter_mut().filter(runs).collect();
            directors.iter_mut().try_for_each(|director| director.node.freeze())?;
            let (socket, mut caught) = (writer.socket()?, false);
            directors.sort_by_cached_key(|director| has_socket(director.node.pid(), socket.as_deref()));
            for director in directors {
                if has_socket(director.node.pid(), socket.as_deref()) && watch.is_left_in_transaction(&writer).await? {
                    director.state = State::FrozenUntil(Instant::now() + FREEZE);
                    caught = true;
                } else {
                    director.node.thaw()?;
                }
            }
            if caught {
                self.frozen_in_transaction += 1;
                return Ok(());
            }
        }
        Box::pin(self.apply(Event::Freeze(Role::Director))).await
    }

    /// Makes the repairs that are due.
    async fn tend(&mut self) -> Result<()> {
        let now = Instant::now();
        let mut gone = Vec::new();
        for (index, Member { node, state }) in self.members.iter_mut().enumerate() {
            match (*state, node.exited()?) {
                (State::DeadUntil(due), _) if now >= due => node.respawn().map(|()| *state = State::Running)?,
                (State::FrozenUntil(due), None) if now >= due => node.thaw().map(|()| *state = State::Running)?,
                (State::Running | State::FrozenUntil(_), Some(status)) => {
                    eprintln!("the process of {} ended by itself with {status}", node.log_path().display());
                    self.own_exits += 1;
                    *state = State::DeadUntil(now + RESTART_DELAY);
                }
                (State::LeavingUntil(due), status) if status.is_some() || now >= due => gone.push(index),
                _ => {}
            }
        }
        for index in gone.into_iter().rev() {
            self.members.remove(index);
        }
        if let Some(services) = &mut self.services {
            services.tend().await?;
        }
        Ok(())
    }

    async fn tend_while(&mut self, mut busy: impl FnMut(&Self) -> bool) -> Result<()> {
        let started = Instant::now();
        while busy(self) {
            ensure!(
                started.elapsed() < REPAIR_DEADLINE,
                "the fleet was not repaired in {REPAIR_DEADLINE:?}; still harmed: {:?}",
                self.services.as_ref().map(Services::harmed).unwrap_or_default()
            );
            tokio::time::sleep(millis(50)).await;
            self.tend().await?;
        }
        Ok(())
    }

    pub async fn tend_until(&mut self, done: impl Fn() -> bool) -> Result<()> {
        self.tend_while(|_| !done()).await
    }

    pub async fn tend_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(millis(50), &mut work).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) => self.tend().await?,
            }
        }
    }

    /// Waits until every service is back, and no process is frozen.
    pub async fn repair_all(&mut self) -> Result<()> {
        let frozen = |member: &Member| matches!(member.state, State::FrozenUntil(_));
        let harmed = |this: &Self| this.services.as_ref().is_some_and(|services| !services.harmed().is_empty());
        self.tend_while(|this| harmed(this) || this.members.iter().any(frozen)).await
    }
}
