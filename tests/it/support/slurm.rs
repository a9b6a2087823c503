use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use super::{Process, Setup, run, spare_port, wait_until};

/// The unprivileged user who owns the jobs.
const NOBODY: u32 = 65_534;
const HOLD_RULE: &str = include_str!("../../../deploy/slurm/job_submit.lua");
const COMMON: &str = "
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
";

/// A real Slurm, whose nodes are all this machine.
pub struct Slurm {
    pub controller: Option<Process>,
    daemons: Vec<Process>,
    folder: TempDir,
}

impl Slurm {
    /// n1 to n4, with four CPUs each. `batch` and `short` are the scheduler's, and Slurm schedules `own`.
    pub fn start() -> Self {
        let node = |(name, more)| format!("{} {more}\n", Self::local_node(name));
        let nodes = [
            ("n1", "Features=ib"),
            ("n2", "Features=ib"),
            ("n3", "Features=big"),
            ("n4", "Gres=fpga:2"),
        ];
        let conf = format!(
            "JobSubmitPlugins=lua
GresTypes=fpga
NodeName=DEFAULT CPUs=4 RealMemory=1000
{}PartitionName=batch Nodes=n[1-4] Default=YES
PartitionName=short Nodes=n[1-2] MaxTime=10
PartitionName=own Nodes=n[3-4]",
            nodes.map(node).concat()
        );
        Self::with(&conf, &nodes.map(|(name, _)| name), &[])
    }

    /// The start of the line of a node whose slurmd runs here.
    pub fn local_node(name: &str) -> String {
        format!(
            "NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={}",
            spare_port()
        )
    }

    /// `conf` adds to the common settings. Each of `daemons` gets a slurmd, and slurmctld runs under `wrapper`.
    pub fn with(conf: &str, daemons: &[&str], wrapper: &[&str]) -> Self {
        let interfaces = fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            interfaces
                .lines()
                .skip(1)
                .all(|route| route.starts_with("lo")),
            "run this through tests/isolated"
        );
        let mut slurm = Self {
            controller: None,
            daemons: Vec::new(),
            folder: TempDir::new().unwrap(),
        };
        let (at, port) = (slurm.folder.path().display().to_string(), spare_port());
        let own = format!(
            "SlurmctldPort={port}
StateSaveLocation={at}/state
SlurmdSpoolDir={at}/spool-%n
SlurmctldPidFile={at}/state/slurmctld.pid
SlurmdPidFile={at}/%n.pid
SlurmctldLogFile={at}/state/slurmctld.log
SlurmdLogFile={at}/%n.log"
        );
        fs::set_permissions(&at, Permissions::from_mode(0o755)).unwrap();
        for name in ["state", "work"] {
            fs::create_dir(slurm.path(name)).unwrap();
            std::os::unix::fs::chown(slurm.path(name), Some(NOBODY), None).unwrap();
        }
        fs::write(slurm.path("slurm.conf"), format!("{COMMON}{own}\n{conf}\n")).unwrap();
        // slurmd always loads a cgroup plugin. This one does nothing unless it is asked to.
        fs::write(slurm.path("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
        let rule = HOLD_RULE.replace("local EXEMPT = {}", "local EXEMPT = { \"own\" }");
        fs::write(slurm.path("job_submit.lua"), rule).unwrap();
        // Any command refuses a configuration that slurmctld would, and says why.
        run(&mut slurm.command("scontrol", &["--version"]));
        slurm.start_controller(wrapper);
        slurm.daemons = daemons
            .iter()
            .map(|name| slurm.daemon(name, &["slurmd", "-D", "-N", name]))
            .collect();
        let idle = || run(&mut slurm.command("sinfo", &["-h", "-N", "-t", "idle", "-o", "%N %t"]));
        wait_until("the nodes", || {
            daemons
                .iter()
                .all(|name| idle().contains(&format!("{name} idle\n")))
        });
        slurm
    }

    pub fn start_controller(&mut self, wrapper: &[&str]) {
        self.controller =
            Some(self.daemon("state", &[wrapper, &["slurmctld", "-D", "-i"]].concat()));
        wait_until("slurmctld", || {
            self.command("scontrol", &["ping"])
                .output()
                .unwrap()
                .stdout
                .ends_with(b"is UP\n")
        });
    }

    fn daemon(&self, folder: &str, words: &[&str]) -> Process {
        fs::create_dir_all(self.path(folder)).unwrap();
        let mut command = self.command(words[0], &words[1..]);
        Process::spawn(
            command
                .current_dir(self.path(folder))
                .stdout(Stdio::null())
                .stderr(Stdio::null()),
        )
    }

    /// Puts this Slurm behind a gateway.
    pub fn behind(&self, setup: Setup) -> Setup {
        let setup = setup
            .with_key()
            .set("slurm", true)
            .set("slurm_conf", self.path("slurm.conf").display());
        setup
            .set("poll_interval", 0.2)
            .set("exclude_partitions", "own")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .env("SLURM_CONF", self.path("slurm.conf"));
        command.env(
            "PATH",
            "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        );
        command.current_dir(self.path("work")).stdin(Stdio::null());
        command
    }

    pub fn as_owner(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.command(program, arguments);
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    /// Submits a job that runs until it is ended, unless the options hold another `--wrap`.
    #[track_caller]
    pub fn submit(&self, options: &[&str]) -> String {
        run(&mut self.as_owner(
            "sbatch",
            &[&["--parsable", "--wrap=sleep 300"], options].concat(),
        ))
        .trim()
        .to_owned()
    }

    #[track_caller]
    pub fn scontrol(&self, arguments: &[&str]) -> String {
        run(&mut self.command("scontrol", arguments))
    }

    /// What Slurm itself says about a job, in the format of `squeue`.
    #[track_caller]
    pub fn show(&self, job: &str, format: &str) -> String {
        run(&mut self.command(
            "squeue",
            &["-h", "-r", "-t", "all", "-j", job, "-o", format],
        ))
        .trim()
        .to_owned()
    }
}

impl Drop for Slurm {
    /// Jobs outlive slurmd, so they are ended first.
    fn drop(&mut self) {
        let ask = |arguments: &[&str]| {
            self.command("timeout", &[&["3"], arguments].concat())
                .output()
                .unwrap()
                .stdout
        };
        ask(&["scancel", "--user=nobody"]);
        for _ in 0..100 {
            if ask(&[
                "squeue",
                "--noheader",
                "--states=running,suspended,completing",
            ])
            .is_empty()
            {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
