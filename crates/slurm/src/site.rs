//! Partitions, reservations and licences, from `scontrol --oneliner show`. Only administrators write their text.

use wikigate_core::{
    job::{Granularity, Licence, Memory, Partition, Reservation, Site},
    time::UnixSeconds,
};

use crate::{Config, Version};

/// One line of `Key=value` words.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a>(pub &'a str);

impl<'a> Line<'a> {
    /// The first value of a key, unless it stands for none.
    pub fn get(self, key: &str) -> Option<&'a str> {
        let mut words = self.0.split([' ', '{', '}']);
        let value = words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))?;
        (!matches!(value, "" | "(null)" | "N/A" | "NONE")).then_some(value)
    }

    fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    fn list(self, key: &str) -> Vec<String> {
        self.get(key)
            .into_iter()
            .flat_map(|items| items.split(','))
            .map(str::to_owned)
            .collect()
    }

    fn time(self, key: &str) -> Option<UnixSeconds> {
        self.get(key)?.parse().ok().map(UnixSeconds)
    }
}

pub(crate) fn site(partitions: &str, config: &Config) -> Site {
    let named = |line: &str| {
        Some((
            Line(line).get("PartitionName")?.to_owned(),
            partition(Line(line), config),
        ))
    };
    Site {
        partitions: partitions.lines().filter_map(named).collect(),
        starts_in_order: false,
        allocates_whole_nodes: config.allocates_whole_nodes(),
    }
}

fn partition(line: Line<'_>, config: &Config) -> Partition {
    let site_selection = config.get("SelectTypeParameters").to_ascii_uppercase();
    let selection = line
        .get("SelectTypeParameters")
        .map_or(site_selection.clone(), str::to_ascii_uppercase);

    // Maui cannot keep a node for one user, so there each job is given nodes of its own.
    let is_exclusive = line.get("OverSubscribe") == Some("EXCLUSIVE")
        || line.get("ExclusiveUser") == Some("YES")
        || line.get("Exclusive").is_some_and(|whom| whom != "NO");
    let granularity = if is_exclusive || config.allocates_whole_nodes() {
        Granularity::Node
    } else if selection.contains("CR_SOCKET") && site_selection.contains("DIST_BLOCK") {
        Granularity::Socket
    } else if selection.contains("CR_SOCKET") {
        Granularity::CyclicSocket
    } else if selection.contains("CR_CPU") {
        Granularity::Cpu
    } else {
        Granularity::Core
    };

    let site_number = |key: &str| config.get(key).parse::<u64>().ok();
    let own_memory = memory(line.number("DefMemPerCPU"), line.number("DefMemPerNode"));
    let site_memory = memory(site_number("DefMemPerCPU"), site_number("DefMemPerNode"));
    let job_default = |key: &str| {
        let mut defaults = line
            .get("JobDefaults")
            .unwrap_or_default()
            .split(',')
            .chain(config.items("JobDefaults"));
        defaults.find_map(|item| Line(item).number(key))
    };

    Partition {
        // A drained partition takes no new jobs, and still starts those that it has.
        starts_jobs: matches!(line.get("State"), Some("UP" | "DRAIN")),
        max_minutes: line.get("MaxTime").and_then(minutes),
        min_nodes: line.number("MinNodes").unwrap_or(0),
        max_nodes: line.number("MaxNodes"),
        max_cpus_per_node: line.number("MaxCPUsPerNode"),
        caps_others_while_idle: Version::read(config.get("SLURM_VERSION"))
            .is_some_and(|version| version.is_at_least(23, 2) && !version.is_at_least(26, 5)),
        granularity,
        one_task_per_core: site_selection.contains("ONE_TASK_PER_CORE"),
        counts_memory: selection.contains("MEMORY"),
        default_memory: own_memory.or(site_memory).unwrap_or(Memory::WholeNode),
        default_memory_per_gpu: job_default("DefMemPerGPU"),
        default_cpus_per_gpu: job_default("DefCpuPerGPU"),
        max_memory_per_cpu: line
            .number("MaxMemPerCPU")
            .or(site_number("MaxMemPerCPU"))
            .filter(|most| *most > 0),
        qos: line.get("QoS").map(str::to_owned),
        priority_tier: line.number("PriorityTier").unwrap_or(0),
    }
}

fn memory(per_cpu: Option<u64>, per_node: Option<u64>) -> Option<Memory> {
    let per_cpu = per_cpu.filter(|each| *each > 0).map(Memory::PerCpu);
    per_cpu.or(per_node.filter(|each| *each > 0).map(Memory::PerNode))
}

/// Reads `[days-]hours:minutes:seconds`.
fn minutes(text: &str) -> Option<u64> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let (hours, rest) = time.split_once(':')?;
    let (minutes, _) = rest.split_once(':')?;

    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    Some((number(days)? * 24 + number(hours)?) * 60 + number(minutes)?)
}

pub(crate) fn reservations(text: &str) -> Vec<Reservation> {
    let reservation = |line: Line<'_>| {
        Some(Reservation {
            name: line.get("ReservationName")?.to_owned(),
            nodes: line.get("Nodes").unwrap_or_default().to_owned(),
            // Only a reservation of some cores lists them.
            takes_whole_nodes: line.get("CoreIDs").is_none(),
            starts_at: line.time("StartTime")?,
            ends_at: line.time("EndTime")?,
            users: line.list("Users"),
            accounts: line.list("Accounts"),
            flags: line.list("Flags"),
        })
    };
    text.lines().map(Line).filter_map(reservation).collect()
}

pub(crate) fn licences(text: &str) -> Vec<Licence> {
    let licence = |line: Line<'_>| {
        Some(Licence {
            name: line.get("LicenseName")?.to_owned(),
            total: line.number("Total")?,
            used: line.number("Used")?,
            free: line.number("Free")?,
        })
    };
    text.lines().map(Line).filter_map(licence).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_overrides_the_sites_defaults() {
        let config = Config::read(
            "SelectTypeParameters = CR_CORE_MEMORY\nDefMemPerCPU = 10\nJobDefaults = DefMemPerGPU=7\n",
        );
        let site = site(
            "PartitionName=a QoS=N/A MaxTime=UNLIMITED State=UP SelectTypeParameters=NONE DefMemPerNode=UNLIMITED\n\
             PartitionName=b QoS=few MaxTime=1-02:03:00 OverSubscribe=EXCLUSIVE State=DOWN JobDefaults=DefCpuPerGPU=3 DefMemPerNode=500",
            &config,
        );

        let inherited = Partition {
            default_memory: Memory::PerCpu(10),
            default_memory_per_gpu: Some(7),
            ..Partition::default()
        };
        assert_eq!(site.partition("a"), &inherited);
        let own = Partition {
            starts_jobs: false,
            max_minutes: Some(1563),
            granularity: Granularity::Node,
            default_memory: Memory::PerNode(500),
            default_cpus_per_gpu: Some(3),
            qos: Some("few".to_owned()),
            ..inherited
        };
        assert_eq!(site.partition("b"), &own);
    }

    #[test]
    fn a_message_in_place_of_records_is_an_empty_list() {
        assert_eq!(reservations("No reservations in the system\n"), []);
        assert_eq!(licences("No licenses configured in Slurm.\n"), []);
    }
}
