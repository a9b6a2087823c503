//! The data of a request, read into a command.

use std::{collections::BTreeSet, fmt::Display, num::NonZeroU32, str::FromStr};

use super::{Code, HostFormat, Refusal};
use crate::{
    hostlist::{Hostlist, MAX_NODES, excerpt},
    job::{Command, JobId, Modification, TaskList, placement::Question},
    time::UnixSeconds,
};

const MAX_ARGUMENTS: usize = 64;
const MAX_TEXT_BYTES: usize = 1024;

type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    Initialize {
        host_format: Option<HostFormat>,
        event_port: Option<u16>,
    },
    /// `nodes` is `None` for `ALL`.
    GetNodes {
        since: UnixSeconds,
        nodes: Option<Hostlist>,
    },
    /// `jobs` is `None` for `ALL`.
    GetJobs {
        since: UnixSeconds,
        jobs: Option<BTreeSet<JobId>>,
    },
    Job(JobId, Command),
    /// `is_terse` is the `ARG=JOBID=` form, whose reply is written differently.
    WillRun {
        question: Question,
        is_terse: bool,
    },
}

impl Request {
    /// What this does that Maui never does. Commands on a job do not count, since a site's scripts may send them under
    /// Maui's name.
    pub fn unlike_maui(&self) -> Option<&'static str> {
        match self {
            Self::Initialize { .. } => Some("sent INITIALIZE"),
            Self::WillRun { .. } => Some("sent JOBWILLRUN"),
            Self::GetNodes { since, .. } | Self::GetJobs { since, .. } if since.0 != 0 => {
                Some("asked with a time other than 0")
            }
            _ => None,
        }
    }
}

/// The keys of a MODIFYJOB that name no field, and that are passed over.
pub fn unknown_fields(data: &str) -> Vec<String> {
    let pairs = Arguments::split(data)
        .map(|arguments| arguments.0)
        .unwrap_or_default();
    let is_unknown =
        |key: &str| !matches!(key, "CMD" | "ARG") && modification(key, "1") == Ok(None);

    let keys = pairs.into_iter().map(|(key, _)| key);
    keys.filter(|key| is_unknown(key)).map(excerpt).collect()
}

impl FromStr for Request {
    type Err = Refusal;

    fn from_str(data: &str) -> Result<Self> {
        let arguments = Arguments::split(data)?;
        match arguments.need("CMD")? {
            "INITIALIZE" => initialize(&arguments),
            "GETNODES" => {
                let (since, names) = query(&arguments)?;
                Ok(Self::GetNodes {
                    since,
                    nodes: names.map(|names| hostlist("ARG", names)).transpose()?,
                })
            }
            "GETJOBS" => {
                let (since, ids) = query(&arguments)?;
                let read_ids = |ids: &str| {
                    ids.split_terminator(':')
                        .map(|id| parse("ARG", id))
                        .collect()
                };
                Ok(Self::GetJobs {
                    since,
                    jobs: ids.map(read_ids).transpose()?,
                })
            }
            "JOBWILLRUN" => will_run(&arguments),
            name => {
                let command = job_command(name, &arguments)?;
                Ok(Self::Job(parse("ARG", arguments.need("ARG")?)?, command))
            }
        }
    }
}

fn job_command(name: &str, arguments: &Arguments<'_>) -> Result<Command> {
    Ok(match name {
        "STARTJOB" => Command::Start {
            tasks: task_list(arguments.need("TASKLIST")?)?,
            comment: arguments.text("COMMENT")?,
        },
        "CANCELJOB" => {
            let timed_out = match arguments.need("TYPE")? {
                "ADMIN" => false,
                "WALLCLOCK" | "TIMEOUT" => true,
                _ => return Err(malformed("TYPE must be ADMIN or WALLCLOCK")),
            };
            Command::Cancel {
                timed_out,
                comment: arguments.text("COMMENT")?,
            }
        }
        "SUSPENDJOB" => Command::Suspend,
        "RESUMEJOB" => Command::Resume,
        "REQUEUEJOB" => Command::Requeue,
        "SIGNALJOB" => Command::Signal(parse("VALUE", arguments.need("VALUE")?)?),
        "NOTIFYJOB" => Command::Notify(checked_text("MSG", arguments.need("MSG")?)?),
        "MODIFYJOB" => Command::Modify(modifications(arguments)?),
        "JOBADDTASK" | "JOBRELEASETASK" => {
            return Err(Code::NotSupported.because(format!("{name} is not supported")));
        }
        _ => return Err(malformed(format!("unknown command {}", excerpt(name)))),
    })
}

