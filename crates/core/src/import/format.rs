use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, csv, numbered_lines, strip_prefix_in_any_case};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// slurm.conf, or just its node and partition lines
    SlurmConf,
    /// scontrol show nodes, in either layout
    Scontrol,
    /// sinfo --json up to 22.05, and scontrol --json show nodes since
    SlurmJson,
    /// pbsnodes -a
    Pbsnodes,
    /// pbsnodes -x
    PbsnodesXml,
    /// Moab's native lines
    Native,
    /// A table with a header row
    Csv,
    /// wikigate nodes -o json
    Json,
}

impl std::str::FromStr for Format {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

impl Format {
    /// The first line that only one format can hold decides, so that a reason further down cannot.
    pub fn detect(text: &str) -> Result<Self, Error> {
        let mut lines = numbered_lines(text)
            .map(|(_, line)| line.trim())
            .filter(|line| !line.is_empty());
        match lines.clone().next().and_then(|line| line.chars().next()) {
            None => return Err(Error::new("the file is empty")),
            Some('{' | '[')
                if text.contains("\"real_memory\":") || text.contains("\"real_memory\" :") =>
            {
                return Ok(Self::SlurmJson);
            }
            Some('{' | '[') => return Ok(Self::Json),
            Some('<') => return Ok(Self::PbsnodesXml),
            Some(_) => {}
        }
        while let Some(line) = lines.next() {
            let sets = |key| {
                strip_prefix_in_any_case(line, key)
                    .is_some_and(|rest| rest.trim_start().starts_with('='))
            };
            let has = |line: &str, key| {
                line.split([' ', '\t', ';'])
                    .any(|word| strip_prefix_in_any_case(word, key).is_some())
            };
            if line.starts_with('#') {
                continue;
            } else if sets("NodeName") {
                let dumped = [line]
                    .into_iter()
                    .chain(lines.take(1))
                    .any(|line| has(line, "CPUTot=") || has(line, "CPUAlloc="));
                return Ok(if dumped {
                    Self::Scontrol
                } else {
                    Self::SlurmConf
                });
            } else if ["PartitionName", "NodeSet", "ClusterName", "SlurmctldHost"]
                .into_iter()
                .any(sets)
                || strip_prefix_in_any_case(line, "include ").is_some()
            {
                return Ok(Self::SlurmConf);
            } else if sets("state") && line.contains(" = ") {
                return Ok(Self::Pbsnodes);
            } else if csv::delimiter_of_header(line).is_some() {
                return Ok(Self::Csv);
            } else if line
                .split_whitespace()
                .next()
                .is_some_and(|name| !name.contains('='))
                && has(line, "STATE=")
            {
                return Ok(Self::Native);
            }
        }
        Err(Error::new(match text.contains('\0') {
            true => "the file is not UTF-8 text, nor UTF-16 with a byte order mark",
            false => {
                "the format is not recognised: there is no NodeName= line, no node record, and no table header with a `name` column"
            }
        }))
    }
}
