//! The prolog and the epilog, which run once for each attempt on each of its nodes.

use std::{path::PathBuf, sync::Arc, time::Duration};

use wikigate_host::now_micros;
use wikigate_wire::{
    Blame, Fault,
    link::{End, Findings},
};

use super::{
    Launcher,
    attempts::{DueHook, Hook},
    clock::uptime,
};
use crate::{Options, hook};

const HOOK_WITHIN: Duration = Duration::from_secs(600);

pub(super) fn programs(options: &Options) -> Vec<(Hook, PathBuf)> {
    let named = [
        (Hook::Prolog, &options.prolog),
        (Hook::Epilog, &options.epilog),
    ];
    named
        .into_iter()
        .filter_map(|(hook, path)| Some((hook, path.clone()?)))
        .collect()
}

/// A failure drains the node. Only that of a prolog also requeues the job.
pub(super) async fn run(launcher: Arc<Launcher>, due: DueHook) {
    let DueHook { hook, order, end } = due;
    let node = launcher.membership.name();
    let gpus: Vec<_> = order.share.gpus.iter().map(u32::to_string).collect();
    let mut variables = vec![
        ("WIKIGATE_NODE", node.to_string()),
        ("WIKIGATE_JOB_ID", order.attempt.job_id().to_string()),
        ("WIKIGATE_JOB_RESTARTS", order.attempt.number.to_string()),
        ("WIKIGATE_JOB_USER", order.user),
        ("CUDA_VISIBLE_DEVICES", gpus.join(",")),
    ];
    if let Some(mail) = order.mail {
        variables.push(("WIKIGATE_JOB_MAIL_USER", mail.user));
        variables.push(("WIKIGATE_JOB_MAIL_TYPE", mail.types));
    }
    if let Some(End::Exited(status)) = end {
        variables.push(("WIKIGATE_JOB_EXIT_CODE", status.to_string()));
    }

    // An earlier agent may have had a hook that this one has not.
    let result = match launcher.hooks.iter().find(|(known, _)| *known == hook) {
        Some((_, program)) => hook::run(program, &variables, HOOK_WITHIN).await,
        None => Ok(()),
    };

    let mut findings = Findings::default();
    if let Err(why) = result {
        let name = if hook == Hook::Prolog {
            "prolog"
        } else {
            "epilog"
        };
        let fault = Fault::new(node, Blame::Node, format!("the {name} failed: {why}"));
        tracing::warn!("job {}: {}", order.attempt, fault.why);

        if hook == Hook::Prolog {
            findings = Findings::failed(fault.clone(), now_micros());
        }
        findings.node_fault = Some(fault);
    }
    launcher.change(|attempts| attempts.hook_ended(order.attempt, hook, findings, uptime()));
}
