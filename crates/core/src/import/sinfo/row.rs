//! What one row of sinfo's table says.

use jiff::tz::TimeZone;

use super::{
    groups::{Group, Membership},
    heading::Column,
};
use crate::{
    hostlist::{Hostlist, excerpt},
    import::{
        Cause, Rows, TableError,
        partitions::Partition,
        slurm_node::printed_time,
        slurm_state::read_table_state,
        table::{NameContext, check_names},
        text::{decimal, is_one_of, starts_with_in_any_case, unless_null, whole_number},
    },
};

pub(super) struct Cell<'a> {
    column: Column,
    text: &'a str,
    may_be_cut: bool,
}

impl<'a> Cell<'a> {
    pub fn new(column: Column, text: &'a str, width: Option<usize>) -> Self {
        // A reason can be cut just after a blank, which then looks like padding.
        let length = text.len() + usize::from(column == Column::Reason);
        let fills_column = width.is_some_and(|width| length >= width);

        Self {
            column,
            text,
            may_be_cut: fills_column && !is_whole(column, text),
        }
    }
}

/// Whether the text itself shows that nothing is missing from its end.
fn is_whole(column: Column, text: &str) -> bool {
    let ends_in_mark = text.ends_with(['*', '~', '#', '%', '!', '$', '@', '^']);

    match column {
        _ if is_one_of(text, &["", "(null)", "N/A", "none"]) => true,
        Column::Partition => ends_in_mark,
        // A mark that was cut off one of these words would not have put the node into service.
        Column::State => ends_in_mark || is_one_of(text, &["drained", "draining", "unknown"]),
        Column::Timestamp => text.len() == "2026-01-31T12:00:00".len(),
        _ => false,
    }
}

/// `None` for the row of a partition that has no nodes.
pub(super) fn read(
    cells: &[Cell<'_>],
    zone: &TimeZone,
    rows: &mut Rows,
) -> Result<Option<Group>, Cause> {
    let find = |column| cells.iter().find(|cell| cell.column == column);
    let names = find(Column::NodeList)
        .or(find(Column::HostNames))
        .ok_or(TableError::NoNodeList)?;
    if names.may_be_cut {
        return Err(TableError::CutName(excerpt(names.text)).into());
    }
    if names.text.is_empty() {
        return Ok(None);
    }

    check_names(
        names.text,
        &NameContext {
            allows_numbers: true,
            is_alone_in_row: false,
        },
    )?;

    let mut group = Group::new(names.text.parse::<Hostlist>()?);
    let is_closed = find(Column::PartitionState).is_some_and(|state| {
        state.text.eq_ignore_ascii_case("down") || starts_with_in_any_case(state.text, "ina")
    });

    for cell in cells.iter().filter(|cell| gives_field(cell.column)) {
        if cell.may_be_cut {
            rows.note(format!(
                "a value under {} fills its column, so sinfo may have cut it short; it is left out",
                cell.column.heading()
            ));
        }

        match cell.column {
            Column::Partition if cell.may_be_cut => group.membership = Membership::Unsure,
            Column::Partition => {
                rows.values.check_encoding(cell.text)?;
                let name = cell.text.trim_end_matches('*').to_owned();
                if unless_null(&name).is_some() {
                    group.membership = Membership::In(Partition { name, is_closed });
                }
            }
            Column::State if find(Column::StateComplete).is_some_and(|all| !all.may_be_cut) => {}
            _ if cell.may_be_cut => {}
            _ => read_cell(cell, zone, &mut group, rows)?,
        }
    }
    Ok(Some(group))
}

fn gives_field(column: Column) -> bool {
    !column.names_nodes() && !matches!(column, Column::PartitionState | Column::Other)
}

fn read_cell(
    cell: &Cell<'_>,
    zone: &TimeZone,
    group: &mut Group,
    rows: &mut Rows,
) -> Result<(), Cause> {
    let text = unless_null(cell.text).unwrap_or_default();
    let is_one_node = group.names.count() == 1;
    let edit = &mut group.edit;

    match cell.column {
        Column::State | Column::StateComplete if !text.is_empty() => {
            let (base, flags) = read_table_state(text)?;
            edit.base = Some(base);
            edit.flags = Some(flags);
        }
        Column::Cpus => edit.cpus = exact_number(cell, rows)?.map(Some).or(edit.cpus),
        Column::Memory => edit.memory_mb = exact_number(cell, rows)?.map(Some),
        Column::Disk => edit.disk_mb = exact_number(cell, rows)?.map(Some),
        Column::FreeMemory => group.free_memory_mb = exact_number(cell, rows)?,
        Column::Load if !text.is_empty() && !is_range(text) => {
            group.load = Some(decimal("CPU_LOAD", &text.replace(',', "."))?);
        }
        // These two are about all the nodes of the row together.
        Column::AllocatedMemory if is_one_node => {
            edit.memory_allocated_mb = exact_number(cell, rows)?.map(Some);
        }
        Column::CpusByState if is_one_node => {
            let count = |count: Option<&str>| whole_number("CPUS(A/I/O/T)", count.unwrap_or(text));
            edit.cpus_allocated = Some(Some(count(text.split('/').next())?));
            edit.cpus = Some(Some(count(text.split('/').nth(3))?));
        }
        Column::Features => edit.features = Some(rows.values.words("features", text)?),
        Column::Gres => edit.gres = Some(rows.values.gres(text)?),
        Column::GresUsed => edit.gres_allocated = Some(Some(rows.values.gres(text)?)),
        Column::Reason => {
            let reason = if text == "none" { "" } else { text };
            edit.reason = Some(rows.values.text("reason", reason)?);
        }
        Column::User if text != "Unknown" => {
            let name = text.split_once('(').map_or(text, |(name, _)| name);
            edit.reason_by = Some(rows.values.label("reason_by", name)?);
        }
        Column::Timestamp => edit.reason_at = Some(printed_time(text, zone)),
        _ => {}
    }
    Ok(())
}

/// `None` where sinfo has no value, or gives only the least (`16+`) or the range (`16-64`) of
/// several nodes' values.
fn exact_number(cell: &Cell<'_>, rows: &mut Rows) -> Result<Option<u64>, Cause> {
    let Some(text) = unless_null(cell.text) else {
        return Ok(None);
    };
    let heading = cell.column.heading();

    if is_range(text) {
        rows.note(format!(
            "the nodes of a row differ in {heading}, which is left out; \
             sinfo -N gives each node a row"
        ));
        return Ok(None);
    }
    whole_number(heading, text).map(Some)
}

fn is_range(text: &str) -> bool {
    let is_end = |end: &str| end == "N/A" || end.bytes().all(|b| b.is_ascii_digit() || b == b'.');

    text.split_once(['+', '-'])
        .is_some_and(|(least, most)| !least.is_empty() && is_end(least) && is_end(most))
}
