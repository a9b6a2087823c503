//! The meaning of one `NodeName=` or `DownNodes=` line.

use super::syntax::pairs;
use crate::{
    hostlist::excerpt,
    import::{
        Cause, ConfError,
        text::{LowerKey, whole_number},
        values::Values,
    },
    inventory::{Base, Flags, GresList, Text, Words},
};

/// What a line says, parsed, so that the lines under a `DEFAULT` share its lists.
#[derive(Default)]
pub(super) struct Settings {
    cpus: Option<u64>,
    procs: Option<u64>,
    boards: Option<u64>,
    sockets: Option<u64>,
    sockets_per_board: Option<u64>,
    cores_per_socket: Option<u64>,
    threads_per_core: Option<u64>,
    memory_mb: Option<u64>,
    disk_mb: Option<u64>,
    /// Slurm looks for `Feature` before `Features`, first on the line and then in the defaults.
    feature: Option<Words>,
    features: Option<Words>,
    gres: Option<GresList>,
    state: Option<(Base, Flags)>,
    reason: Option<Option<Text>>,
}

pub(super) struct Machine {
    pub cpus: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
    pub features: Words,
    pub gres: GresList,
}

#[derive(Clone)]
pub(super) struct Status {
    pub base: Base,
    pub flags: Flags,
    pub reason: Option<Text>,
}

impl Settings {
    /// Gives the nodes that the line is about, and its settings.
    pub fn parse<'a>(line: &'a str, values: &mut Values) -> Result<(&'a str, Self), Cause> {
        let mut pairs = pairs(line);
        let (_, names) = pairs.next().transpose()?.unwrap_or_default();

        let mut settings = Self::default();
        for pair in pairs {
            let (key, value) = pair?;
            settings.set(key, value, values)?;
        }
        Ok((names, settings))
    }

    fn set(&mut self, key: &str, value: &str, values: &mut Values) -> Result<(), Cause> {
        match LowerKey::new(key).as_bytes() {
            b"cpus" => self.cpus = Some(count(key, value)?),
            b"procs" => self.procs = Some(count(key, value)?),
            b"boards" => self.boards = Some(count(key, value)?),
            b"sockets" => self.sockets = Some(count(key, value)?),
            b"socketsperboard" => self.sockets_per_board = Some(count(key, value)?),
            b"corespersocket" => self.cores_per_socket = Some(count(key, value)?),
            b"threadspercore" => self.threads_per_core = Some(count(key, value)?),
            b"realmemory" => self.memory_mb = Some(size(key, value)?),
            b"tmpdisk" => self.disk_mb = Some(size(key, value)?),
            b"feature" => self.feature = Some(values.words("features", value)?),
            b"features" => self.features = Some(values.words("features", value)?),
            b"gres" => self.gres = Some(values.gres(value)?),
            b"state" => self.state = Some(state(value, values)?),
            b"reason" => self.reason = Some(values.text("reason", value)?),
            // These are on many lines, and checking their spelling on each would be slow.
            b"nodeaddr" | b"nodehostname" | b"bcastaddr" | b"port" | b"weight"
            | b"memspeclimit" | b"corespeccount" | b"cpuspeclist" | b"topology" => {}
            _ => check_spelling(key)?,
        }
        Ok(())
    }

    /// Fills in what a line about nodes leaves out.
    pub fn with_defaults(mut self, defaults: &Self) -> Self {
        self.feature = self.feature.or(self.features.take());
        self.or(defaults)
    }

    /// Fills in what a `DEFAULT` line leaves out. It replaces each earlier default by the same key only.
    pub fn or(self, defaults: &Self) -> Self {
        Self {
            cpus: self.cpus.or(defaults.cpus),
            procs: self.procs.or(defaults.procs),
            boards: self.boards.or(defaults.boards),
            sockets: self.sockets.or(defaults.sockets),
            sockets_per_board: self.sockets_per_board.or(defaults.sockets_per_board),
            cores_per_socket: self.cores_per_socket.or(defaults.cores_per_socket),
            threads_per_core: self.threads_per_core.or(defaults.threads_per_core),
            memory_mb: self.memory_mb.or(defaults.memory_mb),
            disk_mb: self.disk_mb.or(defaults.disk_mb),
            feature: self.feature.or_else(|| defaults.feature.clone()),
            features: self.features.or_else(|| defaults.features.clone()),
            gres: self.gres.or_else(|| defaults.gres.clone()),
            state: self.state.or_else(|| defaults.state.clone()),
            reason: self.reason.or_else(|| defaults.reason.clone()),
        }
    }

    /// With Slurm's own defaults for what is still missing.
    pub fn machine(&self) -> Machine {
        Machine {
            cpus: self.cpus(),
            memory_mb: self.memory_mb.unwrap_or(1),
            disk_mb: self.disk_mb.unwrap_or(0),
            features: self
                .feature
                .as_ref()
                .or(self.features.as_ref())
                .cloned()
                .unwrap_or_default(),
            gres: self.gres.clone().unwrap_or_default(),
        }
    }

    pub fn asked_cpus(&self) -> Option<u64> {
        self.cpus.or(self.procs)
    }

    /// Slurm overrules a count of CPUs that is not the count of sockets, of cores or of threads.
    fn cpus(&self) -> u64 {
        let boards = self.boards.unwrap_or(1);
        let cores = self.cores_per_socket.unwrap_or(1);
        let per_socket = cores * self.threads_per_core.unwrap_or(1);

        let given_sockets = self
            .sockets_per_board
            .map(|each| each * boards)
            .or(self.sockets);
        let whole_sockets = self.asked_cpus().filter(|cpus| cpus % per_socket == 0);
        let sockets = given_sockets
            .or(whole_sockets.map(|cpus| cpus / per_socket))
            .unwrap_or(boards);

        let threads = sockets * per_socket;
        let allowed = [sockets, sockets * cores, threads];
        self.asked_cpus()
            .filter(|cpus| allowed.contains(cpus))
            .unwrap_or(threads)
    }

    pub fn status(self) -> Status {
        let (base, flags) = self.state.unwrap_or_default();
        Status {
            base,
            flags,
            reason: self.reason.flatten(),
        }
    }

    /// On a `DownNodes` line, the state is `DOWN` unless it is given.
    pub fn down_status(mut self) -> Status {
        self.state.get_or_insert((Base::Down, Flags::default()));
        self.status()
    }
}

