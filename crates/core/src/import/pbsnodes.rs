//! Torque's `pbsnodes -a` and `pbsnodes -x`.

use serde::Deserialize;

use super::{Error, LineCounter, Rows, list, numbered_lines, whole_number};
use crate::inventory::{Base, Edit, Gauges, Gres, Invalid, flag};
use crate::inventory::{Flags, GresList, Words as WordList};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Node {
    name: String,
    state: String,
    np: String,
    properties: String,
    jobs: String,
    status: String,
    note: String,
    gpus: String,
    mics: String,
}

pub(super) fn read_text(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut lines = numbered_lines(text)
        .filter(|(_, line)| !line.trim().is_empty())
        .peekable();
    while let Some((number, name)) = lines.next() {
        if number == 1 && name.contains("pbsnodes") {
            continue;
        }
        let mut node = Node {
            name: name.trim().to_owned(),
            ..Node::default()
        };
        while let Some((key, value)) = lines
            .next_if(|(_, line)| line.contains(" ="))
            .and_then(|(_, line)| line.split_once(" ="))
        {
            let field = match &*key.trim().to_ascii_lowercase() {
                "state" => &mut node.state,
                "np" => &mut node.np,
                "properties" => &mut node.properties,
                "jobs" => &mut node.jobs,
                "status" => &mut node.status,
                "note" => &mut node.note,
                "gpus" => &mut node.gpus,
                "mics" => &mut node.mics,
                _ => continue,
            };
            value.trim().clone_into(field);
        }
        rows.add(number, &node.name, node.edit())?;
    }
    Ok(())
}

pub(super) fn read_xml(text: &str, rows: &mut Rows) -> Result<(), Error> {
    let mut lines = LineCounter::new(text);
    let mut rest = text;
    // Torque escapes `<` in text, so each of these tags is a real one.
    while let Some(start) = rest.find("<Node>") {
        let line = lines.at(text.len() - rest.len() + start);
        let length = rest[start..]
            .find("</Node>")
            .ok_or_else(|| Error::at(line, "<Node> is not closed; is the file cut short?"))?;
        let element;
        (element, rest) = rest[start..].split_at(length + "</Node>".len());
        let node: Node =
            quick_xml::de::from_str(element).map_err(|error| Error::at(line, error))?;
        rows.add(line, node.name.trim(), node.edit())?;
    }
    match rest.contains("</Data>") {
        true => Ok(()),
        false => Err(Error::new(
            "there is no </Data>: the file is cut short, or is not from pbsnodes -x",
        )),
    }
}

impl Node {
    fn edit(&self) -> Result<(Edit, Option<Gauges>), Invalid> {
        if self.state.trim().is_empty() || self.np.trim().is_empty() {
            return Err(Invalid(
                "the node has no state or no np, which Torque always prints".into(),
            ));
        }
        let allocated = self.allocated()?;
        let (mut base, mut flags) = (
            if allocated > 0 {
                Base::Running
            } else {
                Base::Unknown
            },
            Vec::new(),
        );
        for word in list(&self.state.to_ascii_lowercase(), &[',']) {
            match (&*word, base) {
                ("offline", _) => flags.push(flag::DRAIN.to_owned()),
                ("down", _) => base = Base::Down,
                ("state-unknown" | "unknown", _) => flags.push(flag::NOT_RESPONDING.to_owned()),
                ("reserve", _) => flags.push("RESERVED".to_owned()),
                ("free", Base::Unknown) => base = Base::Idle,
                ("free", _) | ("job-exclusive" | "job-sharing" | "busy", Base::Down) => {}
                ("job-exclusive" | "job-sharing" | "busy", _) => base = Base::Busy,
                _ => flags.push(word),
            }
        }
        let mut gres = Vec::new();
        for (name, count) in [("gpu", self.gpus.trim()), ("mic", self.mics.trim())] {
            if !matches!(count, "" | "0") {
                gres.push(Gres {
                    name: name.into(),
                    kind: None,
                    count: whole_number(name, count)?,
                });
            }
        }
        let memory = self
            .status("physmem")
            .and_then(|size| Gres::count(size.trim_end_matches(['b', 'B'])));
        let machine = || self.status("uname")?.split_whitespace().next_back();
        let edit = Edit {
            base: Some(base),
            flags: Some(Flags::new(flags)?),
            reason: Some(super::text(Some(self.note.trim()))?),
            cpus: Some(Some(whole_number("np", self.np.trim())?)),
            cpus_allocated: Some(Some(allocated)),
            memory_mb: memory.map(|bytes| Some(bytes >> 20)),
            arch: super::label(self.status("arch").or_else(machine))?.map(Some),
            os: super::text(self.status("opsys"))?.map(Some),
            features: Some(WordList::new(list(&self.properties, &[',']))?),
            gres: Some(GresList::new(gres)?),
            ..Edit::default()
        };
        Ok((
            edit,
            Some(Gauges::new(
                self.status("loadave").and_then(|load| load.parse().ok()),
                None,
            )),
        ))
    }

    fn status(&self, key: &str) -> Option<&str> {
        let mut pairs = self
            .status
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))
            .map(|(_, value)| value.trim())
    }

    /// Counts the slots in `0/7.head, 1/7.head` and `0,2-3/8.head`.
    fn allocated(&self) -> Result<u64, Invalid> {
        self.jobs
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .try_fold(0u64, |sum, item| {
                let slots = item.split_once('/').map_or(item, |(slots, _)| slots);
                let (low, high) = slots.split_once('-').unwrap_or((slots, slots));
                let span = whole_number("a slot in jobs", high)?
                    .saturating_sub(whole_number("a slot in jobs", low)?);
                Ok(sum.saturating_add(span).saturating_add(1))
            })
    }
}
