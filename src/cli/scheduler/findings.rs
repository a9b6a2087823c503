//! What `wikigate doctor` prints.

use crate::cli::output;

/// Prints findings as they come, and counts the faults.
#[derive(Default)]
pub struct Report {
    pub faults: usize,
}

impl Report {
    pub fn require(&mut self, holds: bool, good: &str, fix: &str) {
        if holds {
            say("ok", good)
        } else {
            self.fail(fix)
        }
    }

    pub fn fail(&mut self, fix: &str) {
        self.faults += 1;
        say("FAIL", fix);
    }
}

pub fn advise(holds: bool, good: &str, advice: &str) {
    if holds {
        say("ok", good)
    } else {
        say("warn", advice)
    }
}

pub fn say(mark: &str, text: &str) {
    // If nobody reads the findings, the exit status still tells the result.
    let _ = output::line(format!("{mark:5} {}", output::printable(text)));
}
