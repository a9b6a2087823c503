//! Selections of nodes as ClusterShell's users type them, such as `@batch!@state:down`.

use std::str::FromStr;

use super::{FieldError, MAX_WORD_BYTES, State};
use crate::hostlist::{self, Hostlist, MAX_NODES, excerpt};

/// Each group costs a pass over the inventory.
const MAX_TERMS: usize = 64;

/// Operands joined by operators. As in ClusterShell, it is read from left to right, with no precedence.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Expression {
    /// The first operator is a union with no nodes.
    pub terms: Vec<(Operator, Operand)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operator {
    /// `,` or a blank.
    Union,
    /// `!`
    Difference,
    /// `&`
    Intersection,
    /// `^`
    SymmetricDifference,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Operand {
    Names(Hostlist),
    /// `@*`
    All,
    /// `@batch` or `@partition:batch`
    Partition(String),
    /// `@state:down`
    State(State),
    /// `@feature:ib`
    Feature(String),
    /// `@job:7`. The inventory knows no jobs, so it has no nodes until it is replaced by their names.
    Job(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error(transparent)]
    Hostlist(#[from] hostlist::Error),
    #[error(transparent)]
    State(#[from] FieldError),
    #[error("{0:?} needs nodes on both sides")]
    LoneOperator(char),
    #[error("{0:?} is not a group; write @PARTITION, @state:NAME, @feature:NAME, @job:ID or @*")]
    UnknownGroup(String),
    #[error("the selection has more groups and operators than the limit of {MAX_TERMS}")]
    TooManyTerms,
}

impl Expression {
    /// Whether the text is more than a plain hostlist.
    pub fn is_in(text: &str) -> bool {
        text.contains(['@', '!', '&', '^'])
    }

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.terms.iter().map(|(_, operand)| operand)
    }
}

impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        let mut terms = Vec::new();
        let mut names = 0;

        for (operator, word) in split_terms(text)? {
            let operand = match word.strip_prefix('@') {
                Some(group) => parse_group(group)?,
                None => Operand::Names(word.parse()?),
            };

            if let Operand::Names(hostlist) = &operand {
                names += hostlist.count();
            }
            if names > MAX_NODES {
                return Err(hostlist::Error::TooMany.into());
            }
            terms.push((operator, operand));
        }

        if terms.is_empty() {
            return Err(hostlist::Error::Empty.into());
        }
        Ok(Self { terms })
    }
}

/// Each operand with the operator before it. Names that are joined by commas stay one operand.
fn split_terms(text: &str) -> Result<Vec<(Operator, &str)>, ExpressionError> {
    let mut terms: Vec<(Operator, std::ops::Range<usize>)> = Vec::new();
    let mut pending: Option<(char, Operator)> = None;

    let mut end = 0;
    for piece in split_after_separators(text) {
        let start = end;
        end += piece.len();
        let word = piece.strip_suffix(is_separator).unwrap_or(piece);

        if !word.is_empty() {
            let operator = pending
                .take()
                .map_or(Operator::Union, |(_, operator)| operator);
            let are_names = |start: usize| !text[start..].starts_with('@');
            match terms.last_mut() {
                Some((Operator::Union, last))
                    if operator == Operator::Union && are_names(last.start) && are_names(start) =>
                {
                    last.end = start + word.len();
                }
                _ => terms.push((operator, start..start + word.len())),
            }
        }
        if terms.len() > MAX_TERMS {
            return Err(ExpressionError::TooManyTerms);
        }

        let sign = piece[word.len()..].chars().next();
        if let Some((sign, operator)) = sign.and_then(|sign| Some((sign, operator_of(sign)?))) {
            if terms.is_empty() || pending.is_some() {
                return Err(ExpressionError::LoneOperator(sign));
            }
            pending = Some((sign, operator));
        }
    }

    match pending {
        Some((sign, _)) => Err(ExpressionError::LoneOperator(sign)),
        None => Ok(terms
            .into_iter()
            .map(|(operator, span)| (operator, &text[span]))
            .collect()),
    }
}

/// A comma between brackets belongs to a range, and separates nothing.
fn split_after_separators(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    text.split_inclusive(move |c: char| {
        is_in_brackets = (is_in_brackets || c == '[') && c != ']';
        !is_in_brackets && is_separator(c)
    })
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace() || operator_of(c).is_some()
}

fn operator_of(sign: char) -> Option<Operator> {
    match sign {
        '!' => Some(Operator::Difference),
        '&' => Some(Operator::Intersection),
        '^' => Some(Operator::SymmetricDifference),
        _ => None,
    }
}

fn parse_group(group: &str) -> Result<Operand, ExpressionError> {
    let unknown = || ExpressionError::UnknownGroup(excerpt(&format!("@{group}")));
    match group.split_once(':').unwrap_or(("partition", group)) {
        (_, name) if name.is_empty() || name.len() > MAX_WORD_BYTES => Err(unknown()),
        ("partition", "*") => Ok(Operand::All),
        ("partition", name) => Ok(Operand::Partition(name.into())),
        ("state", name) => Ok(Operand::State(name.parse()?)),
        ("feature", name) => Ok(Operand::Feature(name.into())),
        ("job", id) => Ok(Operand::Job(id.into())),
        _ => Err(unknown()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_and_groups_are_read_from_left_to_right() {
        let names = |text: &str| Operand::Names(text.parse().unwrap());
        let expression: Expression = "a[1,3],b1 @batch ! c1,c2&@feature:FRQ:2".parse().unwrap();

        assert_eq!(
            expression.terms,
            [
                (Operator::Union, names("a[1,3],b1")),
                (Operator::Union, Operand::Partition("batch".into())),
                (Operator::Difference, names("c1")),
                (Operator::Union, names("c2")),
                (Operator::Intersection, Operand::Feature("FRQ:2".into())),
            ]
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("!n1", "'!' needs nodes on both sides"),
            ("@batch&", "'&' needs nodes on both sides"),
            ("n1!&n2", "'&' needs nodes on both sides"),
            ("@", "is not a group"),
            ("@rack:1", "is not a group"),
            ("@state:sleepy", "the states are"),
            ("@batch!n[1-", "unbalanced"),
            ("a[1-1500000]!b[1-1500000]", "2,000,000"),
            (&"@a!".repeat(2000), "limit of 64"),
        ] {
            let message = text.parse::<Expression>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
