//! Every limit of Maui 3.3.1 that a reply could pass. Most are the sizes of arrays that it fills without checking.

use std::fmt;

use foldhash::HashSet;

use crate::{
    inventory::Info,
    wiki::record::{feature, word},
};

const SHIPPED_JOBS: usize = 4096;
const SHIPPED_NODES: usize = 5120;
/// Maui refuses a reply of over 2 MiB. The rest is for the envelope.
const SHIPPED_REPLY_BYTES: usize = (2 << 20) - 1024;

/// Maui holds 4,096 entries of a task list, with an end mark.
pub const MAX_TASKS: u64 = 4000;
/// Maui holds 1,024 nodes for one job.
pub const MAX_JOB_NODES: u64 = 1000;
/// Maui reads a whole record, and writes a whole STARTJOB, in 64 KiB.
pub const MAX_LIST_BYTES: usize = 60_000;
/// Maui copies a list of features, classes or resources into 1,024 bytes.
const MAX_LINE_BYTES: usize = 1000;
const MAX_NAME_BYTES: usize = 63;
/// Leaves room for the brackets and counts of all classes in one line.
const MAX_CLASS_BYTES: usize = 55;
const MAX_CLASSES: usize = 15;
const MAX_FEATURES: usize = 127;
const MAX_RESOURCES: usize = 3;

/// The limits that a site can raise when it builds Maui.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub jobs: usize,
    pub nodes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            jobs: SHIPPED_JOBS,
            nodes: SHIPPED_NODES,
        }
    }
}

impl Limits {
    /// Maui keeps one entry of its table of jobs for the head of their list.
    pub(super) fn places(self) -> usize {
        self.jobs.saturating_sub(1)
    }

    /// A Maui that is built for more jobs or nodes is taken to read larger replies in proportion.
    pub fn reply_bytes(self) -> usize {
        let times = self
            .jobs
            .div_ceil(SHIPPED_JOBS)
            .max(self.nodes.div_ceil(SHIPPED_NODES));
        SHIPPED_REPLY_BYTES.saturating_mul(times.max(1))
    }
}

/// Something of which Maui is sent less than there is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Excess {
    Nodes,
    NodeBytes,
    Classes,
    Features,
    Resources,
    Jobs,
    LargeJobs,
    TaskLists,
}

impl Excess {
    pub fn label(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::NodeBytes => "node_bytes",
            Self::Classes => "classes",
            Self::Features => "features",
            Self::Resources => "resources",
            Self::Jobs => "jobs",
            Self::LargeJobs => "large_jobs",
            Self::TaskLists => "task_lists",
        }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nodes => "nodes beyond maui_max_nodes",
            Self::NodeBytes => "nodes that do not fit in one reply",
            Self::Classes => "partitions beyond Maui's 15 classes, or with too long a name",
            Self::Features => "features beyond Maui's 127, or in too long a list",
            Self::Resources => "generic resources beyond Maui's 3",
            Self::Jobs => "jobs beyond maui_max_jobs, or that do not fit in one reply",
            Self::LargeJobs => "waiting jobs that need more than 1,000 nodes",
            Self::TaskLists => "running jobs' task lists, in part",
        })
    }
}

/// A name that is cut to what Maui holds.
pub fn short_word(text: &str) -> Option<String> {
    word(&text[..text.floor_char_boundary(MAX_NAME_BYTES)])
}

/// The names that Maui is told of, as the inventory spells them. A job that needs another gets a list of hosts.
#[derive(Debug, Default)]
pub struct Vocabulary {
    pub classes: HashSet<String>,
    pub features: HashSet<String>,
    pub resources: HashSet<String>,
}

impl Vocabulary {
    /// Takes names in the order in which the nodes have them, and also says how many are left out.
    pub fn of(nodes: &[&Info], hidden_partitions: &[String]) -> (Self, Vec<(Excess, usize)>) {
        let partitions = nodes.iter().flat_map(|info| info.partitions.iter());
        let shown = partitions.filter(|name| !hidden_partitions.contains(name));
        let (classes, more_classes) =
            first(shown, MAX_CLASSES, |name| name.len() <= MAX_CLASS_BYTES);

        let beyond_line = beyond_line(nodes);
        let features = nodes.iter().flat_map(|info| info.features.iter());
        let (features, more_features) = first(features, MAX_FEATURES, |name| {
            name.len() <= MAX_NAME_BYTES && !beyond_line.contains(name)
        });

        let resources = nodes
            .iter()
            .flat_map(|info| info.gres.iter())
            .map(|gres| &gres.name);
        let (resources, more_resources) = first(resources, MAX_RESOURCES, |name| {
            name.len() <= MAX_NAME_BYTES
        });

        let left_out = vec![
            (Excess::Classes, more_classes),
            (Excess::Features, more_features),
            (Excess::Resources, more_resources),
        ];
        (
            Self {
                classes,
                features,
                resources,
            },
            left_out,
        )
    }

    pub fn class(&self, partition: &str) -> Option<String> {
        word(partition).filter(|_| self.classes.contains(partition))
    }

    /// Of the features that a job needs, those that Maui knows and that fit in one line.
    pub fn job_features(&self, needed: &[&str]) -> Vec<String> {
        let known = needed.iter().filter(|name| self.features.contains(**name));
        let mut features: Vec<String> = known.filter_map(|name| feature(name)).collect();
        features.sort();
        features.dedup();

        let mut bytes = 0;
        features.retain(|name| {
            bytes += name.len() + 1;
            bytes <= MAX_LINE_BYTES
        });
        features
    }
}

/// The first `most` distinct names that are allowed, and the number of the others.
fn first<'a>(
    names: impl Iterator<Item = &'a String>,
    most: usize,
    is_allowed: impl Fn(&str) -> bool,
) -> (HashSet<String>, usize) {
    let mut seen = HashSet::default();
    let mut taken = HashSet::default();
    for name in names {
        let is_new = seen.insert(name);
        if is_new && taken.len() < most && is_allowed(name) {
            taken.insert(name.clone());
        }
    }

    let others = seen.len() - taken.len();
    (taken, others)
}

/// The features that would make some node's list too long.
fn beyond_line<'a>(nodes: &[&'a Info]) -> HashSet<&'a str> {
    let mut beyond = HashSet::default();
    for info in nodes {
        let mut bytes = 0;
        for name in info.features.iter() {
            bytes += name.len() + 1;
            if bytes > MAX_LINE_BYTES {
                beyond.insert(name.as_str());
            }
        }
    }
    beyond
}
