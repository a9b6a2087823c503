//! Torque's `server_priv/nodes`: a line such as `node01 np=16 gpus=2 ib` for each node or range.

use super::accelerators;
use crate::{
    hostlist::excerpt,
    import::{
        Cause, Error, Rows,
        rows::Description,
        slurm_conf::syntax::logical_lines,
        text::{LowerKey, whole_number},
    },
    inventory::{Edit, Gres, Words},
};

pub(in crate::import) fn read_nodes_file(text: &str, rows: &mut Rows) -> Result<(), Error> {
    for (origin, line) in logical_lines(text) {
        read_line(origin.line, &line, rows).map_err(|cause| origin.error(cause))?;
    }
    Ok(())
}

fn read_line(number: usize, line: &str, rows: &mut Rows) -> Result<(), Cause> {
    rows.values.check_encoding(line)?;
    let mut words = line.split_whitespace();
    let Some(names) = words.next() else {
        return Ok(());
    };

    let mut cpus = 1;
    let mut gpus = 0;
    let mut mics = 0;
    let mut board_cpus = None;
    let mut board_gpus = None;
    for (key, value) in words.clone().filter_map(|word| word.split_once('=')) {
        match LowerKey::new(key).as_bytes() {
            b"np" => cpus = whole_number(key, value)?,
            b"gpus" => gpus = whole_number(key, value)?,
            b"mics" => mics = whole_number(key, value)?,
            b"numa_board_str" => board_cpus = Some(sum_of_boards(key, value)?),
            b"numa_gpu_node_str" => board_gpus = Some(sum_of_boards(key, value)?),
            b"" => return Err(Cause::NotAPair(excerpt(line))),
            _ => {}
        }
    }

    // Every other word is a property.
    let properties = words
        .filter(|word| !word.contains('='))
        .flat_map(|word| word.split(','));
    let features = Words::new(properties.filter(|property| !property.is_empty()));
    let edit = Edit {
        cpus: Some(Some(board_cpus.unwrap_or(cpus))),
        features: Some(features.map_err(|error| error.in_field("features"))?),
        gres: Some(accelerators([
            (Gres::GPU, board_gpus.unwrap_or(gpus)),
            ("mic", mics),
        ])?),
        ..Edit::default()
    };

    // `:ts` marks a time-shared node.
    let names = names.strip_suffix(":ts").unwrap_or(names);
    rows.add_all(number, names, Description { edit, gauges: None })
}

/// A NUMA machine can give a count for each of its boards, as in `12,12,8`.
fn sum_of_boards(key: &str, counts: &str) -> Result<u64, Cause> {
    counts.split(',').try_fold(0, |sum: u64, count| {
        Ok(sum.saturating_add(whole_number(key, count)?))
    })
}
