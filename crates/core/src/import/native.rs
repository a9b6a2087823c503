//! Moab's native lines: `name KEY=value;KEY=value`, with semicolons or blanks between the attributes.

use super::{Error, Rows, list, numbered_lines, strip_prefix_in_any_case, whole_number};
use crate::inventory::{GresList, Words as WordList};
use crate::{
    hostlist::excerpt,
    inventory::{Edit, Gauges, Gres, Invalid, State},
};

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), Error> {
    for (number, line) in numbered_lines(text) {
        let line = line.trim();
        let (name, attributes) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match strip_prefix_in_any_case(name, "SC=") {
            _ if line.is_empty() || line.starts_with('#') => {}
            Some("0") if !attributes.contains('#') => {}
            Some("0") => {
                return Err(Error::at(
                    number,
                    "this is a Wiki reply; export native lines, CSV or JSON",
                ));
            }
            Some(_) => {
                return Err(Error::at(
                    number,
                    format!("the query failed: {}", excerpt(line)),
                ));
            }
            None => rows.add(number, name, node(attributes))?,
        }
    }
    Ok(())
}

fn node(attributes: &str) -> Result<(Edit, Option<Gauges>), Invalid> {
    let mut quoted = false;
    let words = attributes.split(|c: char| {
        quoted ^= c == '"';
        !quoted && (c == ';' || c.is_whitespace())
    });
    let (mut edit, mut load) = (Edit::default(), None);
    let (mut free_cpus, mut free_memory, mut free_gres) = (None, None, None);
    for word in words.filter(|word| !word.is_empty()) {
        let pair = word.split_once('=').or_else(|| word.split_once(':'));
        let (key, value) =
            pair.ok_or_else(|| Invalid(format!("expected KEY=value at {:?}", excerpt(word))))?;
        let (key, value) = (key.to_ascii_uppercase(), value.trim_matches('"'));
        let number = || whole_number(&key, value).map(Some);
        match &*key {
            "STATE" => edit.state = Some(state(value)?),
            "CAT" => edit.reason = Some(super::text(Some(value))?),
            "CPROC" => edit.cpus = Some(number()?),
            "APROC" => free_cpus = number()?,
            "CMEMORY" | "CMEM" => edit.memory_mb = Some(number()?),
            "AMEMORY" | "AMEM" => free_memory = number()?,
            "CDISK" => edit.disk_mb = Some(number()?),
            "ARCH" => edit.arch = Some(super::label(Some(value))?),
            "OS" => edit.os = Some(super::text(Some(value))?),
            "FEATURE" => edit.features = Some(WordList::new(list(value, &[':', ',', '[', ']']))?),
            "CCLASS" => {
                let classes = list(value, &['[', ']', ',']).into_iter();
                edit.partitions =
                    Some(WordList::new(classes.map(|class| {
                        class.split(':').next().unwrap_or_default().to_owned()
                    }))?);
            }
            "CRES" | "GRES" => edit.gres = Some(GresList::new(Gres::parse_list(value)?)?),
            "ARES" => free_gres = Some(Gres::parse_list(value)?),
            "CPULOAD" => {
                load = Some(
                    value
                        .parse()
                        .map_err(|_| Invalid("CPULOAD is not a number".into()))?,
                )
            }
            _ => {}
        }
    }
    if quoted || edit == Edit::default() {
        return Err(Invalid(
            "the line has an open quote, or no node attribute such as STATE=Idle".into(),
        ));
    }
    let used =
        |total: Option<Option<u64>>, free: Option<u64>| Some(Some(total??.saturating_sub(free?)));
    edit.cpus_allocated = used(edit.cpus, free_cpus);
    edit.memory_allocated_mb = used(edit.memory_mb, free_memory);
    edit.gres_allocated = edit.gres.as_ref().zip(free_gres).map(|(all, free)| {
        let left = |gres: &Gres| Gres::total(&free, &gres.name, gres.kind.as_deref());
        GresList::new(all.iter().map(|gres| Gres {
            count: gres.count.saturating_sub(left(gres)),
            ..gres.clone()
        }))
        .ok()
    });
    Ok((edit, load.map(|load| Gauges::new(Some(load), None))))
}

fn state(word: &str) -> Result<State, Invalid> {
    match &*word.to_ascii_lowercase() {
        "active" => Ok(State::Running),
        "up" => Ok(State::Idle),
        "drain" | "flush" => Ok(State::Draining),
        "reserved" => Ok(State::Busy),
        "none" => Ok(State::Unknown),
        other => Ok(other.parse()?),
    }
}
