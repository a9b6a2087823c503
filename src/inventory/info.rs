use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Base, Gres, State, flag};
use crate::hostlist::Name;

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: Name,
    pub info: Arc<Info>,
    pub gauges: Gauges,
    pub updated_at: i64,
}

/// All that is stored about a node but its name. Equal nodes share one.
///
/// Its JSON form is a store format: a field may be added with a default, but never renamed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Info {
    pub base: Base,
    /// Upper case, sorted.
    pub flags: Vec<String>,
    pub reason: Option<String>,
    pub reason_by: Option<String>,
    pub reason_at: Option<i64>,
    pub cpus: Option<u64>,
    pub cpus_allocated: Option<u64>,
    pub memory_mb: Option<u64>,
    pub memory_allocated_mb: Option<u64>,
    pub disk_mb: Option<u64>,
    pub arch: Option<String>,
    pub os: Option<String>,
    pub features: Vec<String>,
    pub partitions: Vec<String>,
    pub gres: Vec<Gres>,
    pub gres_allocated: Option<Vec<Gres>>,
    pub source: Source,
}

/// Who keeps a node's description true.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Operator,
    Slurm,
    /// An agent reports on it, and an operator gave its size.
    Agent,
    /// An agent reports on it, and its size comes from those reports.
    Discovered,
}

/// Readings that change all the time. They are never stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Gauges {
    /// The load average, times 100.
    pub load: Option<u32>,
    pub free_memory_mb: Option<u32>,
}

impl Gauges {
    pub fn new(load: Option<f64>, free_memory_mb: Option<u64>) -> Self {
        Self {
            load: load.filter(|load| (0.0..4e7).contains(load)).map(|load| (load * 100.0).round() as u32),
            free_memory_mb: free_memory_mb.and_then(|free| free.try_into().ok()).filter(|free| *free < u32::MAX - 1),
        }
    }
}

impl Info {
    pub fn state(&self) -> State {
        State::derive(self.base, &self.flags)
    }

    pub fn has_flag(&self, wanted: &str) -> bool {
        self.flags.iter().any(|flag| flag == wanted)
    }

    pub fn set_flag(&mut self, flag: &str, on: bool) {
        match (self.flags.binary_search_by(|known| known.as_str().cmp(flag)), on) {
            (Err(at), true) => self.flags.insert(at, flag.to_owned()),
            (Ok(at), false) => drop(self.flags.remove(at)),
            _ => {}
        }
    }

    pub fn set_reason(&mut self, reason: &str, by: &str, at: i64) {
        if self.reason.as_deref() != Some(reason) {
            (self.reason, self.reason_by, self.reason_at) = (Some(reason.into()), Some(by.into()), Some(at));
        }
    }

    pub fn clear_reason(&mut self) {
        (self.reason, self.reason_by, self.reason_at) = (None, None, None);
    }

    /// Whether it runs ordinary jobs, now or as soon as its present ones end.
    pub fn is_usable(&self) -> bool {
        let barred = |flag: &String| flag != flag::COMPLETING && flag::bears_on_state(flag);
        matches!(self.base, Base::Idle | Base::Running | Base::Busy) && !self.flags.iter().any(barred)
    }

    pub fn free_cpus(&self) -> Option<u64> {
        self.free(self.cpus, self.cpus_allocated)
    }

    pub fn free_memory_mb(&self) -> Option<u64> {
        self.free(self.memory_mb, self.memory_allocated_mb)
    }

    /// Unknown where the node has jobs and nothing says how much they hold.
    fn free(&self, total: Option<u64>, allocated: Option<u64>) -> Option<u64> {
        let has_jobs = matches!(self.base, Base::Running | Base::Busy);
        Some(total?.saturating_sub(allocated.or((!has_jobs).then_some(0))?))
    }

    /// Each resource, with how much of it is allocated. An allocation without a type fills the types in order.
    pub fn gres_use(&self) -> Vec<(&Gres, u64)> {
        let mut uses: Vec<_> = self.gres.iter().map(|gres| (gres, 0)).collect();
        let allocated = self.gres_allocated.iter().flatten();
        for used in allocated.clone().filter(|used| used.kind.is_some()).chain(allocated.filter(|u| u.kind.is_none())) {
            let mut left = used.count;
            for (gres, taken) in &mut uses {
                if gres.name == used.name && (used.kind.is_none() || gres.kind.is_none() || gres.kind == used.kind) {
                    let share = left.min(gres.count - *taken);
                    (*taken, left) = (*taken + share, left - share);
                }
            }
        }
        uses
    }

    pub fn free_gres(&self) -> Vec<Gres> {
        self.gres_use().into_iter().map(|(gres, used)| Gres { count: gres.count - used, ..gres.clone() }).collect()
    }
}

/// Keeps one copy of each description.
#[derive(Debug, Default)]
pub struct Pool {
    known: HashSet<Arc<Info>>,
    sweep_at: usize,
}

impl Pool {
    pub fn share(&mut self, info: Info) -> Arc<Info> {
        if let Some(known) = self.known.get(&info) {
            return known.clone();
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = 2 * self.known.len() + 1024;
        }
        let info = Arc::new(info);
        self.known.insert(info.clone());
        info
    }
}

/// Works something out once for each shared description, however many nodes point at it.
#[derive(Debug)]
pub struct Memo<'a, T> {
    places: HashMap<usize, usize>,
    values: Vec<(&'a Info, T)>,
    last: usize,
}

impl<T> Default for Memo<'_, T> {
    fn default() -> Self {
        Self { places: HashMap::default(), values: Vec::new(), last: 0 }
    }
}

impl<'a, T> Memo<'a, T> {
    pub fn get(&mut self, info: &'a Info, make: impl FnOnce(&'a Info) -> T) -> &mut T {
        if !self.values.get(self.last).is_some_and(|(last, _)| std::ptr::eq(*last, info)) {
            self.last = *self.places.entry(std::ptr::from_ref(info).addr()).or_insert_with(|| {
                self.values.push((info, make(info)));
                self.values.len() - 1
            });
        }
        &mut self.values[self.last].1
    }

    /// In order of first use.
    pub fn into_values(self) -> Vec<(&'a Info, T)> {
        self.values
    }
}
