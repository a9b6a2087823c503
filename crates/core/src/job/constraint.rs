use std::mem;

use serde::{Deserialize, Serialize};

const OPERATORS: [char; 7] = ['&', ',', '|', '(', ')', '[', ']'];
const MAX_ALTERNATIVES: usize = 64;

/// The features that a job's nodes must have, as the user wrote them: `ib&(big|ssd)`, `[rack1|rack2]` or `gpu*2`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraint(pub String);

impl Constraint {
    /// The features, if each node needs all of them.
    pub fn all_of(&self) -> Option<Vec<&str>> {
        (!self.0.contains(['|', '*'])).then(|| self.features())
    }

    /// The features, if each node needs any one of them.
    pub fn any_of(&self) -> Option<Vec<&str>> {
        (!self.0.contains(['&', ',', '*'])).then(|| self.features())
    }

    fn features(&self) -> Vec<&str> {
        let pieces = self.0.split(OPERATORS);
        pieces.filter(|feature| !feature.is_empty()).collect()
    }

    /// One constraint for each way to meet this one. `[a|b]` means that all nodes have `a`, or that all have `b`.
    pub fn alternatives(&self) -> Vec<Self> {
        let brackets = self.0.split_once('[').and_then(|(before, rest)| {
            let (inside, after) = rest.split_once(']')?;
            Some((before, inside, after))
        });
        match brackets {
            Some((before, inside, after)) if !inside.contains('*') => {
                split_outside_parentheses(inside, '|')
                    .take(MAX_ALTERNATIVES)
                    .map(|choice| Self(format!("{before}({choice}){after}")))
                    .collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// The parts such as `gpu*2`, each with the least number of the job's nodes that must meet it.
    pub fn quotas(&self) -> Vec<(Self, u64)> {
        if !self.0.contains('*') {
            return Vec::new();
        }

        let bare = self.0.replace(['[', ']'], "");
        let quota = |part: &str| {
            let (features, count) = part.rsplit_once('*')?;
            Some((Self(features.to_owned()), count.parse().ok()?))
        };
        split_outside_parentheses(&bare, '&')
            .filter_map(quota)
            .collect()
    }

    /// Whether a node can be one of the job's. Operators apply from left to right.
    ///
    /// A quota is a rule about all the job's nodes together, so it bars none of them.
    pub fn admits(&self, features: &[impl AsRef<str>]) -> bool {
        if self.0.contains('*') {
            return true;
        }

        let mut enclosing = Vec::new();
        let mut current = Partial::default();
        for piece in self.0.split_inclusive(OPERATORS) {
            let feature = piece.trim_end_matches(OPERATORS);
            if !feature.is_empty() {
                current.join(features.iter().any(|known| known.as_ref() == feature));
            }

            match piece.chars().next_back() {
                Some('(' | '[') => enclosing.push(mem::take(&mut current)),
                Some(')' | ']') => {
                    let inner = current.holds;
                    current = enclosing.pop().unwrap_or_default();
                    current.join(inner);
                }
                operator => current.next_is_or = operator == Some('|'),
            }
        }
        current.holds
    }
}

/// The value of an expression so far.
struct Partial {
    holds: bool,
    next_is_or: bool,
}

impl Default for Partial {
    fn default() -> Self {
        Self {
            holds: true,
            next_is_or: false,
        }
    }
}

impl Partial {
    fn join(&mut self, operand: bool) {
        if self.next_is_or {
            self.holds |= operand;
        } else {
            self.holds &= operand;
        }
    }
}

fn split_outside_parentheses(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    text.split(move |character| {
        match character {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == separator && depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn constraint(text: &str) -> Constraint {
        Constraint(text.to_owned())
    }

    #[test]
    fn a_constraint_is_read_from_left_to_right() {
        for (text, admitted) in [
            ("", true),
            ("ib&ssd", true),
            ("ib&big", false),
            ("big|ssd", true),
            ("ib|big&knl", false),
            ("ib&(big|ssd)", true),
            ("big|(ib&knl)", false),
        ] {
            assert_eq!(constraint(text).admits(&["ib", "ssd"]), admitted, "{text}");
        }
    }

    #[test]
    fn brackets_give_alternatives_or_quotas() {
        assert_eq!(
            constraint("ib&[r1|(r2&ssd)]").alternatives(),
            ["ib&(r1)", "ib&((r2&ssd))"].map(constraint)
        );
        assert_eq!(
            constraint("[gpu*2&(ib&ssd)*1]").quotas(),
            [(constraint("gpu"), 2), (constraint("(ib&ssd)"), 1)]
        );
    }
}
