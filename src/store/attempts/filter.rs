//! The part of a search that the database does, so that few of the records have to be decoded.

use wikigate_core::{job::JobId, time::UnixSeconds};

/// The columns in which a word is looked for. The request has the job's partitions.
const SEARCHED_TEXT: &str = "LOWER(name || ' ' || user_name || ' ' || account || ' ' || qos || ' ' || outcome || ' ' || request)";

/// SQLite limits the depth of an expression.
const MAX_PATTERNS: usize = 100;

/// An attempt must pass every part. An empty list lets every attempt pass.
#[derive(Debug, Default)]
pub struct AttemptFilter {
    /// It ended at this time or later.
    pub since: Option<UnixSeconds>,
    /// It was its job's last.
    pub is_last: bool,
    pub names: Vec<String>,
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub outcomes: Vec<String>,
    /// The job asked for one of these. Some others pass too, as with `words`.
    pub partitions: Vec<String>,
    /// In lower case. Each is the job's number, or is in one of its texts. Some attempts pass that have
    /// a word elsewhere, so the caller must still check it.
    pub words: Vec<String>,
}

impl AttemptFilter {
    /// All parts but `since`, each after an `AND`, and the texts for their parameters.
    pub(super) fn condition(&self, first_parameter: usize) -> (String, Vec<String>) {
        let mut parts = Vec::new();
        let mut texts = Vec::new();
        let mut parameter = |text: &str| {
            let number = first_parameter + texts.len();
            texts.push(text.to_owned());
            format!("${number}")
        };

        if self.is_last {
            parts.push("is_requeued = 0".to_owned());
        }

        let lists = [
            ("name", &self.names),
            ("qos", &self.qos),
            ("user_name", &self.users),
            ("account", &self.accounts),
            ("outcome", &self.outcomes),
        ];
        for (column, choices) in lists.into_iter().filter(|(_, choices)| !choices.is_empty()) {
            let choices: Vec<_> = choices.iter().map(|choice| parameter(choice)).collect();
            parts.push(format!("{column} IN ({})", choices.join(", ")));
        }

        let are_few = (1..=MAX_PATTERNS).contains(&self.partitions.len());
        if are_few && self.partitions.iter().all(|name| is_plain(name)) {
            let is_named = |name| format!("request LIKE {}", parameter(&format!("%\"{name}\"%")));
            let choices: Vec<_> = self.partitions.iter().map(is_named).collect();
            parts.push(format!("({})", choices.join(" OR ")));
        }

        for word in self.words.iter().filter(|word| is_plain(word)) {
            let pattern = parameter(&format!("%{word}%"));
            let number = word.parse::<JobId>().map_or(-1, |id| i64::from(id.number));
            parts.push(format!(
                "(number = {number} OR {SEARCHED_TEXT} LIKE {pattern})"
            ));
        }

        let condition = parts.iter().flat_map(|part| [" AND ", part]).collect();
        (condition, texts)
    }
}

/// The databases differ in what they make of other letters, and of a backslash in a pattern.
fn is_plain(word: &str) -> bool {
    word.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
}
