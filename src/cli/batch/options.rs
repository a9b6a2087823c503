//! The options that `submit`, `run` and `#SBATCH` lines share.

use std::path::PathBuf;

use clap::{Args, value_parser};

use crate::api::Submission;

/// Which ranks, and where. These also choose a part of a job that is running.
#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct Layout {
    /// How many tasks [default: one for each node]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub ntasks: Option<u32>,
    /// How many nodes, as 4 or as 2-4
    #[arg(short = 'N', long, value_name = "COUNT", value_parser = node_counts)]
    pub nodes: Option<(u32, u32)>,
    /// Nodes that must be among them
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    pub nodelist: Option<String>,
    /// The folder to run in [default: the current one]
    #[arg(short = 'D', long, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
}

/// What only a new job can ask for.
#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct Resources {
    /// How many CPUs each task needs [default: 1]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    cpus_per_task: Option<u32>,
    /// The time limit, as MINUTES, MM:SS, HH:MM:SS or DAYS-HH[:MM[:SS]] [default: none]
    #[arg(short, long, value_parser = seconds)]
    time: Option<u32>,
    /// The partition to run in [default: any node]
    #[arg(short, long, value_name = "NAME")]
    partition: Option<String>,
    /// The job's name [default: that of the script or program]
    #[arg(short = 'J', long, value_name = "NAME")]
    job_name: Option<String>,
    /// The account that reports charge the job to
    #[arg(short = 'A', long, value_name = "NAME")]
    account: Option<String>,
    /// Nodes not to use
    #[arg(short = 'x', long, value_name = "HOSTLIST")]
    exclude: Option<String>,
    /// Features that each node needs, as a&b or a|b
    #[arg(short = 'C', long, value_name = "FEATURES")]
    constraint: Option<String>,
    /// The memory for each node, in MB or with K, M, G or T; 0 is all of it
    #[arg(long, value_name = "SIZE", value_parser = megabytes)]
    mem: Option<u64>,
    /// Generic resources for each node, such as gpu:2
    #[arg(long, value_name = "LIST")]
    gres: Option<String>,
    /// Share the nodes with no other job
    #[arg(long)]
    exclusive: bool,
}

/// The options that a script may give in its `#SBATCH` lines.
#[derive(Args, Debug, Default, PartialEq)]
pub(super) struct BatchOptions {
    #[command(flatten)]
    pub layout: Layout,
    #[command(flatten)]
    pub resources: Resources,
    /// The file for standard output, with %j for the job's id [default: wikigate-%j.out]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<String>,
    /// The file for standard error [default: the same]
    #[arg(short, long, value_name = "FILE")]
    pub error: Option<String>,
    /// Start only after `wikigate release`
    #[arg(short = 'H', long)]
    pub hold: bool,
    /// If a node is lost, end the job and do not start it again
    #[arg(long)]
    pub no_requeue: bool,
    /// Save the job's ranks this often, such as 10m or 1h30m [default: only when asked or requeued]
    #[arg(long, value_name = "TIME", value_parser = interval_seconds)]
    pub checkpoint_interval: Option<u32>,
    /// Print only the job's id
    #[arg(long)]
    pub parsable: bool,
}

impl Resources {
    /// A submission with these resources and this layout, and nothing to run yet.
    pub fn submission(&self, layout: &Layout, default_name: &str) -> Submission {
        Submission {
            name: Some(self.job_name.as_deref().unwrap_or(default_name).to_owned()),
            account: self.account.clone(),
            tasks: layout.ntasks,
            min_nodes: layout.nodes.map(|(least, _)| least),
            max_nodes: layout.nodes.map(|(_, most)| most),
            required_nodes: layout.nodelist.clone(),
            cpus_per_task: self.cpus_per_task,
            time_limit_seconds: self.time.filter(|&seconds| seconds > 0),
            partition: self.partition.clone(),
            excluded_nodes: self.exclude.clone(),
            constraint: self.constraint.clone(),
            memory_mb: self.mem,
            gres: self.gres.clone(),
            exclusive: self.exclusive,
            ..Submission::default()
        }
    }

