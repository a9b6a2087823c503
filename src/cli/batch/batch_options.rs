//! The options that a script may give in its `#SBATCH` lines.

use std::{collections::BTreeSet, ffi::OsString};

use clap::Args;
use wikigate_core::job::TimeLimit;

use super::{
    options::{Layout, Resources},
    values::{distribution, interval_seconds, mail_types, open_mode, warning},
};
use crate::api::{OpenMode, Submission, Warning};

#[derive(Args, Debug, Default)]
pub(super) struct BatchOptions {
    #[command(flatten)]
    pub layout: Layout,
    #[command(flatten)]
    pub resources: Resources,
    /// Run the script once for each index, as 0-15, 1,3,8 or 1-99:2; %4 runs at most four at once
    #[arg(short, long, value_name = "INDEXES")]
    array: Option<String>,
    /// Cancel the job once its dependency can never be met
    #[arg(long, value_name = "WHETHER", value_parser = ["yes", "no"])]
    kill_on_invalid_dep: Option<String>,
    /// The file for standard output, with %j for the job's id [default: wikigate-%j.out]
    #[arg(short, long, value_name = "FILE")]
    output: Option<OsString>,
    /// The file for standard error [default: the same]
    #[arg(short, long, value_name = "FILE")]
    error: Option<OsString>,
    /// The file for standard input
    #[arg(short, long, value_name = "FILE")]
    input: Option<OsString>,
    /// Whether to append to the files or to truncate them [default: append only after a requeue]
    #[arg(long, value_name = "MODE", value_parser = open_mode)]
    open_mode: Option<OpenMode>,
    /// Which of your variables the job gets: ALL, NONE, or a list of ALL, NAME and NAME=VALUE
    #[arg(long, value_name = "LIST")]
    pub export: Option<OsString>,
    /// Add the variables that a login on the node gives
    #[arg(long)]
    get_user_env: bool,
    /// Signal the ranks, or with B: the script, before the time limit, as in B:USR1@90
    #[arg(long, value_name = "SIGNAL", value_parser = warning)]
    signal: Option<Warning>,
    /// With nomultithread, use one thread of each core
    #[arg(long, value_parser = ["nomultithread", "multithread", "compute_bound"])]
    hint: Option<String>,
    /// The events to tell the site's epilog of; wikigate itself sends no mail
    #[arg(long, value_name = "EVENTS", value_parser = mail_types)]
    mail_type: Vec<String>,
    /// The address to give the site's epilog [default: your name]
    #[arg(long, value_name = "ADDRESS")]
    mail_user: Option<String>,
    /// A key for the scheduler's accounting
    #[arg(long, value_name = "KEY")]
    wckey: Option<String>,
    /// Start only after `wikigate release`
    #[arg(short = 'H', long)]
    hold: bool,
    /// If a node is lost, end the job and do not start it again
    #[arg(long)]
    no_requeue: bool,
    /// Undo --no-requeue
    #[arg(long, overrides_with = "no_requeue")]
    requeue: bool,
    /// Save the job's ranks this often, such as 10m or 1h30m [default: only when asked or requeued]
    #[arg(long, value_name = "TIME", value_parser = interval_seconds)]
    checkpoint_interval: Option<u32>,
    /// Wait for the job's end, and exit with its status
    #[arg(short = 'W', long)]
    pub wait: bool,
    /// Only say whether the job would be accepted
    #[arg(long)]
    pub test_only: bool,
    /// Print only the job's id
    #[arg(long)]
    pub parsable: bool,
    /// Print only errors
    #[arg(short = 'Q', long)]
    pub quiet: bool,
    /// Pass over #PBS and #BSUB lines
    #[arg(long)]
    pub ignore_pbs: bool,
    #[command(flatten)]
    _permissions: Permissions,
}

/// Each allows something that the queue never does, or asks for what it does anyway.
#[derive(Args, Debug, Default)]
struct Permissions {
    #[arg(short = 's', long, hide = true)]
    oversubscribe: bool,
    #[arg(long, hide = true)]
    time_min: Option<TimeLimit>,
    #[arg(long, hide = true)]
    use_min_nodes: bool,
    #[arg(long, hide = true, value_parser = ["0", "1"])]
    wait_all_nodes: Option<String>,
    #[arg(short = 'm', long, hide = true, value_parser = distribution)]
    distribution: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "100")]
    nice: Option<u32>,
    #[arg(short, long, hide = true)]
    verbose: bool,
}

impl BatchOptions {
    /// A submission with all that these options say, and nothing to run yet.
    pub fn submission(&self, default_name: &str) -> Submission {
        let shared = self.resources.submission(&self.layout, default_name);
        let uses_one_thread = self.hint.as_ref().is_some_and(|hint| hint != "multithread");

        Submission {
            array: self.array.clone(),
            cancel_if_dependency_fails: self.kill_on_invalid_dep.as_deref() == Some("yes"),
            output: self.output.clone().map(Into::into),
            error: self.error.clone().map(Into::into),
            input: self.input.clone().map(Into::into),
            open_mode: self.open_mode,
            login_environment: self.get_user_env,
            warning: self.signal.clone(),
            threads_per_core: shared.threads_per_core.or(uses_one_thread.then_some(1)),
            mail_type: self.mail_types(),
            mail_user: self.mail_user.clone(),
            wckey: self.wckey.clone(),
            hold: self.hold,
            no_requeue: self.no_requeue,
            checkpoint_interval_seconds: self.checkpoint_interval,
            ..shared
        }
    }

    /// As with sbatch, the option adds up if it is given several times.
    fn mail_types(&self) -> Option<String> {
        let given = self.mail_type.iter().flat_map(|types| types.split(','));
        let types: BTreeSet<_> = given.filter(|&it| it != "NONE").collect();
        (!types.is_empty()).then(|| Vec::from_iter(types).join(","))
    }

    /// What the user should know about an accepted job.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.mail_types().is_some() {
            notes.push("no mail is sent; --mail-type is passed to the site's epilog".to_owned());
        }
        if let (Some(tasks), Some((nodes, _))) = (self.layout.ntasks, self.layout.nodes)
            && tasks < nodes
        {
            notes.push(format!(
                "the job has {tasks} tasks, and so takes {tasks} nodes, not {nodes}"
            ));
        }
        notes
    }
}
