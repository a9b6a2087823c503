//! Just enough of a Slurm to answer the back end's commands: two nodes of four CPUs, and one licence besides the gate.

use std::{collections::BTreeMap, sync::Mutex};

use async_trait::async_trait;
use serde_json::{Value, json};
use wikigate_host::{lock, now};
use wikigate_slurm::{Call, Commands, Error, Output, Result};

#[derive(Default)]
pub struct FakeSlurm(pub Mutex<Cluster>);

#[derive(Default)]
pub struct Cluster {
    pub jobs: BTreeMap<String, FakeJob>,
    pub reservations: Vec<String>,
    /// Every command so far.
    pub log: Vec<String>,
    /// Slurm's scheduler does not get round to any job.
    pub is_busy: bool,
    /// The next update takes effect, and is not answered.
    pub loses_answer: bool,
}

#[derive(Default, Clone)]
pub struct FakeJob {
    /// By the names that `scontrol update` has for them.
    pub fields: BTreeMap<String, String>,
    pub is_running: bool,
    pub restarts: u64,
}

impl FakeJob {
    pub fn get(&self, field: &str) -> &str {
        self.fields.get(field).map_or("", String::as_str)
    }

    fn number(&self, field: &str) -> u64 {
        self.get(field).parse().unwrap()
    }

    fn nodes(&self) -> &str {
        match self.get("ReqNodeList") {
            _ if !self.is_running => "",
            "" => "n1",
            required => required,
        }
    }

    fn state(&self) -> (&str, &str) {
        match (self.is_running, self.number("Priority")) {
            (true, _) => ("RUNNING", "None"),
            (false, 0) => ("PENDING", "JobHeldAdmin"),
            (false, _) => ("PENDING", "Licenses"),
        }
    }

    fn column(&self, id: &str, name: &str) -> String {
        match name {
            "JobArrayID" | "ArrayJobID" => id,
            "State" => self.state().0,
            "Reason" => self.state().1,
            "PriorityLong" => self.get("Priority"),
            "NodeList" => self.nodes(),
            "ReqNodes" => self.get("ReqNodeList"),
            "NumNodes" => "1",
            "Partition" => "batch",
            "RestartCnt" => return self.restarts.to_string(),
            other => self.get(other),
        }
        .to_owned()
    }

    fn record(&self, id: &str) -> Value {
        json!({
            "job_id": id.parse::<u32>().unwrap(), "job_state": self.state().0, "state_reason": self.state().1,
            "partition": "batch", "priority": self.number("Priority"), "licenses": self.get("Licenses"),
            "tasks": self.number("NumCPUs"), "cpus": self.number("NumCPUs"), "node_count": 1, "requeue": true,
            "required_nodes": self.get("ReqNodeList"), "nodes": self.nodes(), "restart_cnt": self.restarts,
        })
    }
}

#[async_trait]
impl Commands for FakeSlurm {
    async fn run(&self, call: Call<'_>) -> Result<Output> {
        let mut cluster = lock(&self.0);
        cluster
            .log
            .push(format!("{} {}", call.program, call.arguments.join(" ")));
        cluster.schedule();

        let words = call
            .arguments
            .iter()
            .copied()
            .filter(|word| !word.starts_with("--"));
        let text = match call.program {
            "sbatch" => "wikigate rules: version=3 kept=true".to_owned(),
            "squeue" => cluster.squeue(call),
            _ => cluster.scontrol(&words.collect::<Vec<_>>())?,
        };
        Ok(Output {
            succeeded: true,
            errors: text.clone(),
            text,
        })
    }
}

impl Cluster {
    fn schedule(&mut self) {
        let is_gate_closed = self.reservations.iter().any(|name| name == "wikigate");
        for job in self.jobs.values_mut().filter(|_| !self.is_busy) {
            let is_gated = is_gate_closed && job.get("Licenses").contains("wikigate");
            job.is_running |= !is_gated && job.number("Priority") > 0;
        }
    }

    fn squeue(&self, call: Call<'_>) -> String {
        let named = call
            .arguments
            .iter()
            .find_map(|word| word.strip_prefix("--jobs="));
        let is_named = |id: &str| named.is_none_or(|ids| ids.split(',').any(|other| other == id));
        let jobs = self.jobs.iter().filter(|(id, _)| is_named(id));

        let Some(format) = call.format else {
            let records: Vec<_> = jobs.map(|(id, job)| job.record(id)).collect();
            return json!({ "jobs": records }).to_string();
        };
        let mut text = String::new();
        for (id, job) in jobs {
            for (name, separator) in format.split(',').filter_map(|field| field.split_once(':')) {
                text += &(job.column(id, name) + separator);
            }
            text.push('\n');
        }
        text
    }

    fn scontrol(&mut self, words: &[&str]) -> Result<String> {
        let fields = words.iter().filter_map(|word| word.split_once('='));
        let mut fields: BTreeMap<_, _> = fields
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();

        match words {
            [] => return Ok("slurm 24.11.5".to_owned()),
            ["show", what, ..] => return Ok(self.show(what)),
            ["create", ..] => self.reservations.push(fields["ReservationName"].clone()),
            ["delete", ..] => self
                .reservations
                .retain(|name| *name != fields["ReservationName"]),
            ["update", ..] => {
                let job = self.jobs.get_mut(&fields.remove("JobId").unwrap()).unwrap();
                assert!(
                    !(job.is_running && fields.contains_key("ReqNodeList")),
                    "this would shrink the job"
                );
                job.fields.extend(fields);
                if std::mem::take(&mut self.loses_answer) {
                    return Err(Error::no_reply());
                }
            }
            ["requeue", id] => {
                let job = self.jobs.get_mut(*id).unwrap();
                job.is_running = false;
                job.restarts += 1;
            }
            [verb @ ("hold" | "release"), id] => {
                let priority = if *verb == "hold" { "0" } else { "7" };
                let job = self.jobs.get_mut(*id).unwrap();
                job.fields
                    .insert("Priority".to_owned(), priority.to_owned());
            }
            other => panic!("scontrol {other:?} is not expected"),
        }
        Ok(String::new())
    }

    fn show(&self, what: &str) -> String {
        let node = |name| {
            format!(
                "NodeName={name} CPUAlloc=0 CPUTot=4 RealMemory=1000 AllocMem=0 State=IDLE Partitions=batch\n"
            )
        };
        let licence = |name| format!("LicenseName={name} Total=1 Used=0 Free=1\n");
        let next_year = now().plus_seconds(365 * 24 * 3600).0;
        let reservation = |name: &String| {
            format!("ReservationName={name} StartTime=1 EndTime={next_year} CoreIDs=0\n")
        };

        match what {
            "config" => "JobSubmitPlugins = lua\n".to_owned(),
            "partitions" => "PartitionName=batch State=UP\n".to_owned(),
            "nodes" => ["n1", "n2"].map(node).concat(),
            "licenses" => ["wikigate", "solver"].map(licence).concat(),
            _ => self.reservations.iter().map(reservation).collect(),
        }
    }
}
