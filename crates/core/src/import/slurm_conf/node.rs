//! The meaning of one `NodeName=` or `DownNodes=` line.

use foldhash::HashMap;

use crate::import::read_slurm_state;
use crate::inventory::{Flags, GresList, Words as WordList};
use crate::{
    hostlist::excerpt,
    import::{list, whole_number},
    inventory::{Base, Edit, Gres, Invalid},
};

/// A line's values, and the `DEFAULT` values behind them.
pub(super) struct Values<'a> {
    pub own: &'a [(String, &'a str)],
    pub defaults: &'a HashMap<String, String>,
}

impl Values<'_> {
    /// The line's last value under any of these spellings, or else the default.
    pub fn text(&self, keys: &[&str]) -> Option<&str> {
        let own = self
            .own
            .iter()
            .rev()
            .find(|(name, _)| keys.iter().any(|key| key.eq_ignore_ascii_case(name)));
        let default = || {
            keys.iter()
                .find_map(|key| self.defaults.get(&key.to_ascii_lowercase()))
        };
        own.map(|(_, value)| *value)
            .or_else(|| default().map(String::as_str))
    }

    fn number(&self, key: &str) -> Result<Option<u64>, Invalid> {
        let read = |text: &str| match text
            .strip_suffix(['k', 'K'])
            .and_then(|digits| digits.parse::<u64>().ok())
        {
            Some(thousands) => Ok(thousands.saturating_mul(1024)),
            None => whole_number(key, text),
        };
        self.text(&[key]).map(read).transpose()
    }

    fn count(&self, key: &str) -> Result<Option<u64>, Invalid> {
        match self.number(key)? {
            Some(count) if count > u64::from(u16::MAX) => {
                Err(Invalid(format!("{key} is {count}; Slurm's limit is 65535")))
            }
            count => Ok(count.map(|count| count.max(1))),
        }
    }

    /// Also gives the CPU count that the line asked for, where Slurm overrules it.
    pub fn node(&self) -> Result<(Edit, Option<u64>), Invalid> {
        self.check_spelling()?;
        let asked = self.count("CPUs")?.or(self.count("Procs")?);
        let boards = self.count("Boards")?.unwrap_or(1);
        let (cores, threads) = (
            self.count("CoresPerSocket")?.unwrap_or(1),
            self.count("ThreadsPerCore")?.unwrap_or(1),
        );
        let sockets = self
            .count("SocketsPerBoard")?
            .map(|each| each * boards)
            .or(self.count("Sockets")?);
        let sockets = sockets
            .or(asked.map(|cpus| cpus / (cores * threads)))
            .filter(|&count| count > 0)
            .unwrap_or(boards);
        let all = sockets * cores * threads;
        let cpus = asked
            .filter(|cpus| [sockets, sockets * cores, all].contains(cpus))
            .unwrap_or(all);
        let edit = Edit {
            cpus: Some(Some(cpus)),
            memory_mb: Some(Some(self.number("RealMemory")?.unwrap_or(1))),
            disk_mb: Some(Some(self.number("TmpDisk")?.unwrap_or(0))),
            features: Some(WordList::new(list(
                self.text(&["Feature", "Features"]).unwrap_or_default(),
                &[','],
            ))?),
            gres: Some(GresList::new(Gres::parse_list(
                self.text(&["Gres"]).unwrap_or_default(),
            )?)?),
            ..self.state("UNKNOWN")?
        };
        Ok((edit, asked.filter(|&asked| asked != cpus)))
    }

    /// Other keys are ignored, but a misspelt one would leave the node with a default in place of its real value.
    fn check_spelling(&self) -> Result<(), Invalid> {
        const READ: &str = "CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore RealMemory TmpDisk \
            Feature Features Gres State Reason";
        for (key, _) in self.own.iter().filter(|(key, _)| key.len() < 20) {
            let distances = READ.split(' ').map(|known| {
                (
                    strsim::osa_distance(key, &known.to_ascii_lowercase()),
                    known,
                )
            });
            if let Some((_, known)) = distances
                .min()
                .filter(|(distance, known)| (1..=known.len().div_ceil(7)).contains(distance))
            {
                return Err(Invalid(format!(
                    "{key} is not a key of a node; is it {known}?"
                )));
            }
        }
        Ok(())
    }

    pub fn state(&self, default: &str) -> Result<Edit, Invalid> {
        let word = self
            .text(&["State"])
            .unwrap_or(default)
            .to_ascii_uppercase();
        let (base, flags) = match word.as_str() {
            "CLOUD" => (Base::Idle, vec![word]),
            "DRAIN" | "FAIL" => (Base::Idle, vec![word]),
            "FAILING" => (Base::Idle, vec!["FAIL".into()]),
            "UNKNOWN" | "IDLE" | "DOWN" | "FUTURE" | "DRAINED" | "ALLOCATED" | "MIXED" => {
                read_slurm_state([&*word])
            }
            _ => {
                let known = "UNKNOWN, IDLE, DOWN, DRAIN, FAIL, FAILING, FUTURE or CLOUD";
                return Err(Invalid(format!(
                    "State is {:?}; it must be {known}",
                    excerpt(&word)
                )));
            }
        };
        let reason = Some(crate::import::text(self.text(&["Reason"]))?);
        Ok(Edit {
            base: Some(base),
            flags: Some(Flags::new(flags)?),
            reason,
            ..Edit::default()
        })
    }
}
