//! What changes only when Slurm is reconfigured or upgraded.

use std::{collections::BTreeMap, fmt};

/// A release, such as 22.05.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub year: u32,
    pub month: u32,
}

impl Version {
    /// Reads `slurm-wlm 22.05.8`.
    pub(crate) fn read(text: &str) -> Option<Self> {
        let mut numbers = text
            .split([' ', '.'])
            .filter_map(|part| part.trim().parse().ok());
        Some(Self {
            year: numbers.next()?,
            month: numbers.next()?,
        })
    }

    pub fn is_at_least(self, year: u32, month: u32) -> bool {
        self >= Self { year, month }
    }

    /// Whether `squeue --json` can be asked for some jobs. Before, it always printed all.
    pub fn filters_json(self) -> bool {
        self.is_at_least(23, 2)
    }

    /// Naming a format overrides the site's `DataParserParameters`, and the default of 26.05 omits `--exclusive`.
    pub(crate) fn json_option(self) -> &'static str {
        match (self.year, self.month) {
            (23, 11..) => "--json=v0.0.40",
            (24, ..=10) => "--json=v0.0.41",
            (24, _) | (25, ..=10) => "--json=v0.0.42",
            (25 | 26, _) => "--json=v0.0.44",
            _ => "--json",
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.year, self.month)
    }
}

/// The lines of `scontrol show config`.
#[derive(Debug, Clone, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub(crate) fn read(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(" = "));
        Self(
            pairs
                .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
                .collect(),
        )
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// The items of a setting that is a list.
    pub fn items(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).split(',')
    }

    pub fn lists(&self, key: &str, wanted: &str) -> bool {
        self.items(key)
            .any(|item| item.eq_ignore_ascii_case(wanted))
    }

    /// Whether a `job_submit.lua` sees every submission.
    pub(crate) fn allocates_whole_nodes(&self) -> bool {
        self.get("SelectType").ends_with("linear")
    }

    pub fn has_lua(&self) -> bool {
        self.lists("JobSubmitPlugins", "lua") || self.lists("JobSubmitPlugins", "job_submit/lua")
    }

    pub fn enforces_limits(&self) -> bool {
        ["limits", "safe", "all"]
            .iter()
            .any(|word| self.lists("AccountingStorageEnforce", word))
    }
}
