use foldhash::HashSet;

use super::{Base, Gres, Info, Invalid, Source, State, flag};
use crate::hostlist::excerpt;

pub const MAX_REASON_BYTES: usize = 1024;
/// The most flags, features, partitions or resources on one node.
pub const MAX_LIST: usize = 1024;
const MAX_WORD_BYTES: usize = 255;
/// JSON readers hold whole numbers exactly up to here.
const MAX_NUMBER: u64 = 1 << 53;

/// A change to some of a node's fields. The outer `None` leaves a field alone; the inner one makes it unknown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Edit {
    pub state: Option<State>,
    pub base: Option<Base>,
    pub flags: Option<Vec<String>>,
    pub reason: Option<Option<String>>,
    pub reason_by: Option<Option<String>>,
    pub reason_at: Option<Option<i64>>,
    pub cpus: Option<Option<u64>>,
    pub cpus_allocated: Option<Option<u64>>,
    pub memory_mb: Option<Option<u64>>,
    pub memory_allocated_mb: Option<Option<u64>>,
    pub disk_mb: Option<Option<u64>>,
    pub arch: Option<Option<String>>,
    pub os: Option<Option<String>>,
    pub features: Option<Vec<String>>,
    pub partitions: Option<Vec<String>>,
    pub gres: Option<Vec<Gres>>,
    pub gres_allocated: Option<Option<Vec<Gres>>>,
}

impl Edit {
    /// Checks the limits, and puts the values in the one form in which they are compared.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        for (field, text, limit) in [
            ("reason", &mut self.reason, MAX_REASON_BYTES),
            ("reason_by", &mut self.reason_by, MAX_WORD_BYTES),
            ("arch", &mut self.arch, MAX_WORD_BYTES),
            ("os", &mut self.os, MAX_REASON_BYTES),
        ] {
            if let Some(text) = text {
                text.take_if(|text| text.trim().is_empty());
                check_size(field, text.as_deref().unwrap_or_default(), limit)?;
            }
        }
        if let Some(flags) = &mut self.flags {
            flags.iter_mut().for_each(|flag| flag.make_ascii_uppercase());
            flags.sort();
        }
        for (field, list) in
            [("flags", &mut self.flags), ("features", &mut self.features), ("partitions", &mut self.partitions)]
        {
            if let Some(list) = list {
                check_length(field, list.len())?;
                list.iter().try_for_each(|word| check_word(field, word, &[',']))?;
                let mut seen = HashSet::default();
                list.retain(|word| seen.insert(word.clone()));
            }
        }
        for list in [self.gres.as_mut(), self.gres_allocated.as_mut().and_then(Option::as_mut)].into_iter().flatten() {
            check_length("gres", list.len())?;
            for gres in list.iter() {
                let mut words = [Some(&gres.name), gres.kind.as_ref()].into_iter().flatten();
                words.try_for_each(|word| check_word("gres", word, &[',', ':', '=', '(', ')']))?;
                check_number("gres", gres.count)?;
            }
            *list = Gres::parse_list(&Gres::join(list))?;
        }
        if let Some(Some(allocated)) = &mut self.gres_allocated {
            allocated.retain(|gres| gres.count > 0);
        }
        for (field, number) in [
            ("cpus", self.cpus),
            ("cpus_allocated", self.cpus_allocated),
            ("memory_mb", self.memory_mb),
            ("memory_allocated_mb", self.memory_allocated_mb),
            ("disk_mb", self.disk_mb),
        ] {
            check_number(field, number.flatten().unwrap_or(0))?;
        }
        self.check_agreement()?;
        Ok(self)
    }

    fn check_agreement(&self) -> Result<(), Invalid> {
        let (Some(state), Some(flags)) = (self.state, &self.flags) else { return Ok(()) };
        let mut info = Info::default();
        self.apply(&mut info);
        match flags.iter().find(|flag| !info.has_flag(flag)) {
            Some(flag) => Err(Invalid(format!("the state {state} contradicts the flag {flag}: change one of them"))),
            None => Ok(()),
        }
    }

    pub fn apply(&self, info: &mut Info) {
        let was = info.state();
        set(&mut info.base, &self.base);
        set(&mut info.flags, &self.flags);
        if let Some(state) = self.state {
            force(info, state);
        }
        let back_in_service = !was.takes_jobs() && info.state().takes_jobs();
        if self.reason.as_ref().map_or(back_in_service, |reason| *reason != info.reason) {
            info.clear_reason();
        }
        set(&mut info.reason, &self.reason);
        set(&mut info.reason_by, &self.reason_by);
        set(&mut info.reason_at, &self.reason_at);
        if info.reason.is_none() {
            info.clear_reason();
        }
        set(&mut info.cpus_allocated, &self.cpus_allocated);
        set(&mut info.memory_allocated_mb, &self.memory_allocated_mb);
        set(&mut info.gres_allocated, &self.gres_allocated);
        self.configure(info);
    }

    /// Applies what describes the machine, and leaves its state, reason and allocations alone.
    pub fn configure(&self, info: &mut Info) {
        set(&mut info.cpus, &self.cpus);
        set(&mut info.memory_mb, &self.memory_mb);
        set(&mut info.disk_mb, &self.disk_mb);
        set(&mut info.arch, &self.arch);
        set(&mut info.os, &self.os);
        set(&mut info.features, &self.features);
        set(&mut info.partitions, &self.partitions);
        set(&mut info.gres, &self.gres);
        if info.source == Source::Discovered && (self.cpus.or(self.memory_mb).or(self.disk_mb)).is_some() {
            info.source = Source::Agent;
        }
    }
}

