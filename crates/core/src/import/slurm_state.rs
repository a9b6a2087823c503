//! Slurm's words for a node's state, in the long forms and in the short ones that sinfo prints.

use crate::inventory::{Base, FieldError, Flags, MAX_LIST, State, flag};

/// The marks that follow a state, as in `idle~`.
const MARKS: [(char, &str); 9] = [
    ('*', flag::NOT_RESPONDING),
    ('~', "POWERED_DOWN"),
    ('#', flag::POWERING_UP),
    ('%', "POWERING_DOWN"),
    ('!', "POWER_DOWN"),
    ('$', "MAINTENANCE"),
    ('@', "REBOOT_REQUESTED"),
    ('^', "REBOOT_ISSUED"),
    ('-', flag::PLANNED),
];

/// Reads words such as `DOWN*` and `DRAIN`. A word that is not known is kept as a flag.
pub fn read_slurm_state<'a>(
    words: impl IntoIterator<Item = &'a str>,
) -> Result<(Base, Flags), FieldError> {
    let mut base = Base::Unknown;
    let mut flags = Vec::new();

    for word in words {
        let (word, marks) = split_marks(word.trim());
        let marked = MARKS.iter().filter(|(mark, _)| marks.contains(*mark));
        flags.extend(marked.map(|(_, flag)| (*flag).to_owned()));

        let upper = word.to_ascii_uppercase();
        let (new_base, flag) = meaning(&upper).unwrap_or((None, Some(&upper)));
        if base != Base::Down {
            base = new_base.unwrap_or(base);
        }
        flags.extend(flag.map(str::to_owned));

        if flags.len() > MAX_LIST {
            return Err(FieldError::ListTooLong);
        }
    }

    Ok((base, Flags::new(flags)?))
}

/// Reads a state as a table has it: one of wikigate's, or sinfo's words, such as `idle+drain`.
pub(super) fn read_table_state(text: &str) -> Result<(Base, Flags), FieldError> {
    let first = text.split('+').next().unwrap_or_default();
    let first = split_marks(first.trim()).0.to_ascii_uppercase();

    if first.is_empty() || meaning(&first).is_none() {
        let (base, flag) = text.parse::<State>()?.parts();
        return Ok((base, Flags::new(flag)?));
    }

    // sinfo prints a harmless flag, such as `planned`, in place of `idle`.
    let (base, flags) = read_slurm_state(text.split('+'))?;
    let is_idle = State::derive(base, &flags) == State::Unknown && !first.starts_with("UNK");
    Ok((if is_idle { Base::Idle } else { base }, flags))
}

fn split_marks(word: &str) -> (&str, &str) {
    let bare = word.trim_end_matches(MARKS.map(|(mark, _)| mark));
    word.split_at(bare.len())
}

/// The base state and the flag that a word gives.
fn meaning(word: &str) -> Option<(Option<Base>, Option<&str>)> {
    Some(match word {
        "" | "UNKNOWN" | "UNK" => (None, None),
        "IDLE" => (Some(Base::Idle), None),
        "ALLOCATED" | "ALLOC" | "MIXED" | "MIX" => (Some(Base::Running), None),
        "DOWN" | "ERROR" => (Some(Base::Down), None),
        "FUTURE" | "FUTR" => (Some(Base::Future), None),
        "DRAINED" => (Some(Base::Idle), Some(flag::DRAIN)),
        "DRAINING" | "DRNG" => (Some(Base::Running), Some(flag::DRAIN)),
        "FAILING" | "FAILG" => (Some(Base::Running), Some(flag::FAIL)),
        "COMPLETING" | "COMP" => (None, Some(flag::COMPLETING)),
        "MAINTENANCE" | "MAINT" => (None, Some("MAINTENANCE")),
        "RESERVED" | "RESV" => (None, Some("RESERVED")),
        "BLOCKED" | "BLOCK" => (None, Some("BLOCKED")),
        "PLANNED" | "PLND" => (None, Some(flag::PLANNED)),
        "REBOOT_REQUESTED" | "REBOOT" | "BOOT" => (None, Some("REBOOT_REQUESTED")),
        "NOT_RESPONDING" | "NO_RESPOND" => (None, Some(flag::NOT_RESPONDING)),
        "INVALID_REG" | "INVAL" => (None, Some(flag::INVALID_REG)),
        "POWER_DOWN" | "POW_DN" => (None, Some("POWER_DOWN")),
        "POWERED_DOWN" | "POWERED_DN" => (None, Some("POWERED_DOWN")),
        "POWERING_DOWN" | "POWRING_DN" => (None, Some("POWERING_DOWN")),
        "POWERING_UP" | "POW_UP" => (None, Some(flag::POWERING_UP)),
        "DRAIN" | "FAIL" | "CLOUD" | "POWER_UP" | "REBOOT_ISSUED" => (None, Some(word)),
        _ => return None,
    })
}
