//! Keeps ranks from getting one signal twice. A signal for the whole job comes from the agent, and
//! also reaches the step's root in the script, which passes it on. Either way may be broken.

use std::time::{Duration, Instant};

use wikigate_wire::launch::Down;

const ECHO_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Agent,
    Root,
}

#[derive(Default)]
pub(super) struct Echoes {
    /// The recent signals that have come only one way so far.
    expected: Vec<(String, Source, Instant)>,
}

impl Echoes {
    /// Whether this is a signal that has just come the other way.
    pub fn is_echo(&mut self, message: &Down, source: Source, now: Instant) -> bool {
        let (Down::Signal(name) | Down::SignalRanks(name)) = message else {
            return false;
        };
        self.expected.retain(|(.., at)| now < *at + ECHO_WITHIN);

        let mut expected = self.expected.iter();
        let original = expected.position(|(first, from, _)| first == name && *from != source);
        match original {
            Some(position) => drop(self.expected.remove(position)),
            None => self.expected.push((name.clone(), source, now)),
        }
        original.is_some() && name != "SIGKILL"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_signal_from_the_other_side_is_an_echo_and_only_once() {
        let start = Instant::now();
        let mut echoes = Echoes::default();
        let mut is_echo = |name: &str, source, seconds| {
            let now = start + Duration::from_secs(seconds);
            echoes.is_echo(&Down::Signal(name.into()), source, now)
        };

        assert!(!is_echo("SIGUSR1", Source::Agent, 0));
        assert!(!is_echo("SIGUSR2", Source::Root, 0));
        assert!(is_echo("SIGUSR1", Source::Root, 1));
        assert!(!is_echo("SIGUSR1", Source::Root, 1));
        assert!(!is_echo("SIGUSR1", Source::Root, 1));
        assert!(!is_echo("SIGUSR1", Source::Agent, 9));
    }
}
