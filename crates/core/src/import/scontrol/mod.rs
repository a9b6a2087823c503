//! `scontrol show nodes`, with or without `-o` and `-d`.

mod reason;
mod record;
#[cfg(test)]
mod tests;

use jiff::tz::TimeZone;
use reason::Reason;
use record::NodeRecord;

use super::{
    Cause, Error, Rows, Source,
    slurm_node::{SlurmNode, printed_time},
    text::{
        decimal, items, numbered_lines, offset_in, starts_with_in_any_case,
        strip_prefix_in_any_case, unless_null, unless_sentinel, whole_number,
    },
    values::Values,
};
use crate::inventory::{Gauges, Gres, GresList};

/// The later lines of a reason are indented by at least this much more than its record.
const REASON_INDENT: usize = 7;

pub(super) fn read(text: &str, zone: &TimeZone, rows: &mut Rows) -> Result<(), Error> {
    let is_live = rows.values.source == Source::Live;
    let mut lines = numbered_lines(text)
        .skip_while(|(_, line)| !names_node(line))
        .peekable();

    while let Some((number, first)) = lines.next() {
        let mut last = first;
        while let Some((_, line)) = lines.next_if(|(_, line)| continues(first, line, is_live)) {
            last = line;
        }

        let record = &text[offset_in(text, first)..offset_in(text, last) + last.len()];
        add_node(number, &NodeRecord::parse(record), zone, rows)
            .map_err(|cause| Error::at(number, cause))?;
    }
    Ok(())
}

fn names_node(line: &str) -> bool {
    starts_with_in_any_case(line.trim_start(), "NodeName=")
}

/// Whether `line` belongs to the record that starts with `first`.
fn continues(first: &str, line: &str, is_live: bool) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    if !names_node(line) || indent(line) >= indent(first) + REASON_INDENT {
        return true;
    }

    // A comment can hold a line end, and then anything. A live Slurm cuts no record short, so a
    // line that lacks what the one before it has is such text. In a file it is an error.
    let is_whole = |line: &str| line.contains(" CPUTot=");
    is_live && !is_whole(line) && is_whole(first)
}

fn add_node(
    line: usize,
    record: &NodeRecord<'_>,
    zone: &TimeZone,
    rows: &mut Rows,
) -> Result<(), Cause> {
    let required = [
        ("CPUTot", record.cpus),
        ("RealMemory", record.memory),
        ("State", record.state),
    ];
    for (key, value) in required {
        if value.is_none_or(str::is_empty) {
            return Err(Cause::Missing(key));
        }
    }

    let reason = Reason::find(record.free_text);
    let cpus_allocated = number("CPUAlloc", record.cpus_allocated)?;
    let load = record
        .load
        .and_then(unless_null)
        .map(|load| decimal("CPULoad", load));
    let gres = rows.values.gres(text(record.gres))?;

    let node = SlurmNode {
        state: text(record.state),
        reason: &reason.text,
        reason_by: reason.user,
        reason_at: reason.time.and_then(|time| printed_time(time, zone)),
        cpus: number("CPUTot", record.cpus)?,
        effective_cpus: effective_cpus(record)?,
        cpus_allocated,
        sockets: number("Sockets", record.sockets)?,
        threads_per_core: number("ThreadsPerCore", record.threads_per_core)?,
        memory_mb: number("RealMemory", record.memory)?,
        system_memory_mb: number("MemSpecLimit", record.system_memory)?,
        memory_allocated_mb: number("AllocMem", record.memory_allocated)?,
        disk_mb: number("TmpDisk", record.disk)?,
        arch: text(record.arch),
        os: text(record.os),
        features: text(record.features),
        partitions: text(record.partitions),
        gres_allocated: gres_allocated(record, &gres, cpus_allocated, &mut rows.values)?,
        gres,
        gauges: Gauges::new(load.transpose()?, number("FreeMem", record.free_memory)?),
    };

    let name = text(record.name).parse()?;
    let description = node.describe(&mut rows.values)?;
    rows.add(line, name, description)
}

fn text(value: Option<&str>) -> &str {
    value.and_then(unless_null).unwrap_or_default()
}

fn number(key: &str, value: Option<&str>) -> Result<Option<u64>, Cause> {
    match value.and_then(unless_null) {
        Some(digits) => whole_number(key, digits).map(unless_sentinel),
        None => Ok(None),
    }
}

/// Before 22.05 there is no `CPUEfctv`, and the cores kept for the system are taken off here.
fn effective_cpus(record: &NodeRecord<'_>) -> Result<Option<u64>, Cause> {
    let Some(cores) = number("CoreSpecCount", record.system_cores)? else {
        return number("CPUEfctv", record.effective_cpus);
    };

    let threads = number("ThreadsPerCore", record.threads_per_core)?.unwrap_or(1);
    let all = number("CPUTot", record.cpus)?;
    let rest = all.map(|all| all.saturating_sub(cores.saturating_mul(threads)));
    Ok(number("CPUEfctv", record.effective_cpus)?.or(rest))
}

/// `GresUsed` comes only with `-d`. Without it there is `AllocTRES`, which counts only the
/// resources that Slurm's accounting is set to track. `None` if the use is not known.
fn gres_allocated(
    record: &NodeRecord<'_>,
    gres: &GresList,
    cpus_allocated: Option<u64>,
    values: &mut Values,
) -> Result<Option<GresList>, Cause> {
    if record.gres_used.is_some() {
        return values.gres(text(record.gres_used)).map(Some);
    }
    let Some(allocated) = record.allocated_tres else {
        return Ok(None);
    };

    let is_unused = allocated.is_empty() && cpus_allocated.unwrap_or(0) == 0;
    if gres.is_empty() || is_unused {
        return Ok(Some(GresList::default()));
    }

    let held = tres_gres(allocated, values)?;
    let configured = tres_gres(text(record.configured_tres), values)?;
    let is_tracked = |gres: &Gres| {
        let covers = |tracked: &Gres| {
            tracked.name == gres.name && (tracked.kind.is_none() || tracked.kind == gres.kind)
        };
        configured.iter().chain(&held).any(covers)
    };

    let mut gpus = gres
        .iter()
        .filter(|gres| [Gres::GPU, "shard", "mps"].contains(&&*gres.name));
    if !gpus.all(is_tracked) || !gres.iter().any(is_tracked) {
        return Ok(None);
    }
    without_double_counts(&held).map(Some)
}

/// The generic resources in `cpu=8,gres/gpu=2,gres/gpu:a100=2`.
fn tres_gres(tres: &str, values: &mut Values) -> Result<GresList, Cause> {
    let mut list = String::new();
    for item in items(tres, &[',']).filter_map(|item| strip_prefix_in_any_case(item, "gres/")) {
        list += &item.replace('=', ":");
        list.push(',');
    }

    values.gres(&list)
}

/// In TRES, the count without a type includes the counts with one.
fn without_double_counts(held: &GresList) -> Result<GresList, Cause> {
    let typed: Vec<_> = held
        .iter()
        .filter(|gres| gres.kind.is_some())
        .cloned()
        .collect();
    if typed.is_empty() {
        return Ok(held.clone());
    }

    let mut list = held.to_vec();
    for gres in list.iter_mut().filter(|gres| gres.kind.is_none()) {
        gres.count = gres
            .count
            .saturating_sub(Gres::total(&typed, &gres.name, None));
    }
    Ok(GresList::new(list)?)
}
