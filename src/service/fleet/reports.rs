use std::{
    net::SocketAddr,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::task::block_in_place;

use wikigate_core::{hostlist::Name, inventory::Gauges};
use wikigate_host::lock;
use wikigate_wire::{
    permit::Contact,
    report::{Sealed, mark_silent},
};

use wikigate_core::actor::Actor;
use wikigate_wire::enrolment::Place;

use super::{Fleet, roster::Roster};
use crate::service::{Error, Result, database::Cause, inventory::is_slurms};

/// In report intervals: one lost report, and the way up the tree, are no cause for alarm.
const QUIET: f32 = 2.5;
const ASK_AGAIN: u32 = 10;

impl Fleet {
    fn roster(&self) -> Result<MutexGuard<'_, Roster>> {
        let (term, roster) = (self.lease.term(), lock(&self.roster));
        match term.is_some() && term == roster.read_at.map(|(term, _)| term) {
            true => Ok(roster),
            false => Err(Error::Unavailable(
                "this replica does not hear agents at the moment".into(),
            )),
        }
    }

    /// The identity that an agent's certificate must have.
    pub fn agent_identity(&self, name: &Name) -> Result<Option<String>> {
        Ok(self
            .roster()?
            .members
            .get(name)
            .map(|member| member.contact.identity.clone()))
    }

    /// Tells an agent its place. It may have a new address, or a clock that was set back.
    pub async fn greet(&self, name: &Name, address: SocketAddr, sequence: u64) -> Result<Place> {
        let unknown = || Error::NotFound(format!("{name} is not enrolled"));
        let contact = self
            .roster()?
            .members
            .get(name)
            .ok_or_else(unknown)?
            .contact
            .clone();
        if contact.address != address {
            self.database
                .store
                .move_agent(name, &Contact { address, ..contact })
                .await?;
        }
        let mut roster = self.roster()?;
        let member = roster.members.get_mut(name).ok_or_else(unknown)?;
        let has_moved = std::mem::replace(&mut member.contact.address, address) != address;
        member.sequence = sequence;
        roster.has_moved |= has_moved;
        roster
            .place(name, self.settings.report_interval.0)
            .ok_or_else(unknown)
    }

    /// Takes the reports that are new and sealed by their own nodes. Returns the tree's epoch.
    pub fn hear(&self, reports: Vec<Sealed>) -> Result<u64> {
        self.metrics.agent_requests.inc();
        let (mut roster, now) = (self.roster()?, Instant::now());
        let mut inbox = lock(&self.inbox);
        for sealed in reports {
            match roster.hear(&sealed, now) {
                Some(true) => inbox.push(sealed.report),
                Some(false) => {}
                None => self.metrics.refused("agents", 403),
            }
        }
        Ok(roster.epoch)
    }

    /// Takes the report that an agent has just given the gateway itself, which is new whatever the agent's clock says.
    pub fn hear_answer(&self, name: &Name, sealed: Sealed) -> Result<u64> {
        if let Some(member) = self.roster()?.members.get_mut(name) {
            member.sequence = sealed.report.sequence.saturating_sub(1);
        }
        self.hear(vec![sealed])
    }

    /// The agents to ask directly, since their collectors may be at fault.
    pub fn overdue_agents(&self) -> Vec<(Name, Contact)> {
        let (Ok(mut roster), now, interval) = (
            self.roster(),
            Instant::now(),
            self.settings.report_interval.0,
        ) else {
            return Vec::new();
        };
        let (quiet, mut overdue) = (interval.mul_f32(QUIET), Vec::new());
        for (name, member) in &mut roster.members {
            if now - member.heard > quiet
                && member
                    .asked
                    .is_none_or(|at| now - at > interval * ASK_AGAIN)
            {
                member.asked = Some(now);
                overdue.push((name.clone(), member.contact.clone()));
            }
        }
        overdue
    }

    /// Marks those of the nodes that have still not been heard.
    pub async fn mark_silent(self: &Arc<Self>, names: Vec<Name>) -> Result<()> {
        let (service, asked) = (self.clone(), names.clone());
        let marked = self
            .inventory
            .change(Cause::new(&Actor::Agents, "silence"), move |planner| {
                let (roster, snapshot, now) =
                    (service.roster()?, planner.snapshot(), planner.now());
                let is_silent = |name: &&Name| {
                    roster
                        .members
                        .get(*name)
                        .is_some_and(|member| member.asked.is_some())
                };
                for name in names
                    .iter()
                    .filter(is_silent)
                    .filter(|name| snapshot.get(name).is_some_and(|node| !is_slurms(node)))
                {
                    planner.set(name, Some(Gauges::default()), 0, |info, _| {
                        mark_silent(info, now)
                    });
                }
                Ok(())
            });
        marked.await.map(drop).inspect_err(|_| {
            let members = &mut lock(&self.roster).members;
            asked
                .iter()
                .for_each(|name| _ = members.get_mut(name).map(|member| member.asked = None));
        })
    }

    /// Applies what was heard in one change at a time, so that the cost does not follow the number of messages.
    pub(super) async fn take_reports(self: &Arc<Self>) {
        let interval = self.settings.report_interval.0;
        loop {
            // With the database away these reports are dropped. The next ones say the same.
            if let Err(error) = self.take_once(interval).await {
                tracing::debug!("reports were not applied: {error}");
            }
            tokio::time::sleep((interval / 10).min(Duration::from_secs(1))).await;
        }
    }

    async fn take_once(self: &Arc<Self>, interval: Duration) -> Result<()> {
        let mut reports = std::mem::take(&mut *lock(&self.inbox));
        let Some(term) = self.lease.term() else {
            return Ok(());
        };
        let current = (term, self.database.access_revision());
        if lock(&self.roster).read_at != Some(current) {
            // An enrolment takes this lock too, so none is lost between the read and the swap.
            let _enrolling = self.enrolling.lock().await;
            let agents = self.database.store.agents().await?;
            lock(&self.roster).replace(agents, current);
        }
        block_in_place(|| {
            lock(&self.roster).lay_out(self.settings.tree_width, &self.topology, interval);
            reports.sort_by(|a, b| a.name.cmp(&b.name).then(b.sequence.cmp(&a.sequence)));
            reports.dedup_by(|a, b| a.name == b.name);
        });
        if reports.is_empty() {
            return Ok(());
        }
        let change = self
            .inventory
            .change(Cause::new(&Actor::Agents, "report"), move |planner| {
                let (snapshot, now, mut rules) =
                    (planner.snapshot(), planner.now(), HashMap::default());
                for report in &reports {
                    if !snapshot.get(&report.name).is_some_and(is_slurms) {
                        let (next, gauges) = (
                            rules.len(),
                            Gauges::new(Some(report.load), Some(report.free_memory_mb.into())),
                        );
                        let rule = *rules.entry(&report.hardware).or_insert(next);
                        planner.set(&report.name, Some(gauges), rule, |info, _| {
                            report.hardware.apply(info, now)
                        });
                    }
                }
                Ok(())
            });
        change.await.map(drop)
    }
}
