//! Drives the roster, and carries what it has heard, or not heard, into the inventory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use tokio::{task::block_in_place, time::sleep};
use tracing::{debug, warn};
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Check, Gauges, Owner, Planner, Snapshot},
};
use wikigate_host::lock;
use wikigate_wire::{
    self as wire, AgentRequest, Endpoint,
    report::{Epoch, Report, SealedReport},
    within,
};

use super::{
    Fleet, FleetError, node,
    roster::{Heard, Loaded, Now},
};
use crate::service::{Result, database::Cause, inventory::is_slurms};

const PROBES_AT_ONCE: usize = 512;

impl Fleet {
    /// Takes the reports that are new and sealed by their own nodes. Returns the tree's epoch.
    pub(super) fn hear(&self, reports: Vec<SealedReport>) -> Result<Epoch, FleetError> {
        self.metrics.agent_requests.inc();
        let mut roster = self.roster()?;
        let now = Instant::now();

        for report in reports {
            let heard = roster.hear(report, now);
            self.count_forgery(heard);
        }

        Ok(roster.epoch())
    }

    fn count_forgery(&self, heard: Heard) {
        if heard == Heard::Forged {
            self.metrics.refused("agents", 403);
        }
    }

    /// Applies reports in one change at a time, so the cost does not follow the number of messages.
    pub(super) async fn follow_reports(self: &Arc<Self>) {
        let pause = (self.settings.report_interval.0 / 10).min(Duration::from_secs(1));
        let mut may_have_orphans = true;

        loop {
            if let Err(error) = self.follow_once(&mut may_have_orphans).await {
                debug!("reports were not applied: {error}");
            }
            sleep(pause).await;
        }
    }

    async fn follow_once(self: &Arc<Self>, may_have_orphans: &mut bool) -> Result<()> {
        let Some(term) = self.lease.term() else {
            return Ok(());
        };

        // Another replica may have revoked an agent. After this, the roster holds every revocation
        // that was made up to the head's revision of the inventory.
        let head = self.database.store.head().await?;
        if !lock(&self.roster).is_loaded_at(term, head.access_revision) {
            self.load_roster(term, head.access_revision).await?;
            *may_have_orphans = true;
        }

        let reports = block_in_place(|| {
            let mut roster = lock(&self.roster);
            roster.lay_out(&self.topology, Instant::now());
            roster.take_reports()
        });
        self.apply_reports(reports, head.revision).await?;

        if *may_have_orphans {
            *may_have_orphans = !self.release_orphans(head.revision).await?;
        }

        Ok(())
    }

    async fn load_roster(&self, term: u64, access_revision: i64) -> Result<()> {
        self.refresh_trust().await?;
        let _stored_agents = self.stored_agents.lock().await;

        let (generation, agents) = self.database.store.roster().await?;
        let loaded = Loaded {
            term,
            access_revision,
            generation,
        };

        block_in_place(|| {
            let now = Now::read();
            let mut roster = lock(&self.roster);
            roster.load(agents, loaded, now);
            roster.lay_out(&self.topology, now.instant);
        });
        Ok(())
    }

    /// If the change fails, the reports are lost. The nodes' next ones say the same.
    async fn apply_reports(
        &self,
        mut reports: Vec<(Name, Report)>,
        roster_revision: i64,
    ) -> Result<()> {
        if reports.is_empty() {
            return Ok(());
        }
        block_in_place(|| reports.sort_unstable_by(|(a, _), (b, _)| a.cmp(b)));

        let cause = Cause::new(&Actor::Agents, "report");
        let change = self.inventory.change(cause, move |planner| {
            plan_reports(planner, &reports, roster_revision);
            Ok(())
        });

        change.await?;
        Ok(())
    }

    /// Releases the nodes that count on an agent but have none, as after a revocation that was cut
    /// off halfway. Returns whether none is left.
    async fn release_orphans(self: &Arc<Self>, roster_revision: i64) -> Result<bool> {
        let fleet = self.clone();
        let cause = Cause::new(&Actor::Agents, "silence");

        let change = self.inventory.change(cause, move |planner| {
            // A later revision may be a restore, whose agents the roster does not have yet.
            let snapshot = planner.snapshot();
            if snapshot.revision == roster_revision {
                node::plan_release(planner, fleet.orphans(snapshot)?);
            }
            Ok(())
        });
        change.await?;

        let snapshot = self.inventory.snapshot();
        Ok(block_in_place(|| self.orphans(&snapshot))?.is_empty())
    }

