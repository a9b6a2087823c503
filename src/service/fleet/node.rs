//! What a report, a silence and a revocation do to a node.

use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Base, Gauges, Info, Label, Owner, Planner, Text, flag},
    time::UnixSeconds,
};
use wikigate_wire::report::Hardware;

const SILENT_REASON: &str = "Not responding";
/// A new kernel takes a little more memory, which is no fault in a size that nobody configured.
const TOLERATED_LOSS_PERCENT: u64 = 2;

/// The node responds. An operator's drain or down stays, and a node that falls short of its size
/// is drained.
pub(super) fn apply_report(info: &mut Info, hardware: &Hardware, now: UnixSeconds) {
    if info.owner != Owner::Agent {
        info.owner = Owner::Agent;
        info.sized_by_agent = info.cpus.or(info.memory_mb).or(info.disk_mb).is_none();
    }

    mark_responding(info);
    info.arch = Some(Label::cut(&hardware.arch)).filter(|text| !text.trim().is_empty());
    info.os = Some(Text::cut(&hardware.os)).filter(|text| !text.trim().is_empty());

    let shortfalls = update_sizes(info, hardware);
    let is_out = info.has_flag(flag::DRAIN) || matches!(info.base, Base::Down | Base::Future);
    if !shortfalls.is_empty() && !is_out {
        let reason = format!("Less hardware than configured: {}", shortfalls.join(", "));
        info.set_flag(flag::DRAIN, true);
        info.set_reason(Text::cut(&reason), &Actor::Agents, now);
    }
}

fn mark_responding(info: &mut Info) {
    info.set_flag(flag::NOT_RESPONDING, false);

    let is_by_agents = info.reason_by.as_deref() == Some(&Actor::Agents.to_string());
    if is_by_agents && info.reason.as_deref() == Some(SILENT_REASON) {
        info.clear_reason();
    }

    if info.base == Base::Unknown {
        info.base = Base::Idle;
    }
}

/// Takes the sizes that nobody has configured. Returns those of which the node has too little.
fn update_sizes(info: &mut Info, hardware: &Hardware) -> Vec<String> {
    let follows_agent = info.sized_by_agent;
    let tolerance = if follows_agent {
        TOLERATED_LOSS_PERCENT
    } else {
        0
    };

    let sizes = [
        ("CPUs", "", 0, &mut info.cpus, hardware.cpus),
        (
            "memory",
            " MB",
            tolerance,
            &mut info.memory_mb,
            hardware.memory_mb,
        ),
        (
            "disk",
            " MB",
            tolerance,
            &mut info.disk_mb,
            hardware.disk_mb,
        ),
    ];

    let mut shortfalls = Vec::new();
    for (what, unit, tolerated_percent, known, found) in sizes {
        let found = u64::from(found);
        let least = |size: u64| size - size.saturating_mul(tolerated_percent) / 100;

        match *known {
            Some(size) if found < least(size) => {
                shortfalls.push(format!("{what} {found}{unit} of {size}{unit}"));
            }
            Some(_) if !follows_agent => {}
            _ => *known = Some(found),
        }
    }

    shortfalls
}

pub(super) fn mark_silent(info: &mut Info, now: UnixSeconds) {
    info.set_flag(flag::NOT_RESPONDING, true);

    if info.reason.is_none() {
        info.set_reason(Text::cut(SILENT_REASON), &Actor::Agents, now);
    }
}

/// Hands nodes whose agents are no longer trusted back to the operators, as not responding.
pub(super) fn plan_release<'a>(
    planner: &mut Planner<'_>,
    names: impl IntoIterator<Item = &'a Name>,
) {
    let snapshot = planner.snapshot();
    let now = planner.now();

    for name in names {
        let node = snapshot.get(name);
        if node.is_some_and(|node| node.info.owner == Owner::Agent) {
            planner.set(name, Some(Gauges::default()), 0, |info, _| {
                release(info, now)
            });
        }
    }
}

fn release(info: &mut Info, now: UnixSeconds) {
    info.owner = Owner::Operator;
    info.sized_by_agent = false;
    mark_silent(info, now);
}

/// Whether a node is as a revocation leaves it.
pub(super) fn looks_released(info: &Info) -> bool {
    info.owner == Owner::Operator && info.has_flag(flag::NOT_RESPONDING)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: UnixSeconds = UnixSeconds(1000);

    fn report(info: &mut Info, cpus: u32, memory_mb: u32) {
        let hardware = Hardware {
            cpus,
            memory_mb,
            disk_mb: 500,
            arch: "x86_64".into(),
            os: "Linux".into(),
        };
        apply_report(info, &hardware, NOW);
    }

    #[test]
    fn a_discovered_node_may_lose_a_little_memory_but_no_cpu() {
        let mut info = Info::default();
        report(&mut info, 64, 1000);
        report(&mut info, 64, 980);
        assert_eq!((info.memory_mb, info.base), (Some(980), Base::Idle));
        assert!(!info.has_flag(flag::DRAIN));

        report(&mut info, 63, 900);
        let expected = "Less hardware than configured: CPUs 63 of 64, memory 900 MB of 980 MB";
        assert_eq!(info.reason.as_deref(), Some(expected));
        assert!(info.has_flag(flag::DRAIN));
    }

    #[test]
    fn a_configured_size_stays_and_must_be_met_in_full() {
        let mut info = Info {
            memory_mb: Some(1000),
            ..Info::default()
        };
        report(&mut info, 64, 2000);
        assert_eq!((info.cpus, info.memory_mb), (Some(64), Some(1000)));

        report(&mut info, 64, 999);
        assert!(info.has_flag(flag::DRAIN));
    }

    #[test]
    fn a_report_undoes_a_silence_but_not_an_operators_reason() {
        let mut silent = Info::default();
        mark_silent(&mut silent, NOW);
        report(&mut silent, 1, 1);
        assert!(silent.reason.is_none() && !silent.has_flag(flag::NOT_RESPONDING));

        let mut drained = Info::default();
        drained.set_reason(Text::cut("fan"), &Actor::Token("ops".into()), NOW);
        mark_silent(&mut drained, NOW);
        report(&mut drained, 1, 1);
        assert_eq!(drained.reason.as_deref(), Some("fan"));
    }
}
