//! Moab's native lines: `name KEY=value;KEY=value`, with semicolons or blanks between attributes.

use super::{
    Cause, Error, Rows,
    rows::Description,
    text::{
        LowerKey, decimal, filled_lines, items, strip_prefix_in_any_case, unless_null, whole_number,
    },
    values::Values,
};
use crate::{
    hostlist::excerpt,
    inventory::{Edit, Gauges, Gres, GresList, State, Words},
};

pub(super) fn read(text: &str, rows: &mut Rows) -> Result<(), Error> {
    for (number, line) in filled_lines(text) {
        read_line(number, line.trim(), rows).map_err(|cause| Error::at(number, cause))?;
    }
    Ok(())
}

fn read_line(number: usize, line: &str, rows: &mut Rows) -> Result<(), Cause> {
    if line.starts_with('#') {
        return Ok(());
    }
    let (name, attributes) = line.split_once(char::is_whitespace).unwrap_or((line, ""));

    // A query's output may start with its status code.
    match strip_prefix_in_any_case(name, "SC=") {
        Some("0") if attributes.contains('#') => Err(Cause::WikiReply),
        Some("0") => Ok(()),
        Some(_) => Err(Cause::QueryFailed(excerpt(line))),
        None => {
            let name = name.parse()?;
            let description = Node::parse(attributes, &mut rows.values)?.describe()?;
            rows.add(number, name, description)
        }
    }
}

/// Moab gives what is free of each resource, where the inventory keeps what is allocated.
#[derive(Default)]
struct Node {
    edit: Edit,
    load: Option<f64>,
    free_cpus: Option<u64>,
    free_memory_mb: Option<u64>,
    free_gres: Option<GresList>,
}

impl Node {
    fn parse(attributes: &str, values: &mut Values) -> Result<Self, Cause> {
        values.check_encoding(attributes)?;
        if attributes.matches('"').count() % 2 == 1 {
            return Err(Cause::OpenQuote);
        }

        let mut in_quotes = false;
        let words = attributes.split(|c: char| {
            in_quotes ^= c == '"';
            !in_quotes && (c == ';' || c.is_whitespace())
        });

        let mut node = Self::default();
        for word in words.filter(|word| !word.is_empty()) {
            let pair = word.split_once('=').or_else(|| word.split_once(':'));
            let (key, value) = pair.ok_or_else(|| Cause::NotAPair(excerpt(word)))?;
            node.set(key, value.trim_matches('"'), values)?;
        }

        if node.edit == Edit::default() {
            return Err(Cause::Missing("node attribute such as STATE=Idle"));
        }
        Ok(node)
    }

    fn set(&mut self, key: &str, value: &str, values: &mut Values) -> Result<(), Cause> {
        let edit = &mut self.edit;
        let number = || whole_number(key, value).map(Some);

        match LowerKey::new(key).as_bytes() {
            b"state" => edit.state = Some(state(value)?),
            b"cat" => edit.reason = Some(values.text("reason", value)?),
            b"cproc" => edit.cpus = Some(number()?),
            b"aproc" => self.free_cpus = number()?,
            b"cmemory" | b"cmem" => edit.memory_mb = Some(number()?),
            b"amemory" | b"amem" => self.free_memory_mb = number()?,
            b"cdisk" => edit.disk_mb = Some(number()?),
            b"arch" => edit.arch = Some(values.label("arch", value)?),
            b"os" => edit.os = Some(values.text("os", value)?),
            b"feature" => {
                let features = items(value, &[':', ',', '[', ']']).filter_map(unless_null);
                edit.features = Some(Words::new(features)?);
            }
            b"cclass" => {
                let classes = items(value, &['[', ']', ',']);
                let names = classes.map(|class| class.split_once(':').map_or(class, |pair| pair.0));
                edit.partitions = Some(Words::new(names)?);
            }
            b"cres" | b"gres" => edit.gres = Some(values.gres(value)?),
            b"ares" => self.free_gres = Some(values.gres(value)?),
            b"cpuload" => self.load = Some(decimal(key, value)?),
            _ => {}
        }
        Ok(())
    }

    fn describe(self) -> Result<Description, Cause> {
        let mut edit = self.edit;
        edit.cpus_allocated = allocated(edit.cpus.flatten(), self.free_cpus).map(Some);
        edit.memory_allocated_mb =
            allocated(edit.memory_mb.flatten(), self.free_memory_mb).map(Some);

        if let (Some(all), Some(free)) = (&edit.gres, &self.free_gres) {
            let held = all.iter().map(|gres| {
                let free_count = Gres::total(free, &gres.name, gres.kind.as_deref());
                Gres {
                    count: gres.count.saturating_sub(free_count),
                    ..gres.clone()
                }
            });
            edit.gres_allocated = Some(Some(GresList::new(held)?));
        }

        let gauges = self.load.map(|load| Gauges::new(Some(load), None));
        Ok(Description { edit, gauges })
    }
}

fn allocated(total: Option<u64>, free: Option<u64>) -> Option<u64> {
    Some(total?.saturating_sub(free?))
}

fn state(word: &str) -> Result<State, Cause> {
    Ok(match LowerKey::new(word).as_bytes() {
        b"active" => State::Running,
        b"up" => State::Idle,
        b"drain" | b"flush" => State::Draining,
        b"reserved" => State::Busy,
        b"none" => State::Unknown,
        _ => word.parse()?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::import::testing::{assert_nodes, assert_refused};

    #[test]
    fn what_is_free_gives_what_is_allocated() {
        assert_nodes(
            "SC=0 RESPONSE=Success\n\
             m1 STATE=Running;CPROC=8;APROC=2;CCLASS=[a:8][b:8] CRES=gpu:3;ARES=gpu:1;CAT=\"a; b\"",
            json!({"m1": {"state": "running", "cpus_allocated": 6, "partitions": ["a", "b"],
                "gres_allocated": "gpu:2", "reason": "a; b"}}),
        );
    }

    #[test]
    fn a_failed_query_is_refused() {
        assert_refused(
            "SC=-1 RESPONSE=timeout\nm1 STATE=Idle",
            "line 1: the query failed",
        );
    }
}
