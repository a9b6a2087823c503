//! The headings that sinfo prints.

/// What a column of sinfo's holds, as far as the inventory is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    NodeList,
    HostNames,
    Partition,
    PartitionState,
    State,
    StateComplete,
    Cpus,
    CpusByState,
    Memory,
    AllocatedMemory,
    FreeMemory,
    Disk,
    Load,
    Features,
    Gres,
    GresUsed,
    Reason,
    User,
    Timestamp,
    /// One of sinfo's that says nothing about a node's fields.
    Other,
}

/// Where a cut heading could be either of two, the earlier one is taken.
const HEADINGS: [(&str, Column); 19] = [
    ("NODELIST", Column::NodeList),
    ("HOSTNAMES", Column::HostNames),
    ("PARTITION", Column::Partition),
    ("AVAIL", Column::PartitionState),
    ("STATE", Column::State),
    ("STATECOMPLETE", Column::StateComplete),
    ("CPUS", Column::Cpus),
    ("CPUS(A/I/O/T)", Column::CpusByState),
    ("MEMORY", Column::Memory),
    ("ALLOCMEM", Column::AllocatedMemory),
    ("FREE_MEM", Column::FreeMemory),
    ("TMP_DISK", Column::Disk),
    ("CPU_LOAD", Column::Load),
    ("AVAIL_FEATURES", Column::Features),
    ("GRES", Column::Gres),
    ("GRES_USED", Column::GresUsed),
    ("REASON", Column::Reason),
    ("USER", Column::User),
    ("TIMESTAMP", Column::Timestamp),
];

const OTHER_HEADINGS: &str = "ACTIVE_FEATURES ALLOCNODES CLUSTER COMMENT CORES DEFAULTTIME \
    EXTRA GROUPS JOB_SIZE MAX_CPUS_PER_NODE NODES NODES(A/I) NODES(A/I/O/T) NODE_ADDR \
    OVERSUBSCRIBE PORT PREEMPT_MODE PRIORITY PRIO_JOB_FACTOR PRIO_TIER RESERVATION ROOT SHARE \
    SOCKETS S:C:T THREADS TIMELIMIT VERSION WEIGHT";

/// A shorter start of a heading could be too many things.
const MIN_CUT_HEADING: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Heading {
    pub column: Column,
    /// The column is narrower than its heading.
    pub is_cut: bool,
}

impl Heading {
    /// `None` for a text that sinfo would not print.
    pub fn parse(text: &str) -> Option<Self> {
        let known = || {
            let others = OTHER_HEADINGS.split(' ').map(|name| (name, Column::Other));
            let before_slurm_16 = ("FEATURES", Column::Features);
            HEADINGS.into_iter().chain([before_slurm_16]).chain(others)
        };

        if let Some((_, column)) = known().find(|(name, _)| *name == text) {
            return Some(Self {
                column,
                is_cut: false,
            });
        }

        // `NODE` is the start of NODES as well as of NODELIST, and `HOSTNAME` is a spreadsheet's.
        // A count of CPUs, unlike anything else that is read, is often given three places.
        let is_too_short = text.len() < MIN_CUT_HEADING && text != "CPU";
        if is_too_short || ["NODE", "HOST", "HOSTNAME"].contains(&text) {
            return None;
        }
        let (_, column) = known().find(|(name, _)| name.starts_with(text))?;
        Some(Self {
            column,
            is_cut: true,
        })
    }
}

impl Column {
    pub fn names_nodes(self) -> bool {
        matches!(self, Self::NodeList | Self::HostNames)
    }

    /// Whether a value in this column can hold the delimiter.
    pub fn may_hold(self, delimiter: u8) -> bool {
        let is_list = matches!(
            self,
            Self::NodeList | Self::Features | Self::Gres | Self::GresUsed
        );
        self == Self::Reason || (is_list && delimiter == b',')
    }

    /// The heading, for a note.
    pub fn heading(self) -> &'static str {
        HEADINGS
            .iter()
            .find(|(_, column)| *column == self)
            .map_or("", |(heading, _)| heading)
    }
}
