//! Why a file cannot be read.

use std::fmt;

use crate::{hostlist, inventory::FieldError};

/// A cause, and where in the file it is.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub cause: Cause,
}

/// Text from the file is quoted only as an excerpt, so that a message stays short.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("the file is empty")]
    Empty,
    #[error("the file is not UTF-8 text, nor UTF-16 with a byte order mark")]
    NotText,
    #[error("the text is not UTF-8: save the file as UTF-8")]
    NotUtf8,
    #[error(
        "the format is not recognised: there is no NodeName= line, no node record, \
         and no table header with a `name` column"
    )]
    UnknownFormat,
    #[error(
        "this summary of pbsnodes cuts names short, and leaves out much: import the output of `pbsnodes -av`"
    )]
    PbsSummary,
    #[error("no node is described")]
    NoNodes,
    #[error("{name} is also on line {line}, with other values")]
    Contradiction { name: String, line: usize },
    #[error("the record has no {0}; is it cut short?")]
    Missing(&'static str),
    #[error("{key} is {value:?}, which is not {expected}")]
    BadValue {
        key: String,
        value: String,
        expected: &'static str,
    },
    #[error("expected Key=value at {0:?}; a value with blanks needs double quotes")]
    NotAPair(String),
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("the nodes' different lists of partitions are over the limit of 4,000,000 entries")]
    TooManyLists,
    /// The words of the JSON, XML or YAML parser.
    #[error("{0}")]
    Syntax(String),
    #[error("a node must be a JSON object")]
    NotAnObject,
    #[error("there is no </{0}>: the file is cut short, or is not from pbsnodes -x")]
    OpenElement(&'static str),
    #[error("Slurm reported an error: {0}")]
    SlurmFailed(String),
    #[error("the query failed: {0}")]
    QueryFailed(String),
    #[error("this is a Wiki reply; export native lines, CSV or JSON")]
    WikiReply,
    #[error(transparent)]
    Hostlist(#[from] hostlist::Error),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error(transparent)]
    Table(#[from] TableError),
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

/// What is wrong in a file with slurm.conf's syntax.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfError {
    #[error("{0} is in typographic quotes; use plain ones")]
    TypographicQuotes(String),
    #[error("{key} is not a key of a node; is it {known}?")]
    Misspelt { key: String, known: &'static str },
    #[error(
        "{0} is on a line that starts with neither NodeName nor PartitionName; \
         a line that goes on must end in a backslash"
    )]
    StrayKey(String),
    #[error("{name} is already defined on line {line}")]
    Redefined { name: String, line: usize },
    #[error("no NodeName or NodeSet line defines {0}")]
    Undefined(String),
    #[error("{0:?} cannot be worked out from this file: name the nodes, or one feature")]
    UnknownFunction(String),
    #[error("partitions and node sets have more members between them than the limit of 64,000,000")]
    TooManyMembers,
    #[error("the server opens no files for Include: send this file with `wikigate import`")]
    UnresolvedInclude,
    #[error("{0}")]
    UnreadableInclude(String),
    #[error("Include is nested past the limit of 16; does a file include itself?")]
    IncludeTooDeep,
    #[error("more files are included than the limit of 10,000")]
    TooManyIncludes,
    #[error("with the files that it includes, the file is over the limit of 512 MiB")]
    TooLarge,
}

/// What is wrong in a CSV file, a workbook or a table of sinfo's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    #[error("no header row has a `name` column beside one such as `cpus`")]
    NoHeader,
    #[error("no column names the nodes (NODES is only a count): run sinfo with %N in its format")]
    NoNodeList,
    #[error("two columns give {0}")]
    RepeatedColumn(&'static str),
    #[error("the column {0:?} is unclear: name it cpus, memory_mb, disk_mb or gres, or remove it")]
    UnclearColumn(String),
    #[error(
        "the row has {cells} cells under {headers} headers; \
         a cell that holds the delimiter needs quotes"
    )]
    CellCount { cells: usize, headers: usize },
    #[error("the row does not fit sinfo's header; import `scontrol show nodes` instead")]
    RowDoesNotFit,
    #[error("the row is over the limit of 16,384 cells or 16 MiB")]
    RowTooLong,
    #[error("{0:?} looks like a count, not a node: add a `name` column with the nodes' names")]
    Count(String),
    #[error("{0:?} looks like a note or a row of totals, not a node: remove the row")]
    Note(String),
    #[error(
        "{0:?} looks like a node with a remark: move the remark to a column of its own, \
         or put a comma and no blank between nodes"
    )]
    Remark(String),
    #[error("sinfo may have cut {0:?} short: run it without a width, as in sinfo -N -o '%N|%T|%c'")]
    CutName(String),
    #[error("the file is not an .xlsx workbook that can be read ({0}): save it as .xlsx or CSV")]
    BadWorkbook(String),
    #[error("the workbook is over the limit of 256 MiB when unpacked: save the table as CSV")]
    WorkbookTooLarge,
    #[error("the workbook has over 4,000,000 texts, styles and names: save the table as CSV")]
    TooManyTexts,
    #[error("a cell holds the error {0}")]
    CellError(String),
    #[error(
        "a formula was never calculated: open the file in a spreadsheet, recalculate it, and save it"
    )]
    Uncalculated,
    #[error("cells are merged across rows: unmerge them, and give each row its own value")]
    MergedRows,
    #[error("the rows name more nodes between them than the limit of 16,000,000")]
    TooManyMembers,
}

/// What is wrong in topology.conf or topology.yaml.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TopologyError {
    #[error("no switch, block or ring has nodes")]
    NoNodes,
    #[error("the switch {0} is not defined")]
    Undefined(String),
    #[error("{0} is defined twice")]
    Redefined(String),
    #[error("{0} is in or under a circle of switches")]
    Circle(String),
    #[error("switches are nested past the limit of 16")]
    TooDeep,
}

impl Error {
    pub(super) fn new(cause: impl Into<Cause>) -> Self {
        Self {
            file: None,
            line: None,
            cause: cause.into(),
        }
    }

    pub(super) fn at(line: usize, cause: impl Into<Cause>) -> Self {
        Self {
            line: Some(line),
            ..Self::new(cause)
        }
    }

    /// Names the file, unless the error is in one that it includes.
    pub fn in_file(mut self, file: &str) -> Self {
        self.file.get_or_insert_with(|| file.to_owned());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}: ")?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        self.cause.fmt(f)
    }
}

impl Cause {
    pub(super) fn bad_value(key: &str, value: &str, expected: &'static str) -> Self {
        Self::BadValue {
            key: hostlist::excerpt(key),
            value: hostlist::excerpt(value),
            expected,
        }
    }

    /// A parser's message can quote any amount of the file.
    pub(super) fn syntax(message: &str) -> Self {
        Self::Syntax(message.chars().take(500).collect())
    }
}
