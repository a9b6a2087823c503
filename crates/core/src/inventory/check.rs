//! Drains that last only for as long as a check fails.

use super::{Info, Text, flag};
use crate::{actor::Actor, time::UnixSeconds};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// The program that an agent's `--health-check` names.
    Health,
    /// The gateway's call to an agent that runs jobs.
    Reach,
}

impl Check {
    /// How the reason of its drain begins.
    fn prefix(self) -> &'static str {
        match self {
            Self::Health => "Health check: ",
            Self::Reach => "Unreachable: ",
        }
    }
}

impl Info {
    /// Drains the node if the check has failed, and lifts the check's own drain if it has passed.
    /// A node that is out of service for any other cause is left as it is.
    pub fn show_check(&mut self, check: Check, failure: Option<&str>, now: UnixSeconds) {
        let is_own_drain = self.failed_check() == Some(check);
        match failure {
            Some(why) if is_own_drain || !self.is_taken_out() => {
                let reason = format!("{}{}", check.prefix(), why.replace(char::is_control, " "));
                self.set_flag(flag::DRAIN, true);
                self.set_reason(Text::cut(&reason), &Actor::Agents, now);
            }
            None if is_own_drain => {
                self.set_flag(flag::DRAIN, false);
                self.clear_reason();
            }
            _ => {}
        }
    }

    /// The check that has drained the node, if one has.
    pub fn failed_check(&self) -> Option<Check> {
        let reason = self.reason.as_deref()?;
        let mut checks = [Check::Health, Check::Reach].into_iter();
        let check = checks.find(|check| reason.starts_with(check.prefix()))?;
        (self.reason_by.as_deref()? == Actor::Agents.to_string()).then_some(check)
    }

    /// Whether only a resume can put the node back into service.
    pub fn awaits_resume(&self) -> bool {
        self.is_taken_out() && self.failed_check().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: UnixSeconds = UnixSeconds(1000);

    #[test]
    fn a_passing_check_lifts_only_its_own_drain() {
        let mut info = Info::default();
        info.show_check(Check::Health, Some("no /home"), NOW);
        info.show_check(Check::Reach, None, NOW);
        assert_eq!(info.reason.as_deref(), Some("Health check: no /home"));

        let mut taken_over = info.clone();
        taken_over.set_reason(Text::cut("fan"), &Actor::Token("ops".into()), NOW);
        taken_over.show_check(Check::Health, None, NOW);
        assert!(taken_over.awaits_resume());

        info.show_check(Check::Health, None, NOW);
        assert_eq!(info, Info::default());
    }
}
