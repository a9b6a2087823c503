//! `scontrol show nodes`, with or without `-o`.

use jiff::{civil::DateTime, tz::TimeZone};

use super::{
    Error, Rows, list, numbered_lines, strip_prefix_in_any_case, unless_sentinel, whole_number,
};
use crate::import::read_slurm_state;
use crate::inventory::{Edit, Gauges, Gres, Invalid};
use crate::inventory::{Flags, GresList, Words as WordList};

/// Slurm prints these last. The first three are free text, so no key is looked for after any of them.
const LAST_KEYS: [&str; 8] = [
    "Reason=",
    "Comment=",
    "Extra=",
    "InstanceId=",
    "InstanceType=",
    "ReservationName=",
    "Topology=",
    "TLSCertLastRenewal=",
];

pub(super) fn read(text: &str, zone: &TimeZone, rows: &mut Rows) -> Result<(), Error> {
    let starts_record =
        |line: &str| strip_prefix_in_any_case(line.trim_start(), "NodeName=").is_some();
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = numbered_lines(text)
        .skip_while(|(_, line)| !starts_record(line))
        .peekable();
    while let Some((number, first)) = lines.next() {
        let mut record = first.trim_start().to_owned();
        // The later lines of a reason are indented by ten, whatever they start with.
        while let Some((_, line)) =
            lines.next_if(|(_, line)| !starts_record(line) || indent(line) >= indent(first) + 7)
        {
            record.extend(["\n", line]);
        }
        let record = Record::new(&record);
        rows.add(
            number,
            record.get("NodeName").unwrap_or_default(),
            record.node(zone, rows.live),
        )?;
    }
    Ok(())
}

struct Record<'a> {
    head: &'a str,
    pairs: Vec<(&'a str, &'a str)>,
    tail: &'a str,
}

impl<'a> Record<'a> {
    fn new(text: &'a str) -> Self {
        let (head, tail) = text.split_at(find_key(text, &LAST_KEYS).unwrap_or(text.len()));
        let pairs = head
            .split_whitespace()
            .filter_map(|word| word.split_once('='))
            .take(200)
            .collect();
        Self { head, pairs, tail }
    }

