//! The data of a request, read into a command.

use std::str::FromStr;

use super::{Code, HostFormat, Refusal};
use crate::{
    hostlist::{Hostlist, MAX_NODES, Name, excerpt},
    job::{Command, JobId, Modification, Signal, TaskList},
};

const MAX_ARGUMENTS: usize = 64;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    Initialize {
        host_format: Option<HostFormat>,
        event_port: Option<u16>,
    },
    /// `nodes` is `None` for `ALL`.
    GetNodes {
        since: i64,
        nodes: Option<Hostlist>,
    },
    GetJobs {
        since: i64,
        jobs: Option<Vec<JobId>>,
    },
    Job(JobId, Command),
    /// `terse` is the `ARG=JOBID=` form, whose reply is written differently.
    WillRun {
        job: JobId,
        not_before: Option<i64>,
        nodes: Option<Hostlist>,
        terse: bool,
    },
}

impl FromStr for Request {
    type Err = Refusal;

    fn from_str(data: &str) -> Result<Self, Refusal> {
        let arguments = Arguments::split(data)?;
        let command = match arguments.need("CMD")? {
            "INITIALIZE" => return initialize(&arguments),
            "GETNODES" => {
                let (since, names) = query(&arguments)?;
                let nodes = names
                    .map(|names| parse("ARG", &names.replace(':', " ")))
                    .transpose()?;
                return Ok(Self::GetNodes { since, nodes });
            }
            "GETJOBS" => {
                let (since, ids) = query(&arguments)?;
                let jobs = ids
                    .map(|ids| {
                        ids.split_terminator(':')
                            .map(|id| parse("ARG", id))
                            .collect()
                    })
                    .transpose()?;
                return Ok(Self::GetJobs { since, jobs });
            }
            "JOBWILLRUN" => return will_run(&arguments),
            "STARTJOB" => Command::Start {
                tasks: task_list(arguments.need("TASKLIST")?)?,
                comment: arguments.text("COMMENT")?,
            },
            "CANCELJOB" => match arguments.need("TYPE")? {
                kind @ ("ADMIN" | "WALLCLOCK" | "TIMEOUT") => Command::Cancel {
                    timed_out: kind != "ADMIN",
                    comment: arguments.text("COMMENT")?,
                },
                _ => return Err(malformed("TYPE must be ADMIN or WALLCLOCK")),
            },
            "SUSPENDJOB" => Command::Suspend,
            "RESUMEJOB" => Command::Resume,
            "REQUEUEJOB" => Command::Requeue,
            "SIGNALJOB" => Command::Signal(parse::<Signal>("VALUE", arguments.need("VALUE")?)?),
            "NOTIFYJOB" => Command::Notify(
                arguments
                    .text("MSG")?
                    .ok_or_else(|| malformed("the request lacks MSG"))?,
            ),
            "MODIFYJOB" => Command::Modify(modifications(&arguments)?),
            name @ ("JOBADDTASK" | "JOBRELEASETASK") => {
                return Err(Code::NotSupported.because(format!("{name} is not supported")));
            }
            other => return Err(malformed(format!("unknown command {}", excerpt(other)))),
        };
        Ok(Self::Job(parse("ARG", arguments.need("ARG")?)?, command))
    }
}

fn initialize(arguments: &Arguments<'_>) -> Result<Request, Refusal> {
    let first = arguments.get("ARG").and_then(|first| first.split_once('='));
    let option = |key| {
        first
            .filter(|(name, _)| *name == key)
            .map(|(_, value)| value)
            .or_else(|| arguments.get(key))
    };
    let host_format = option("USEHOSTEXP").map(|letter| {
        let mut formats = [HostFormat::List, HostFormat::Tasks, HostFormat::Nodes].into_iter();
        formats
            .find(|format| format.letter() == letter)
            .ok_or_else(|| malformed("USEHOSTEXP must be F, T or N"))
    });
    let event_port = option("EPORT").map(|port| parse("EPORT", port));
    Ok(Request::Initialize {
        host_format: host_format.transpose()?,
        event_port: event_port.transpose()?,
    })
}

fn query<'a>(arguments: &Arguments<'a>) -> Result<(i64, Option<&'a str>), Refusal> {
    let parts = arguments.need("ARG")?.split_once(':');
    let (time, names) =
        parts.ok_or_else(|| malformed("ARG must be a time, a colon, and ALL or a list"))?;
    Ok((
        parse("the time in ARG", time)?,
        (names != "ALL").then_some(names),
    ))
}

fn will_run(arguments: &Arguments<'_>) -> Result<Request, Refusal> {
    let first = arguments.need("ARG")?;
    let (job, time, nodes) = match first.strip_prefix("JOBID=") {
        Some(rest) => {
            let (job, nodes) = rest.split_once(',').unwrap_or((rest, ""));
            let (job, time) = job
                .split_once('@')
                .map_or((job, None), |(job, time)| (job, Some(time)));
            (job, time, nodes)
        }
        None => (first, arguments.get("STARTTIME"), arguments.need("NODES")?),
    };
    if arguments.get("JOBID").is_some() {
        return Err(Code::NotSupported.because("JOBWILLRUN takes one job at a time"));
    }
    Ok(Request::WillRun {
        job: parse("ARG", job)?,
        not_before: time.map(|time| parse("the start time", time)).transpose()?,
        nodes: (!nodes.is_empty())
            .then(|| parse("NODES", &nodes.replace(':', " ")))
            .transpose()?,
        terse: first.starts_with("JOBID="),
    })
}

