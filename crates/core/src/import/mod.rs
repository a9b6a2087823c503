//! Readers for the files in which people keep inventories. Each turns a file into an [`Import`].
//!
//! To add a format, give it a module here, a variant of [`Format`] with a rule that recognises it,
//! a line in `read_text`, and a seed in `fuzz/seeds`.

mod error;
mod format;
mod json;
mod native;
mod partitions;
mod pbs;
mod prompt;
mod rows;
mod scontrol;
mod sinfo;
pub mod slurm_conf;
pub mod slurm_json;
mod slurm_node;
mod slurm_state;
mod table;
#[cfg(test)]
mod testing;
mod text;
mod values;
pub mod wiki_conf;

use std::borrow::Cow;

pub use error::{Cause, ConfError, Error, TableError, TopologyError};
pub use format::Format;
use jiff::tz::TimeZone;
use rows::Rows;
pub use rows::{Import, Row};
pub use slurm_state::read_slurm_state;
pub use table::{csv_header, csv_rows, spreadsheet_cell};
use values::Source;

pub const MAX_IMPORT_BYTES: usize = 512 << 20;
const NO_BREAK_SPACE: char = '\u{a0}';

/// Reads a file. Times that carry no zone are taken to be in `zone`.
pub fn read(bytes: &[u8], format: Option<Format>, zone: &TimeZone) -> Result<Import, Error> {
    if format == Some(Format::Xlsx) || (format.is_none() && table::is_workbook(bytes)) {
        let mut rows = Rows::new(Format::Xlsx, Source::File);
        table::read_workbook(bytes, &mut rows)?;
        return rows.finish();
    }

    let (text, is_damaged) = decode(bytes);
    let text = prompt::without_colours(&text);
    let text = prompt::without_prompts(&text);
    let format = format.map_or_else(|| Format::detect(&text), Ok)?;
    let source = if is_damaged {
        Source::DamagedFile
    } else {
        Source::File
    };

    // A web page or an e-mail keeps the padding of a command's output with no-break spaces.
    let is_padded = matches!(format, Format::Scontrol | Format::Sinfo | Format::Pbsnodes);
    if is_padded && text.contains(NO_BREAK_SPACE) {
        return read_text(&text.replace(NO_BREAK_SPACE, " "), format, source, zone);
    }
    read_text(&text, format, source, zone)
}

/// Reads what a running Slurm prints, with its times in UTC or in seconds since 1970.
///
/// A node's size is what jobs can have of it, and its sockets and threads are set too. No reason
/// is refused for its length or its bytes, since that would hide the whole cluster.
pub fn read_live(text: &str, format: Format) -> Result<Import, Error> {
    read_text(text, format, Source::Live, &TimeZone::UTC)
}

/// UTF-8, or UTF-16 after a byte order mark. Other bytes become U+FFFD, and the flag says so.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, is_damaged)
}

fn read_text(text: &str, format: Format, source: Source, zone: &TimeZone) -> Result<Import, Error> {
    let mut rows = Rows::new(format, source);

    match format {
        Format::SlurmConf => slurm_conf::read(text, &mut rows),
        Format::Scontrol => scontrol::read(text, zone, &mut rows),
        Format::SlurmJson => slurm_json::read(text, &mut rows),
        Format::Sinfo => sinfo::read_table(text, zone, &mut rows),
        Format::SinfoJson => sinfo::read_json(text, &mut rows),
        Format::Pbsnodes => pbs::read_text(text, &mut rows),
        Format::PbsnodesXml => pbs::read_xml(text, &mut rows),
        Format::PbsnodesJson => pbs::read_json(text, &mut rows),
        Format::TorqueNodes => pbs::read_nodes_file(text, &mut rows),
        Format::Native => native::read(text, &mut rows),
        Format::Csv => table::read_csv(text, &mut rows),
        Format::Xlsx => table::read_workbook(text.as_bytes(), &mut rows),
        Format::Json => json::read_export(text, &mut rows),
    }?;

    rows.finish()
}