/// The first option is written as the value of `ARG`.
fn initialize(arguments: &Arguments<'_>) -> Result<Request> {
    let first = arguments.get("ARG").and_then(|first| first.split_once('='));
    let option = |key| match first {
        Some((name, value)) if name == key => Some(value),
        _ => arguments.get(key),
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

/// The time, and the list unless it is `ALL`.
fn query<'a>(arguments: &Arguments<'a>) -> Result<(UnixSeconds, Option<&'a str>)> {
    let parts = arguments.need("ARG")?.split_once(':');
    let (since, names) =
        parts.ok_or_else(|| malformed("ARG must be a time, a colon, and ALL or a list"))?;
    Ok((
        time("the time in ARG", since)?,
        (names != "ALL").then_some(names),
    ))
}

fn will_run(arguments: &Arguments<'_>) -> Result<Request> {
    if arguments.get("JOBID").is_some() {
        return Err(Code::NotSupported.because("JOBWILLRUN takes one job at a time"));
    }

    let first = arguments.need("ARG")?;
    let terse = first.strip_prefix("JOBID=");
    let (job, start, nodes) = match terse {
        Some(rest) => {
            let (job, nodes) = rest.split_once(',').unwrap_or((rest, ""));
            let (job, start) = job
                .split_once('@')
                .map_or((job, None), |(job, start)| (job, Some(start)));
            (job, start, nodes)
        }
        None => (first, arguments.get("STARTTIME"), arguments.need("NODES")?),
    };

    let preemptible = arguments.get("PREEMPT").unwrap_or_default();
    let preemptible = preemptible
        .split_terminator(',')
        .map(|id| parse("PREEMPT", id));
    let question = Question {
        job: parse("ARG", job)?,
        not_before: start
            .map(|start| time("the start time", start))
            .transpose()?,
        nodes: (!nodes.is_empty())
            .then(|| hostlist("NODES", nodes))
            .transpose()?,
        preemptible: preemptible.collect::<Result<_>>()?,
    };
    Ok(Request::WillRun {
        question,
        is_terse: terse.is_some(),
    })
}

/// Reads `n1:n1:n2` and `n[1-2]*2:n3`.
fn task_list(text: &str) -> Result<TaskList> {
    let mut parts = Vec::new();
    let mut total = 0_usize;

    for part in text.split(':').filter(|part| !part.is_empty()) {
        let (nodes, times) = part.split_once('*').unwrap_or((part, "1"));
        let nodes: Hostlist = parse("TASKLIST", nodes)?;
        let times = count("TASKLIST", times)?;

        total = total.saturating_add(nodes.count().saturating_mul(times as usize));
        if total > MAX_NODES {
            return Err(
                Code::TooBig.because("TASKLIST holds more tasks than the limit of 2,000,000")
            );
        }
        parts.extend(nodes.names().into_iter().map(|name| (name, times)));
    }
    Ok(TaskList::new(parts))
}

fn modifications(arguments: &Arguments<'_>) -> Result<Vec<Modification>> {
    let changes = arguments
        .0
        .iter()
        .map(|(key, value)| modification(key, value));
    changes.filter_map(Result::transpose).collect()
}

/// `None` for what wiki2 passed over: a key that it did not know, and a count of 0.
fn modification(key: &str, value: &str) -> Result<Option<Modification>> {
    let text = || checked_text(key, value);
    Ok(Some(match key {
        "NODES" | "TIMELIMIT" if value == "0" => return Ok(None),
        "DEPEND" if value == "0" => Modification::Dependency(String::new()),
        "BANK" => Modification::Account(text()?),
        "COMMENT" => Modification::Comment(text()?),
        "DEPEND" => Modification::Dependency(text()?),
        "GRES" => Modification::Gres(text()?),
        "HOSTLIST" => Modification::RequiredNodes(task_list(value)?.hostlist()),
        "JOBNAME" => Modification::Name(text()?),
        "MINSTARTTIME" => Modification::NotBefore(time(key, value)?),
        "NODES" => Modification::Nodes(count(key, value)?),
        "PARTITION" => Modification::Partition(text()?),
        "RFEATURES" => Modification::Features(text()?.replace(':', "&")),
        "TIMELIMIT" => Modification::TimeLimit {
            seconds: count(key, value)?.saturating_mul(60),
        },
        "WCKEY" => Modification::Wckey(text()?),
        "VARIABLELIST" => {
            return Err(Code::NotSupported
                .because("VARIABLELIST cannot be changed after a job's submission"));
        }
        _ => return Ok(None),
    }))
}

struct Arguments<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Arguments<'a> {
    /// Words without `=` are passed over. An unquoted `MSG` runs to the end.
    fn split(data: &'a str) -> Result<Self> {
        let mut pairs = Vec::new();
        let mut rest = data;

        while let Some((before, after)) = rest.split_once('=') {
            let key = before.rsplit(char::is_whitespace).next().unwrap_or(before);
            let (value, following) = match after.chars().next() {
                Some(quote @ ('"' | '\'')) => after[1..]
                    .split_once(quote)
                    .ok_or_else(|| malformed("a quote is not closed"))?,
                _ if key == "MSG" => (after.trim_end(), ""),
                _ => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
            pairs.push((key, value));
            rest = following;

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

    fn need(&self, key: &str) -> Result<&'a str> {
        self.get(key)
            .ok_or_else(|| malformed(format!("the request lacks {key}")))
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key)
            .map(|value| checked_text(key, value))
            .transpose()
    }
}

/// Text for the back end, which may print it on users' terminals as it is.
fn checked_text(key: &str, value: &str) -> Result<String> {
    if value.len() > MAX_TEXT_BYTES {
        return Err(
            Code::TooBig.because(format!("{key} is over the limit of {MAX_TEXT_BYTES} bytes"))
        );
    }
    Ok(value.replace(char::is_control, " "))
}

/// Reads hostlists between colons.
fn hostlist(what: &str, text: &str) -> Result<Hostlist> {
    parse(what, &text.replace(':', " "))
}

fn count(what: &str, text: &str) -> Result<u64> {
    Ok(parse::<NonZeroU32>(what, text)?.get().into())
}

fn time(what: &str, text: &str) -> Result<UnixSeconds> {
    parse(what, text).map(UnixSeconds)
}

fn parse<T: FromStr<Err: Display>>(what: &str, text: &str) -> Result<T> {
    text.parse()
        .map_err(|error| malformed(format!("{what} is not valid: {error}")))
}

fn malformed(text: impl Display) -> Refusal {
    Code::Malformed.because(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_list_reads_alike_listed_and_folded() {
        let listed = task_list("n2:n1:n1:n2:n3").unwrap();
        assert_eq!(listed, task_list("n[1-2]*2:n3").unwrap());
        assert_eq!((listed.tasks(), listed.hostlist().as_str()), (5, "n[1-3]"));
    }

    #[test]
    fn quoted_text_keeps_its_blanks_and_loses_its_control_characters() {
        let request = "CMD=MODIFYJOB ARG=7_2 COMMENT='a\tb NODES=9' RFEATURES=ib:ssd".parse();
        let changes = vec![
            Modification::Comment("a b NODES=9".to_owned()),
            Modification::Features("ib&ssd".to_owned()),
        ];
        assert_eq!(
            request,
            Ok(Request::Job(
                "7_2".parse().unwrap(),
                Command::Modify(changes)
            ))
        );
    }
}
