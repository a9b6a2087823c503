//! The options in `#SBATCH` lines and `SBATCH_*` variables.
//!
//! They are told apart by getopt's rules, as sbatch does it, and are then checked one by one, so
//! that every problem can be named.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use clap::{Args, Command};
use wikigate_core::hostlist::excerpt;

use super::batch_options::BatchOptions;

/// The options of sbatch that the queue cannot follow. One with `=` takes a value.
const UNSUPPORTED: &str = "acctg-freq= batch= bb= bbf= cluster= cluster-constraint= clusters= \
    container= contiguous core-spec= cores-per-socket= cpu-freq= deadline= delay-boot= \
    export-file= extra-node-info= gid= gpu-bind= gpu-freq= gpus-per-socket= gres-flags= help \
    licenses= mcs-label= mem-bind= network= no-kill nodefile= ntasks-per-gpu= overcommit power= \
    prefer= priority= profile= propagate reboot reservation= sockets-per-node= spread-job \
    switches= thread-spec= uid= usage version wrap=";
const UNSUPPORTED_LETTERS: [(u8, &str); 9] = [
    (b'B', "extra-node-info"),
    (b'F', "nodefile"),
    (b'L', "licenses"),
    (b'M', "clusters"),
    (b'O', "overcommit"),
    (b'S', "core-spec"),
    (b'V', "version"),
    (b'h', "help"),
    (b'k', "no-kill"),
];
/// What follows `SBATCH_` in the variables that sbatch reads. Most are their options' names.
const VARIABLES: &str = "ACCOUNT ARRAY_INX=array CLUSTERS CONSTRAINT CPUS_PER_GPU DISTRIBUTION \
    ERROR EXCLUSIVE EXPORT GET_USER_ENV GPUS GPUS_PER_NODE GPUS_PER_TASK GRES HINT IGNORE_PBS INPUT \
    JOB_NAME MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE=mem NO_REQUEUE OPEN_MODE OUTPUT OVERCOMMIT \
    PARTITION QOS REQUEUE RESERVATION SIGNAL THREADS_PER_CORE TIMELIMIT=time WAIT WCKEY";
const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

pub(super) struct Directives {
    /// Those that can be followed, each as `--name` or `--name=value`. The later ones win.
    pub options: Vec<OsString>,
    pub problems: Vec<String>,
    parser: Command,
    known: Vec<Known>,
    memory_option: Option<String>,
}

/// One of sbatch's options.
#[derive(Clone)]
struct Known {
    name: String,
    letter: Option<u8>,
    needs_value: bool,
    is_supported: bool,
}

impl Directives {
    /// `words` come with the numbers of their lines.
    pub fn read(words: &[(usize, Vec<u8>)]) -> Self {
        let parser = Command::new("")
            .no_binary_name(true)
            .disable_help_flag(true);
        let mut parser = BatchOptions::augment_args(parser);
        parser.build();

        let mut directives = Self {
            options: Vec::new(),
            problems: Vec::new(),
            known: known_options(&parser),
            parser,
            memory_option: None,
        };

        let mut words = words.iter().peekable();
        while let Some((line, word)) = words.next() {
            let mut next_word = || words.next().map(|(_, word)| &word[..]);
            let read = match &word[..] {
                [b'-', b'-', long @ ..] if !long.is_empty() => {
                    directives.read_long(long, &mut next_word)
                }
                [b'-', letters @ ..] if !letters.is_empty() => {
                    directives.read_letters(letters, &mut next_word)
                }
                _ => Err(format!("{} is not an option", quoted(word))),
            };

            if let Err(problem) = read {
                directives.problems.push(format!("line {line}: {problem}"));
                // The value of an option that is not known would otherwise be a second problem.
                while words
                    .next_if(|it| it.0 == *line && !it.1.starts_with(b"-"))
                    .is_some()
                {}
            }
        }
        directives
    }

    /// Adds the options in this process's variables, which win over the script's.
    pub fn read_variables(&mut self) {
        self.memory_option = None;
        for entry in VARIABLES.split(' ') {
            let derived = entry.to_ascii_lowercase().replace('_', "-");
            let (suffix, name) = entry.split_once('=').unwrap_or((entry, &derived));
            let Some(value) = env::var_os(format!("SBATCH_{suffix}")) else {
                continue;
            };

            let added = self
                .find(name.as_bytes())
                .and_then(|option| match option.needs_value {
                    true => self.add(&option, Some(value.as_bytes())),
                    false if value == "0" || value == "no" => Ok(()),
                    false => self.add(&option, None),
                });
            if let Err(problem) = added {
                self.problems.push(format!("SBATCH_{suffix}: {problem}"));
            }
        }
    }