    /// The first option that was given, if any.
    pub fn first_given(&self) -> Option<&'static str> {
        let options = [
            ("--cpus-per-task", self.cpus_per_task.is_some()),
            ("--time", self.time.is_some()),
            ("--partition", self.partition.is_some()),
            ("--job-name", self.job_name.is_some()),
            ("--account", self.account.is_some()),
            ("--exclude", self.exclude.is_some()),
            ("--constraint", self.constraint.is_some()),
            ("--mem", self.mem.is_some()),
            ("--gres", self.gres.is_some()),
            ("--exclusive", self.exclusive),
        ];
        options
            .into_iter()
            .find_map(|(name, is_given)| is_given.then_some(name))
    }
}

fn node_counts(text: &str) -> Result<(u32, u32), &'static str> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let counts = least.parse().ok().zip(most.parse().ok());
    counts
        .filter(|&(least, most)| 0 < least && least <= most)
        .ok_or("it is not a count such as 4, or a range such as 2-4")
}

/// Reads a time as sbatch does. 0 means no limit.
fn seconds(text: &str) -> Result<u32, &'static str> {
    const MINUTE: u32 = 60;
    const HOUR: u32 = 60 * MINUTE;
    const DAY: u32 = 24 * HOUR;

    if ["unlimited", "infinite"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text))
    {
        return Ok(0);
    }

    let days_and_clock = text.split_once('-');
    let clock = days_and_clock.map_or(text, |(_, clock)| clock);
    let parts: Vec<_> = days_and_clock
        .map(|(days, _)| days)
        .into_iter()
        .chain(clock.split(':'))
        .collect();
    let units: &[u32] = match (days_and_clock, parts.len()) {
        (Some(_), _) => &[DAY, HOUR, MINUTE, 1],
        (None, 1 | 2) => &[MINUTE, 1],
        (None, _) => &[HOUR, MINUTE, 1],
    };

    let add = |sum: u32, (part, unit): (&&str, &u32)| {
        sum.checked_add(part.parse::<u32>().ok()?.checked_mul(*unit)?)
    };
    let total = parts.iter().zip(units).try_fold(0, add);
    total
        .filter(|_| parts.len() <= units.len())
        .ok_or("it is not a time such as 30, 1:30:00 or 2-12")
}

fn interval_seconds(text: &str) -> Result<u32, &'static str> {
    let interval = humantime::parse_duration(text).ok();
    let seconds = interval.and_then(|interval| u32::try_from(interval.as_secs()).ok());
    seconds
        .filter(|&seconds| seconds > 0)
        .ok_or("it is not a time of at least a second, with its unit, such as 10m")
}

pub(in crate::cli) fn megabytes(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let kilobytes_each: Option<u64> = match text[digits.len()..].to_ascii_uppercase().as_str() {
        "K" | "KB" => Some(1),
        "" | "M" | "MB" => Some(1 << 10),
        "G" | "GB" => Some(1 << 20),
        "T" | "TB" => Some(1 << 30),
        _ => None,
    };

    let count_and_unit = digits.parse::<u64>().ok().zip(kilobytes_each);
    let kilobytes = count_and_unit.and_then(|(count, unit)| count.checked_mul(unit));
    kilobytes
        .map(|kilobytes| kilobytes.div_ceil(1 << 10))
        .ok_or("it is not a size such as 500 or 4G")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_sbatch_reads_them() {
        let times = [
            ("30", 1800),
            ("1:30", 90),
            ("1:30:05", 5405),
            ("2-12", 216_000),
            ("1-0:30", 88_200),
            ("1-1:1:1", 90_061),
            ("UNLIMITED", 0),
        ];
        for (text, expected) in times {
            assert_eq!(seconds(text), Ok(expected), "{text}");
        }

        for text in ["", "1h", "1:2:3:4", "1-2-3", "-1", "99999999999"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_in_megabytes_unless_they_have_a_unit() {
        assert_eq!(
            ["500", "4g", "2GB", "1K"].map(megabytes),
            [500, 4096, 2048, 1].map(Ok)
        );
        assert!(megabytes("1.5G").is_err());
        assert!(megabytes("4X").is_err());
    }
}
