//! Slurm's words for a node's state.

use crate::inventory::{Base, flag};

/// Reads Slurm's words for a state, such as `DOWN*` and `DRAIN`, into a base and sorted flags.
pub fn read_slurm_state<'a>(words: impl IntoIterator<Item = &'a str>) -> (Base, Vec<String>) {
    const MARKS: [(char, &str); 9] = [
        ('*', flag::NOT_RESPONDING),
        ('~', "POWERED_DOWN"),
        ('#', "POWERING_UP"),
        ('%', "POWERING_DOWN"),
        ('!', "POWER_DOWN"),
        ('$', "MAINTENANCE"),
        ('@', "REBOOT_REQUESTED"),
        ('^', "REBOOT_ISSUED"),
        ('-', "PLANNED"),
    ];
    let (mut base, mut flags) = (Base::Unknown, Vec::new());
    for word in words {
        let word = word.trim();
        let bare = word.trim_end_matches(MARKS.map(|(mark, _)| mark));
        let marked = MARKS
            .iter()
            .filter(|(mark, _)| word[bare.len()..].contains(*mark));
        flags.extend(marked.map(|(_, flag)| (*flag).to_owned()));
        let upper = bare.to_ascii_uppercase();
        let (new_base, flag) = match upper.as_str() {
            "" | "UNKNOWN" => (None, None),
            "IDLE" => (Some(Base::Idle), None),
            "ALLOCATED" | "ALLOC" | "MIXED" | "MIX" => (Some(Base::Running), None),
            "DOWN" | "ERROR" => (Some(Base::Down), None),
            "FUTURE" => (Some(Base::Future), None),
            "DRAINED" => (Some(Base::Idle), Some(flag::DRAIN)),
            "DRAINING" => (Some(Base::Running), Some(flag::DRAIN)),
            "FAILING" => (Some(Base::Running), Some(flag::FAIL)),
            "MAINT" => (None, Some("MAINTENANCE")),
            "REBOOT" => (None, Some("REBOOT_REQUESTED")),
            "NO_RESPOND" => (None, Some(flag::NOT_RESPONDING)),
            "INVAL" => (None, Some(flag::INVALID_REG)),
            other => (None, Some(other)),
        };
        base = new_base.filter(|_| base != Base::Down).unwrap_or(base);
        flags.extend(flag.map(str::to_owned));
    }
    flags.sort();
    flags.dedup();
    (base, flags)
}
