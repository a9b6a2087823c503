//! Which step a round saves, and which nodes take the second copies.

use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_wire::checkpoint::ChannelReport;

use super::stored::{CopyLayout, Member};
use crate::{parts::Parts, record::random_secret};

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

/// The step to save, and where its copies go.
pub(super) fn for_round(parts: &Parts, id: JobId) -> Result<(u64, CopyLayout), Obstacle> {
    let record = parts.jobs.get(id).map_err(|_| Obstacle::NoChannel)?;
    let run = record.run().ok_or(Obstacle::NoChannel)?;
    if let Some(node) = run
        .allocation
        .nodes()
        .find(|node| !parts.links.is_heard(node))
    {
        return Err(Obstacle::Unheard(node.clone()));
    }

    let status = parts
        .channels
        .statuses
        .get(&id)
        .ok_or(Obstacle::NoChannel)?;
    let by_node = status.reports.iter();
    let reports: Vec<_> = by_node
        .flat_map(|(node, reports)| reports.iter().map(move |report| (node, report)))
        .collect();
    let (_, first) = reports.first().ok_or(Obstacle::NoChannel)?;
    let name = first
        .name
        .filter(|_| reports.iter().all(|(_, report)| report.step == first.step));
    let name = name.ok_or(Obstacle::SeveralSteps)?;
    if run.checkpoints.twin_commands.contains(&name.command) {
        return Err(Obstacle::Twins);
    }

    let follow = |next, (_, report): &(&Name, &ChannelReport)| {
        (report.ranks.start == next).then_some(report.ranks.end)
    };
    if reports.iter().try_fold(0, follow) != Some(first.size) {
        return Err(Obstacle::NoChannel);
    }

    // Jobs spread over the nodes, and one whose partner has no room tries another next time.
    let offset = record.number as usize + run.checkpoints.failures as usize;
    let own: Vec<_> = reports.iter().map(|(node, _)| *node).collect();
    let partners = partners(parts, &own, &record.user, offset)?;

    let members = reports
        .iter()
        .zip(partners)
        .map(|((node, report), partner)| Member {
            node: (*node).clone(),
            partner: partner.clone(),
            ranks: report.ranks.clone(),
        });
    let layout = CopyLayout {
        name,
        secret: random_secret()?,
        members: members.collect(),
    };
    Ok((first.step, layout))
}

/// Each node's partner is the step's next node. A drained node may soon be switched off, so one
/// outside the step stands in for it, as for the missing second node of a step on one.
fn partners<'a>(
    parts: &'a Parts,
    own: &[&'a Name],
    user: &str,
    offset: usize,
) -> Result<Vec<&'a Name>, Obstacle> {
    let is_in_service = |name: &Name| parts.ledger.is_in_service(name);
    let mut partners = own.to_vec();
    partners.rotate_left(1);

    let is_alone = own.len() == 1;
    if !is_alone && own.iter().all(|node| is_in_service(node)) {
        return Ok(partners);
    }

    let mut stand_ins = nodes_outside(parts, own, user);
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
fn nodes_outside<'a>(parts: &'a Parts, own: &[&Name], user: &str) -> Vec<&'a Name> {
    let trusted = parts
        .links
        .all_ready()
        .filter(|(_, link)| link.users.includes(user));
    let nodes = trusted.map(|(node, _)| node);
    nodes
        .filter(|node| own.binary_search(node).is_err())
        .collect()
}
