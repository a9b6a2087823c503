//! The formats, and telling them apart.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Cause, Error, sinfo,
    slurm_conf::syntax::included_path,
    table::{self, MAX_LINES_ABOVE_HEADER},
    text::{filled_lines, sets_key, starts_with_in_any_case},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// slurm.conf, or just its node and partition lines
    SlurmConf,
    /// scontrol show nodes, in either layout
    Scontrol,
    /// sinfo --json up to 22.05, and scontrol --json show nodes since
    SlurmJson,
    /// sinfo's table, with blanks or a delimiter between the columns
    Sinfo,
    /// sinfo --json from 23.02 on
    SinfoJson,
    /// pbsnodes -a, of Torque or OpenPBS
    Pbsnodes,
    /// Torque's pbsnodes -x
    PbsnodesXml,
    /// OpenPBS's pbsnodes -a -F json
    PbsnodesJson,
    /// Torque's server_priv/nodes
    TorqueNodes,
    /// Moab's native lines
    Native,
    /// A table with a header row
    Csv,
    /// A workbook that holds such a table
    Xlsx,
    /// wikigate nodes -o json
    Json,
}

impl Format {
    /// Each format, with the name that users know it by.
    pub const NAMES: [(Self, &str); 13] = [
        (Self::SlurmConf, "slurm-conf"),
        (Self::Scontrol, "scontrol"),
        (Self::SlurmJson, "slurm-json"),
        (Self::Sinfo, "sinfo"),
        (Self::SinfoJson, "sinfo-json"),
        (Self::Pbsnodes, "pbsnodes"),
        (Self::PbsnodesXml, "pbsnodes-xml"),
        (Self::PbsnodesJson, "pbsnodes-json"),
        (Self::TorqueNodes, "torque-nodes"),
        (Self::Native, "native"),
        (Self::Csv, "csv"),
        (Self::Xlsx, "xlsx"),
        (Self::Json, "json"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let (format, _) = Self::NAMES.into_iter().find(|(_, known)| *known == name)?;
        Some(format)
    }

    /// The first line that only one format can hold decides, so that a reason further down cannot.
    pub fn detect(text: &str) -> Result<Self, Error> {
        match text.trim_start().as_bytes() {
            [] => return Err(Error::new(Cause::Empty)),
            [b'{' | b'[', ..] => return Ok(Self::of_json(text)),
            [b'<', ..] => return Ok(Self::PbsnodesXml),
            _ => {}
        }

        let mut lines = filled_lines(text)
            .map(|(_, line)| line.trim())
            .enumerate()
            .peekable();
        while let Some((index, line)) = lines.next() {
            let next_line = lines.peek().map_or("", |(_, line)| line);
            if line.split_whitespace().take(2).eq(["vnode", "state"]) {
                return Err(Error::new(Cause::PbsSummary));
            }

            let mut format = Self::of_line(line, next_line);
            if format.is_none() && index < MAX_LINES_ABOVE_HEADER {
                format = Self::of_header(line);
            }
            if let Some(format) = format {
                return Ok(format);
            }
        }

        let is_binary = text.contains('\0');
        Err(Error::new(if is_binary {
            Cause::NotText
        } else {
            Cause::UnknownFormat
        }))
    }

    fn of_json(text: &str) -> Self {
        const TELLING_KEYS: [(&str, Format); 4] = [
            ("\"real_memory\"", Format::SlurmJson),
            ("\"sinfo\"", Format::SinfoJson),
            ("\"pbs_version\"", Format::PbsnodesJson),
            ("\"resources_available\"", Format::PbsnodesJson),
        ];

        // Inside a string the closing quote would be escaped, so only a real key matches.
        let has_key = |key: &str| {
            memchr::memmem::find_iter(text.as_bytes(), key)
                .any(|start| text[start + key.len()..].trim_start().starts_with(':'))
        };
        TELLING_KEYS
            .iter()
            .find(|(key, _)| has_key(key))
            .map_or(Self::Json, |(_, format)| *format)
    }

    fn of_line(line: &str, next_line: &str) -> Option<Self> {
        const CONF_KEYS: [&str; 4] = ["PartitionName", "NodeSet", "ClusterName", "SlurmctldHost"];
        const TORQUE_KEYS: [&str; 3] = ["np=", "num_node_boards=", "numa_board_str="];

        if line.starts_with('#') {
            return None;
        }
        if sets_key(line, "NodeName") {
            let is_dumped = |line| has_word(line, "CPUTot=") || has_word(line, "CPUAlloc=");
            let is_dump = is_dumped(line) || is_dumped(next_line);
            return Some(if is_dump {
                Self::Scontrol
            } else {
                Self::SlurmConf
            });
        }
        if CONF_KEYS.iter().any(|key| sets_key(line, key)) || included_path(line).is_some() {
            return Some(Self::SlurmConf);
        }
        if sets_key(line, "state") && line.contains(" = ") {
            return Some(Self::Pbsnodes);
        }

        let (name, attributes) = line.split_once(char::is_whitespace)?;
        match name.contains('=') {
            false if has_word(attributes, "STATE=") => Some(Self::Native),
            false if TORQUE_KEYS.iter().any(|key| has_word(attributes, key)) => {
                Some(Self::TorqueNodes)
            }
            _ => None,
        }
    }

    fn of_header(line: &str) -> Option<Self> {
        let sinfo_header = sinfo::Header::parse(line);
        let names_nodes = sinfo_header.is_some_and(|header| header.names_nodes);

        if !names_nodes && !line.starts_with('#') && table::delimiter_of_header(line).is_some() {
            return Some(Self::Csv);
        }
        sinfo_header.map(|_| Self::Sinfo)
    }

    /// Whether it says what the nodes are, rather than how they are doing. Such a file gives a
    /// state only to the nodes that it creates.
    pub(super) fn is_configuration(self) -> bool {
        matches!(self, Self::SlurmConf | Self::TorqueNodes)
    }
}

fn has_word(line: &str, prefix: &str) -> bool {
    line.contains('=')
        && line
            .split([' ', '\t', ';'])
            .any(|word| starts_with_in_any_case(word, prefix))
}

#[cfg(test)]
mod tests {
    use super::Format;

    #[test]
    fn the_command_line_and_the_query_know_a_format_by_one_name() {
        for (format, name) in Format::NAMES {
            assert_eq!(serde_json::to_value(format).unwrap(), name);
        }
    }

    #[test]
    fn a_reason_does_not_decide_the_format() {
        for (text, format) in [
            ("name,reason\nn1,NodeName=n1 STATE=Idle", Format::Csv),
            ("NODELIST REASON\nn1 np=4", Format::Sinfo),
            (
                r#"[{"name": "sinfo", "reason": "\"real_memory\": 5"}]"#,
                Format::Json,
            ),
        ] {
            assert_eq!(Format::detect(text), Ok(format), "{text}");
        }
    }
}