/// Reads `n1:n1:n2` and `n[1-2]*2:n3`.
fn task_list(text: &str) -> Result<TaskList, Refusal> {
    let (mut parts, mut total) = (Vec::new(), 0usize);
    for part in text.split(':').filter(|part| !part.is_empty()) {
        let (nodes, times) = part.split_once('*').unwrap_or((part, "1"));
        let (nodes, times) = (
            parse::<Hostlist>("TASKLIST", nodes)?,
            parse::<std::num::NonZeroU32>("TASKLIST", times)?,
        );
        total = total.saturating_add(nodes.count().saturating_mul(times.get() as usize));
        if total > MAX_NODES {
            return Err(
                Code::TooBig.because("TASKLIST holds more tasks than the limit of 2,000,000")
            );
        }
        parts.extend(
            nodes
                .names()
                .into_iter()
                .map(|name: Name| (name, u64::from(times.get()))),
        );
    }
    Ok(TaskList::new(parts))
}

fn modifications(arguments: &Arguments<'_>) -> Result<Vec<Modification>, Refusal> {
    let mut changes = Vec::new();
    for &(key, value) in arguments
        .0
        .iter()
        .filter(|(key, _)| !matches!(*key, "CMD" | "ARG"))
    {
        let text = || checked_text(key, value);
        changes.push(match key {
            "BANK" => Modification::Account(text()?),
            "COMMENT" => Modification::Comment(text()?),
            "DEPEND" => Modification::Dependency(text()?),
            "GRES" => Modification::Gres(text()?),
            "HOSTLIST" if value.is_empty() => Modification::RequiredNodes(None),
            "HOSTLIST" => Modification::RequiredNodes(Some(task_list(value)?.hostlist())),
            "JOBNAME" => Modification::Name(text()?),
            "MINSTARTTIME" => Modification::NotBefore(parse(key, value)?),
            "NODES" => Modification::Nodes(parse::<std::num::NonZeroU32>(key, value)?.get().into()),
            "PARTITION" => Modification::Partition(text()?),
            "RFEATURES" => Modification::Features(text()?),
            "TIMELIMIT" => {
                Modification::TimeLimit(parse::<std::num::NonZeroU32>(key, value)?.get().into())
            }
            "WCKEY" => Modification::Wckey(text()?),
            other => {
                return Err(Code::NotSupported.because(format!(
                    "{} is not a field that can be changed",
                    excerpt(other)
                )));
            }
        });
    }
    if changes.is_empty() {
        Err(malformed("MODIFYJOB names nothing to change"))
    } else {
        Ok(changes)
    }
}

struct Arguments<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Arguments<'a> {
    /// Words without `=` are passed over. An unquoted `MSG` runs to the end.
    fn split(data: &'a str) -> Result<Self, Refusal> {
        let (mut pairs, mut rest) = (Vec::new(), data);
        while let Some((before, after)) = rest.split_once('=') {
            let key = before.rsplit(char::is_whitespace).next().unwrap_or(before);
            let value;
            (value, rest) = match after.chars().next() {
                Some(quote @ ('"' | '\'')) => after[1..]
                    .split_once(quote)
                    .ok_or_else(|| malformed("a quote is not closed"))?,
                _ if key == "MSG" => (after.trim_end(), ""),
                _ => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
            pairs.push((key, value));
            if pairs.len() > MAX_ARGUMENTS {
                return Err(malformed(format!(
                    "more arguments than the limit of {MAX_ARGUMENTS}"
                )));
            }
        }
        Ok(Self(pairs))
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(name, _)| *name == key)
            .map(|(_, value)| *value)
    }

    fn need(&self, key: &str) -> Result<&'a str, Refusal> {
        self.get(key)
            .ok_or_else(|| malformed(format!("the request lacks {key}")))
    }

    fn text(&self, key: &str) -> Result<Option<String>, Refusal> {
        self.get(key)
            .map(|value| checked_text(key, value))
            .transpose()
    }
}

/// Text for Slurm, which prints it on users' terminals as it is.
fn checked_text(key: &str, value: &str) -> Result<String, Refusal> {
    match value.len() {
        0..=MAX_TEXT_BYTES => Ok(value.replace(char::is_control, " ")),
        _ => {
            Err(Code::TooBig.because(format!("{key} is over the limit of {MAX_TEXT_BYTES} bytes")))
        }
    }
}

fn parse<T: FromStr<Err: std::fmt::Display>>(what: &str, text: &str) -> Result<T, Refusal> {
    text.parse()
        .map_err(|error| malformed(format!("{what} is not valid: {error}")))
}

fn malformed(text: impl std::fmt::Display) -> Refusal {
    Code::Malformed.because(text)
}