fn set<T: Clone>(field: &mut T, value: &Option<T>) {
    if let Some(value) = value {
        field.clone_from(value);
    }
}

/// Brings a node to a state, dropping flags only where they stand in the way.
fn force(info: &mut Info, state: State) {
    let (base, needed) = state.parts();
    for drop_flags in [false, true] {
        if info.state() != state {
            info.flags.retain(|flag| !(drop_flags && flag::bears_on_state(flag)));
            info.base = base;
            needed.into_iter().for_each(|flag| info.set_flag(flag, true));
        }
    }
}

/// What an operator does to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Drain,
    Down,
    Resume,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drain => "drain",
            Self::Down => "down",
            Self::Resume => "resume",
        }
    }

    pub fn apply(self, info: &mut Info, reason: &str, by: &str, at: i64) {
        match self {
            Self::Drain => info.set_flag(flag::DRAIN, true),
            Self::Down => {
                info.base = Base::Down;
                [flag::DRAIN, flag::FAIL, flag::COMPLETING].into_iter().for_each(|flag| info.set_flag(flag, false));
            }
            Self::Resume => return resume(info),
        }
        info.set_reason(reason, by, at);
    }
}

fn resume(info: &mut Info) {
    for flag in [flag::DRAIN, flag::FAIL, flag::INVALID_REG] {
        info.set_flag(flag, false);
    }
    // Where an agent reports, only its next report shows that the node responds.
    if !matches!(info.source, Source::Agent | Source::Discovered) {
        info.set_flag(flag::NOT_RESPONDING, false);
    }
    if matches!(info.base, Base::Down | Base::Unknown | Base::Future) {
        info.base = if info.cpus_allocated > Some(0) { Base::Running } else { Base::Idle };
    }
    info.clear_reason();
}

pub fn check_reason(verb: Verb, reason: &str) -> Result<(), Invalid> {
    if verb != Verb::Resume && reason.trim().is_empty() {
        return Err(Invalid(format!("{} needs a reason", verb.name())));
    }
    check_size("reason", reason, MAX_REASON_BYTES)
}

fn check_size(field: &str, text: &str, limit: usize) -> Result<(), Invalid> {
    match text.len() {
        size if size > limit => Err(Invalid(format!("{field} is {size} bytes long; the limit is {limit}"))),
        _ => Ok(()),
    }
}

pub(super) fn check_length(field: &str, length: usize) -> Result<(), Invalid> {
    match length {
        0..=MAX_LIST => Ok(()),
        _ => Err(Invalid(format!("{field} has more entries than the limit of {MAX_LIST}"))),
    }
}

fn check_word(field: &str, word: &str, barred: &[char]) -> Result<(), Invalid> {
    check_size(field, word, MAX_WORD_BYTES)?;
    if word.is_empty() || word.trim() != word || word.contains(barred) || word.contains(char::is_control) {
        let word = excerpt(word);
        return Err(Invalid(format!(
            "{field} entry {word:?} is empty, padded, or holds a control character or one of {barred:?}"
        )));
    }
    Ok(())
}

fn check_number(field: &str, number: u64) -> Result<(), Invalid> {
    match number {
        0..=MAX_NUMBER => Ok(()),
        _ => Err(Invalid(format!("{field} is {number}; the limit is {MAX_NUMBER}"))),
    }
}
