//! Which step a round saves, and which nodes take the second copies.

use wikigate_core::{hostlist::Name, inventory::Snapshot};
use wikigate_wire::checkpoint::ChannelReport;

use super::{
    Hearing,
    stored::{Layout, Member},
};
use crate::{
    Queue, Record,
    record::{Run, random_secret},
};

/// Why a round cannot begin yet.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("the agent of {0} is not heard")]
    Unheard(Name),
    #[error("it has no `run` whose ranks all use the channel")]
    NoChannel,
    #[error("its ranks on the channel are of more than one `run`, or were spawned")]
    SeveralSteps,
    #[error("its script has run this command twice at once: give each `run` arguments of its own")]
    Twins,
    #[error("no other node runs this user's jobs, to take the second copy")]
    NoPartner,
    #[error("the system gives no random numbers: {0}")]
    Random(#[from] getrandom::Error),
}

impl Queue {
    /// The step to save and its layout. `None` if the job is not active.
    pub(super) fn lay_out_round(
        &self,
        id: u32,
        nodes: &Snapshot,
    ) -> Option<Result<(u64, Layout), Obstacle>> {
        let record = self.records.get(&id)?;
        let run = record.run()?;
        let unheard = run.allocation.nodes().find(|node| !self.is_ready(node));

        Some(match unheard {
            Some(node) => Err(Obstacle::Unheard(node.clone())),
            None => self.lay_out(record, run, self.hearings.get(&id)?, nodes),
        })
    }

    fn lay_out(
        &self,
        record: &Record,
        run: &Run,
        hearing: &Hearing,
        nodes: &Snapshot,
    ) -> Result<(u64, Layout), Obstacle> {
        let by_node = hearing.reports.iter();
        let reports: Vec<_> = by_node
            .flat_map(|(node, reports)| reports.iter().map(move |report| (node, report)))
            .collect();
        let (_, first) = reports.first().ok_or(Obstacle::NoChannel)?;
        let name = first
            .name
            .filter(|_| reports.iter().all(|(_, report)| report.step == first.step));
        let name = name.ok_or(Obstacle::SeveralSteps)?;
        if run.saving.twin_commands.contains(&name.command) {
            return Err(Obstacle::Twins);
        }

        let follow = |next, (_, report): &(&Name, &ChannelReport)| {
            (report.ranks.start == next).then_some(report.ranks.end)
        };
        if reports.iter().try_fold(0, follow) != Some(first.size) {
            return Err(Obstacle::NoChannel);
        }

        // Jobs spread over the nodes, and one whose partner has no room tries another next time.
        let offset = record.id as usize + run.saving.failures as usize;
        let own: Vec<_> = reports.iter().map(|(node, _)| *node).collect();
        let partners = self.partners(&own, &record.user, offset, nodes)?;

        let members = reports
            .iter()
            .zip(partners)
            .map(|((node, report), partner)| Member {
                node: (*node).clone(),
                partner: partner.clone(),
                ranks: report.ranks.clone(),
            });
        let layout = Layout {
            name,
            secret: random_secret()?,
            members: members.collect(),
        };
        Ok((first.step, layout))
    }

    /// Each node's partner is the step's next node. A drained node may soon be switched off, so one
    /// outside the step stands in for it, as for the missing second node of a step on one.
    fn partners<'a>(
        &'a self,
        own: &[&'a Name],
        user: &str,
        offset: usize,
        nodes: &Snapshot,
    ) -> Result<Vec<&'a Name>, Obstacle> {
        let is_in_service = |name: &Name| nodes.get(name).is_some_and(|node| node.info.is_usable());
        let mut partners = own.to_vec();
        partners.rotate_left(1);

        let is_alone = own.len() == 1;
        if !is_alone && own.iter().all(|node| is_in_service(node)) {
            return Ok(partners);
        }

        let mut stand_ins = self.nodes_outside(own, user);
        if !is_alone || stand_ins.iter().any(|node| is_in_service(node)) {
            stand_ins.retain(|node| is_in_service(node));
        }
        if is_alone && stand_ins.is_empty() {
            return Err(Obstacle::NoPartner);
        }

        stand_ins.sort_unstable();
        let first = offset.checked_rem(stand_ins.len()).unwrap_or(0);
        let unfit = partners
            .iter_mut()
            .filter(|partner| is_alone || !is_in_service(partner));
        for (partner, stand_in) in unfit.zip(stand_ins.into_iter().cycle().skip(first)) {
            *partner = stand_in;
        }
        Ok(partners)
    }

    /// An agent that would not run the user's jobs is not trusted with the user's data either.
    fn nodes_outside(&self, own: &[&Name], user: &str) -> Vec<&Name> {
        let runs_user = |node: &Name| {
            self.ready_agent(node)
                .is_some_and(|agent| agent.users.includes(user))
        };

        self.agents
            .keys()
            .filter(|node| own.binary_search(node).is_err() && runs_user(node))
            .collect()
    }
}