    fn raw(&self, key: &str) -> Option<&'a str> {
        self.pairs
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| *value)
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.raw(key).filter(|value| {
            !["(null)", "N/A"]
                .iter()
                .any(|none| none.eq_ignore_ascii_case(value))
        })
    }

    fn number(&self, key: &str) -> Result<Option<u64>, Invalid> {
        Ok(self
            .get(key)
            .map(|text| whole_number(key, text))
            .transpose()?
            .and_then(unless_sentinel))
    }

    fn node(&self, zone: &TimeZone, live: bool) -> Result<(Edit, Option<Gauges>), Invalid> {
        if let Some(key) = ["CPUTot", "RealMemory", "State"]
            .into_iter()
            .find(|key| self.raw(key).is_none_or(str::is_empty))
        {
            return Err(Invalid(format!(
                "the record has no {key}; is it cut short?"
            )));
        }
        let (base, flags) = read_slurm_state(self.raw("State").unwrap_or_default().split('+'));
        let features = self
            .get("AvailableFeatures")
            .or_else(|| self.get("Features"));
        let (reason, stamp) = self.reason().unzip();
        let (by, at) = stamp.flatten().unzip();
        let at = at.and_then(|at| {
            at.parse().ok().or_else(|| {
                Some(
                    zone.to_timestamp(at.parse::<DateTime>().ok()?)
                        .ok()?
                        .as_second(),
                )
            })
        });
        let edit = Edit {
            base: Some(base),
            flags: Some(Flags::new(flags)?),
            reason: Some(super::reason(reason.as_deref(), live)?),
            reason_by: Some(super::label(by)?),
            reason_at: Some(at.map(|at| crate::time::UnixSeconds(at).timestamp())),
            cpus: Some(
                self.number("CPUEfctv")?
                    .filter(|_| live)
                    .or(self.number("CPUTot")?),
            ),
            cpus_allocated: Some(self.number("CPUAlloc")?),
            memory_mb: Some(self.number("RealMemory")?),
            memory_allocated_mb: Some(self.number("AllocMem")?),
            disk_mb: Some(self.number("TmpDisk")?),
            arch: Some(super::label(self.get("Arch"))?),
            os: Some(super::text(self.os().as_deref())?),
            features: Some(WordList::new(list(features.unwrap_or_default(), &[',']))?),
            partitions: Some(WordList::new(list(
                self.get("Partitions").unwrap_or_default(),
                &[','],
            ))?),
            gres: Some(GresList::new(Gres::parse_list(
                self.get("Gres").unwrap_or_default(),
            )?)?),
            gres_allocated: Some(self.gres_allocated()?.map(GresList::new).transpose()?),
            ..Edit::default()
        };
        let load = self.get("CPULoad").map(|text| {
            text.parse()
                .map_err(|_| Invalid("CPULoad is not a number".into()))
        });
        Ok((
            edit,
            Some(Gauges::new(load.transpose()?, self.number("FreeMem")?)),
        ))
    }

    fn os(&self) -> Option<String> {
        let line = self.head[find_key(self.head, &["OS="])? + 3..]
            .lines()
            .next()?;
        let os = line[..find_key(line, &["RealMemory="]).unwrap_or(line.len())].trim();
        (os != "(null)").then(|| os.to_owned())
    }

    /// `GresUsed` comes only with `-d`. Without it, `AllocTRES` counts the resources that are accounted for.
    fn gres_allocated(&self) -> Result<Option<Vec<Gres>>, Invalid> {
        if let Some(used) = self.raw("GresUsed") {
            return Ok(Some(Gres::parse_list(used.trim_start_matches("(null)"))?));
        }
        let Some(tres) = self.raw("AllocTRES") else {
            return Ok(None);
        };
        let items: Vec<_> = tres
            .split(',')
            .filter_map(|item| strip_prefix_in_any_case(item, "gres/"))
            .collect();
        let mut used = Gres::parse_list(&items.join(",").replace('=', ":"))?;
        let typed: Vec<_> = used
            .iter()
            .filter(|gres| gres.kind.is_some())
            .cloned()
            .collect();
        for gres in used.iter_mut().filter(|gres| gres.kind.is_none()) {
            gres.count = gres
                .count
                .saturating_sub(Gres::total(&typed, &gres.name, None));
        }
        let accounted = self
            .raw("CfgTRES")
            .is_some_and(|tres| tres.to_ascii_lowercase().contains("gres/"));
        Ok((accounted || tres.is_empty() || self.get("Gres").is_none()).then_some(used))
    }

    /// The text, and the user and time of the `[user@time]` after its first line.
    fn reason(&self) -> Option<(String, Option<(&'a str, &'a str)>)> {
        let start = |line: &'a str| strip_prefix_in_any_case(line.trim_start(), "Reason=");
        let line = self.tail.lines().find_map(start)?;
        let offset = line.as_ptr().addr() - self.tail.as_ptr().addr();
        let stamp = line.match_indices(" [").find_map(|(at, _)| {
            let inside = line.get(at + 2..line.floor_char_boundary(at + 100))?;
            let (user, time) = inside.split_once(']')?.0.rsplit_once('@')?;
            let is_time = time.starts_with(|c: char| c.is_ascii_digit())
                && time.len() >= 8
                && !user.contains(' ');
            is_time.then_some((at, user, time))
        });
        let end = |text: &'a str| &text[..find_key(text, &LAST_KEYS[1..]).unwrap_or(text.len())];
        let (first, more) = match stamp {
            Some((at, user, time)) => (
                &line[..at],
                end(&self.tail[offset + at + user.len() + time.len() + 4..]),
            ),
            None => (end(line), ""),
        };
        let continued = more
            .lines()
            .filter(|line| line.starts_with("       "))
            .flat_map(|line| line.split("        "));
        let lines: Vec<_> = [first]
            .into_iter()
            .chain(continued)
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        Some((lines.join("\n"), stamp.map(|(_, user, time)| (user, time))))
    }
}

/// Where the first word that starts with one of `keys` is.
fn find_key(text: &str, keys: &[&str]) -> Option<usize> {
    let word = text.split_ascii_whitespace().find(|word| {
        keys.iter()
            .any(|key| strip_prefix_in_any_case(word, key).is_some())
    })?;
    Some(word.as_ptr().addr() - text.as_ptr().addr())
}