    fn read_long<'a>(
        &mut self,
        text: &'a [u8],
        next_word: &mut impl FnMut() -> Option<&'a [u8]>,
    ) -> Result<(), String> {
        let mut parts = text.splitn(2, |&byte| byte == b'=');
        let option = self.find(parts.next().unwrap_or_default())?;
        let value = parts.next().or_else(|| option.needs_value.then(next_word)?);
        self.add(&option, value)
    }

    fn read_letters<'a>(
        &mut self,
        mut letters: &'a [u8],
        next_word: &mut impl FnMut() -> Option<&'a [u8]>,
    ) -> Result<(), String> {
        while let Some((&letter, rest)) = letters.split_first() {
            let option = self.known.iter().find(|it| it.letter == Some(letter));
            let unknown = || format!("there is no option -{}", letter.escape_ascii());
            let option = option.cloned().ok_or_else(unknown)?;

            if option.needs_value {
                let attached = Some(rest).filter(|rest| !rest.is_empty());
                return self.add(&option, attached.or_else(next_word));
            }
            self.add(&option, None)?;
            letters = rest;
        }
        Ok(())
    }

    /// A name may be cut short, as long as it fits only one option.
    fn find(&self, name: &[u8]) -> Result<Known, String> {
        let fits = |option: &&Known| option.name.as_bytes().starts_with(name);
        let fitting: Vec<_> = self.known.iter().filter(fits).collect();
        let exact = fitting
            .iter()
            .find(|option| option.name.len() == name.len());

        let name = excerpt(&String::from_utf8_lossy(name));
        match (exact, &fitting[..]) {
            (Some(&option), _) | (None, &[option]) => Ok(option.clone()),
            (None, []) => Err(format!("there is no option --{name}")),
            (None, [first, second, ..]) => Err(format!(
                "--{name} could be --{} or --{}",
                first.name, second.name
            )),
        }
    }

    fn add(&mut self, option: &Known, value: Option<&[u8]>) -> Result<(), String> {
        let name = &option.name;
        if !option.is_supported {
            return Err(format!("--{name} is not supported"));
        }

        let mut word = OsString::from(format!("--{name}"));
        if let Some(value) = value {
            word.push("=");
            word.push(OsStr::from_bytes(value));
        }
        if let Err(error) = self.parser.try_get_matches_from_mut([&word]) {
            let message = error.to_string();
            let first_line = message.lines().next().unwrap_or_default();
            let why = first_line.trim_start_matches("error: ");
            return Err(match why.contains(name) {
                true => why.to_owned(),
                false => format!("--{name}: {why}"),
            });
        }

        if MEMORY_OPTIONS.contains(&&**name) {
            let first = self.memory_option.get_or_insert_with(|| name.clone());
            if first != name {
                return Err(format!("--{first} and --{name} exclude each other"));
            }
        }
        self.options.push(word);
        Ok(())
    }
}

fn known_options(parser: &Command) -> Vec<Known> {
    let mut known = Vec::new();
    for argument in parser.get_arguments() {
        let aliases = argument.get_all_aliases().unwrap_or_default();
        let names = argument.get_long().into_iter().chain(aliases);
        known.extend(names.map(|name| {
            Known {
                name: name.to_owned(),
                letter: argument.get_short().map(|letter| letter as u8),
                needs_value: argument
                    .get_num_args()
                    .is_some_and(|it| it.min_values() > 0),
                is_supported: true,
            }
        }));
    }

    for entry in UNSUPPORTED.split(' ') {
        let name = entry.trim_end_matches('=');
        let letter = UNSUPPORTED_LETTERS.iter().find(|(_, long)| *long == name);
        known.push(Known {
            name: name.to_owned(),
            letter: letter.map(|(letter, _)| *letter),
            needs_value: entry.ends_with('='),
            is_supported: false,
        });
    }
    known
}

fn quoted(word: &[u8]) -> String {
    format!("{:?}", excerpt(&String::from_utf8_lossy(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &[&str]) -> Directives {
        let numbered = (1..)
            .zip(lines)
            .flat_map(|(number, line)| line.split(' ').map(move |word| (number, word.into())));
        Directives::read(&numbered.collect::<Vec<_>>())
    }

    #[test]
    fn options_are_told_apart_as_getopt_does_it() {
        let directives = read(&["-HJ=x --job -y --tasks=2 -n", "3 --nice"]);

        assert_eq!(
            directives.options,
            [
                "--hold",
                "--job-name==x",
                "--job-name=-y",
                "--tasks-per-node=2",
                "--ntasks=3",
                "--nice"
            ]
        );
    }

    #[test]
    fn every_problem_is_named_with_its_line() {
        let directives = read(&[
            "--colour red -n2 x",
            "-L a:1 --node=2",
            "-t soon --mem=1 --mem-per-cpu=1",
        ]);

        assert_eq!(
            directives.problems,
            [
                "line 1: there is no option --colour",
                "line 1: \"x\" is not an option",
                "line 2: --licenses is not supported",
                "line 2: --node could be --nodes or --nodelist",
                "line 3: invalid value 'soon' for '--time <TIME>': it is not a time such as 30, 1:30:00 or 2-12",
                "line 3: --mem and --mem-per-cpu exclude each other",
            ]
        );
    }
}