    fn orphans<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<&'a Name>, FleetError> {
        let roster = self.roster()?;
        let of_agents = snapshot
            .nodes()
            .filter(|node| node.info.owner == Owner::Agent);

        let names = of_agents.map(|node| &node.name);
        Ok(names.filter(|name| roster.member(name).is_none()).collect())
    }

    /// A node is marked only if it does not answer the gateway itself, so that no collector can
    /// have it marked.
    pub(super) async fn watch_for_silence(self: &Arc<Self>) {
        let pause = (self.settings.report_interval.0 / 4).min(Duration::from_secs(2));

        loop {
            sleep(pause).await;

            if let Err(error) = self.refresh_trust().await {
                debug!("cannot check whether the agents' authority has changed: {error}");
            }

            // Only the replica that hears the agents has any to probe.
            let overdue = self.roster().map(|mut it| it.start_probes(Instant::now()));
            let mut probed = stream::iter(overdue.unwrap_or_default())
                .map(|(name, endpoint)| self.probe(name, endpoint))
                .buffer_unordered(PROBES_AT_ONCE)
                .ready_chunks(PROBES_AT_ONCE);

            while let Some(names) = probed.next().await {
                if let Err(error) = self.mark_silent(names.clone()).await {
                    debug!("silent nodes were not marked: {error}");
                    lock(&self.roster).forget_probes(&names);
                }
            }
        }
    }

    async fn probe(&self, name: Name, endpoint: Endpoint) -> Name {
        let interval = self.settings.report_interval.0;
        let timeout = interval.clamp(Duration::from_secs(2), Duration::from_secs(5));
        let epoch = lock(&self.roster).epoch();

        let call = async {
            let mut connection = self.connect(&endpoint).await?;
            connection.call(&AgentRequest::Probe { epoch }).await
        };

        match within(timeout, call).await {
            Ok(report) => {
                let heard = lock(&self.roster).hear_answer(&name, report, Instant::now());
                self.count_forgery(heard);
            }
            Err(error @ wire::Error::VersionMismatch { .. }) => {
                warn!("cannot ask the agent of {name} for a report: {error}");
            }
            Err(error) => debug!("cannot ask the agent of {name} for a report: {error}"),
        }

        name
    }

    /// Marks those of the probed nodes that have still not been heard.
    async fn mark_silent(self: &Arc<Self>, probed: Vec<Name>) -> Result<()> {
        let fleet = self.clone();
        let cause = Cause::new(&Actor::Agents, "silence");

        let change = self.inventory.change(cause, move |planner| {
            let roster = fleet.roster()?;
            let snapshot = planner.snapshot();
            let now = planner.now();

            for name in probed.iter().filter(|name| roster.is_silent(name)) {
                if snapshot.get(name).is_some_and(|node| !is_slurms(node)) {
                    let unknown = Some(Gauges::default());
                    planner.set(name, unknown, 0, |info, _| node::mark_silent(info, now));
                }
            }
            Ok(())
        });

        change.await?;
        Ok(())
    }
}

fn plan_reports(planner: &mut Planner<'_>, reports: &[(Name, Report)], roster_revision: i64) {
    let snapshot = planner.snapshot();
    let now = planner.now();
    let may_hold_new_revocation = snapshot.revision > roster_revision;

    // Nodes with the same hardware share a rule, so the planner works out their change once.
    let mut rules = HashMap::default();

    for (name, report) in reports {
        let is_left_alone = snapshot.get(name).is_some_and(|known| {
            is_slurms(known) || (may_hold_new_revocation && node::looks_released(&known.info))
        });
        if is_left_alone {
            continue;
        }

        let next_rule = rules.len();
        let rule = *rules
            .entry((&report.hardware, &report.health_failure))
            .or_insert(next_rule);
        let gauges = Gauges::new(Some(report.load), Some(report.free_memory_mb.into()));

        planner.set(name, Some(gauges), rule, |info, _| {
            node::apply_report(info, &report.hardware, now);
            info.show_check(Check::Health, report.health_failure.as_deref(), now);
        });
    }
}