/// Slurm keeps these in 16 bits, and takes 0 for 1.
fn count(key: &str, text: &str) -> Result<u64, Cause> {
    let count = size(key, text)?;
    if count > u64::from(u16::MAX) {
        return Err(Cause::bad_value(key, text, "within Slurm's limit of 65535"));
    }
    Ok(count.max(1))
}

/// A `K` after the number stands for 1,024.
fn size(key: &str, text: &str) -> Result<u64, Cause> {
    match text.strip_suffix(['k', 'K']).map(str::parse::<u64>) {
        Some(Ok(number)) => Ok(number.saturating_mul(1024)),
        _ => whole_number(key, text),
    }
}

fn state(word: &str, values: &mut Values) -> Result<(Base, Flags), Cause> {
    const STATES: &str = "UNKNOWN, IDLE, DOWN, DRAIN, FAIL, FAILING, FUTURE or CLOUD";

    let words = match LowerKey::new(word).as_bytes() {
        b"cloud" => "IDLE+CLOUD",
        b"drain" => "IDLE+DRAIN",
        b"fail" | b"failing" => "IDLE+FAIL",
        b"unknown" | b"idle" | b"down" | b"future" | b"drained" | b"allocated" | b"mixed" => word,
        _ => return Err(Cause::bad_value("State", word, STATES)),
    };
    values.slurm_state(words)
}

/// Other keys are ignored, but a misspelt one would leave a default in place of the real value.
fn check_spelling(key: &str) -> Result<(), ConfError> {
    const KEYS: &str = "CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore \
        RealMemory TmpDisk Feature Features Gres State Reason";

    let lower = key.to_ascii_lowercase();
    let near_misses = KEYS.split(' ').filter_map(|known| {
        // A longer key is allowed two slips of the finger.
        let allowed = known.len().div_ceil(7);
        if known.len().abs_diff(key.len()) > allowed {
            return None;
        }

        let slips = strsim::osa_distance(&lower, &known.to_ascii_lowercase());
        (slips <= allowed).then_some((slips, known))
    });

    match near_misses.min() {
        Some((_, known)) => Err(ConfError::Misspelt {
            key: excerpt(key),
            known,
        }),
        None => Ok(()),
    }
}
