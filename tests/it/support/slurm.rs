//! A real Slurm, whose nodes are all this machine.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use super::{Process, Setup, run, spare_port, wait_until};

/// The unprivileged user who owns the jobs.
/// The user and the group `daemon`, who own the jobs. Slurm 26.05 takes the name `nobody` for no user at all.
const OWNER: u32 = 1;
pub const RULES: &str = include_str!("../../../deploy/slurm/job_submit.lua");

const COMMON: &str = "
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0,default_queue_depth=500
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
";

/// For a cluster whose own lines name no `SelectType`.
const SELECTION: &str = "
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
";

pub const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];

pub struct Slurm {
    pub controller: Option<Process>,
    daemons: Vec<Process>,
    folder: TempDir,
}

impl Slurm {
    /// n1 to n4, with four CPUs each. `batch` and `short` are the scheduler's, and Slurm schedules `own`.
    pub fn start() -> Self {
        Self::start_with("JobSubmitPlugins=lua")
    }

    /// The same nodes and partitions, with other lines in place of the one that installs the rules.
    pub fn start_with(lines: &str) -> Self {
        Self::with(&Self::usual_conf(lines), &NODES, &[])
    }

    /// The usual cluster with slurmdbd, which enforces limits. `daemon` is a user of the account `physics`.
    pub fn with_accounting(lines: &str) -> Self {
        let mut slurm = Self::prepare();
        let port = slurm.start_accounting();
        let accounting = format!(
            "JobSubmitPlugins=lua\nAccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=localhost\n\
             AccountingStoragePort={port}\nAccountingStorageEnforce=limits,qos\n{lines}"
        );
        slurm.boot(&Self::usual_conf(&accounting), &NODES, &[]);

        // slurmdbd takes accounts only for a cluster that has registered with it.
        wait_until("the cluster's registration", || {
            run(&mut slurm.command("sacctmgr", &["--noheader", "show", "associations"]))
                .contains("root")
        });
        slurm.sacctmgr("add account physics");
        slurm.sacctmgr("add user daemon account=physics");
        wait_until("the user's association", || {
            let known = slurm.scontrol(&["show", "assoc_mgr", "flags=assoc"]);
            known.contains("UserName=daemon(")
        });
        slurm
    }

    /// `conf` adds to the common settings. Each of `daemons` gets a slurmd, and slurmctld runs under `wrapper`.
    pub fn with(conf: &str, daemons: &[&str], wrapper: &[&str]) -> Self {
        let mut slurm = Self::prepare();
        slurm.boot(conf, daemons, wrapper);
        slurm
    }

    /// The start of the line of a node whose slurmd runs here.
    pub fn local_node(name: &str) -> String {
        format!(
            "NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={}",
            spare_port()
        )
    }

    fn usual_conf(lines: &str) -> String {
        let extras = ["Features=ib", "Features=ib", "Features=big", "Gres=fpga:2"];
        let nodes = NODES
            .iter()
            .zip(extras)
            .map(|(name, more)| format!("{} {more}\n", Self::local_node(name)));
        format!(
            "{lines}\nGresTypes=fpga\nNodeName=DEFAULT CPUs=4 RealMemory=1000\n{}\
             PartitionName=batch Nodes=n[1-4] Default=YES\n\
             PartitionName=short Nodes=n[1-2] MaxTime=10\n\
             PartitionName=own Nodes=n[3-4]",
            nodes.collect::<String>()
        )
    }

    fn prepare() -> Self {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        let leads_nowhere = |route: &str| route.starts_with("lo") || route.starts_with("test0\t");
        assert!(
            routes.lines().skip(1).all(leads_nowhere),
            "run this through tests/isolated"
        );

        let slurm = Self {
            controller: None,
            daemons: Vec::new(),
            folder: TempDir::new().unwrap(),
        };
        fs::set_permissions(slurm.folder.path(), Permissions::from_mode(0o755)).unwrap();
        for name in ["state", "work"] {
            fs::create_dir(slurm.path(name)).unwrap();
            std::os::unix::fs::chown(slurm.path(name), Some(OWNER), None).unwrap();
        }
        slurm
    }

    fn boot(&mut self, conf: &str, daemons: &[&str], wrapper: &[&str]) {
        self.write_settings(conf);
        self.start_controller(wrapper);
        for name in daemons {
            let daemon = self.daemon(name, &["slurmd", "-D", "-N", name]);
            self.daemons.push(daemon);
        }

        wait_until("the nodes", || {
            let idle = run(&mut self.command("sinfo", &["-h", "-N", "-t", "idle", "-o", "%N %t"]));
            daemons
                .iter()
                .all(|name| idle.contains(&format!("{name} idle\n")))
        });
    }

    fn write_settings(&self, conf: &str) {
        let folder = self.folder.path().display();
        let own = format!(
            "SlurmctldPort={}\nStateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool-%n\n\
             SlurmctldPidFile={folder}/state/slurmctld.pid\nSlurmdPidFile={folder}/%n.pid\n\
             SlurmctldLogFile={folder}/state/slurmctld.log\nSlurmdLogFile={folder}/%n.log",
            spare_port()
        );
        let selection = if conf.contains("SelectType=") {
            ""
        } else {
            SELECTION
        };
        let licences = if conf.contains("Licenses=") {
            ""
        } else {
            "Licenses=wikigate:1"
        };
        self.write(
            "slurm.conf",
            &format!("{COMMON}{selection}{own}\n{licences}\n{conf}\n"),
        );
        self.write(
            "job_submit.lua",
            &RULES.replace("local EXEMPT = {}", "local EXEMPT = { \"own\" }"),
        );
        if conf.contains("Gres=gpu:2") {
            // A GPU needs a device file, and any will do.
            self.write("gres.conf", "Name=gpu File=/dev/tty[1-2]\n");
        }

        // Any command refuses a configuration that slurmctld would, and says why.
        let version = self.scontrol(&["--version"]);
        // Before 24.05 slurmd always loads a cgroup plugin. This one does nothing unless it is asked to.
        let plugin = if version.contains(" 22.") || version.contains(" 23.") {
            "cgroup/v1"
        } else {
            "disabled"
        };
        self.write("cgroup.conf", &format!("CgroupPlugin={plugin}\n"));
    }

    /// Runs a statement on slurmdbd's database.
    #[track_caller]
    pub fn sql(&self, statement: &str) {
        let socket = format!("--socket={}", self.path("database.socket").display());
        run(&mut self.command(
            "mariadb",
            &["--no-defaults", &socket, "slurm_acct_db", "-e", statement],
        ));
    }

    /// Starts MariaDB and slurmdbd, and returns slurmdbd's port.
    fn start_accounting(&mut self) -> u16 {
        let data = format!("--datadir={}", self.path("database").display());
        let common = [
            "--no-defaults",
            &data,
            "--user=root",
            "--innodb-log-file-size=8M",
        ];
        run(&mut self.command("mariadb-install-db", &common));

        let database_port = spare_port();
        let port_option = format!("--port={database_port}");
        let socket = format!("--socket={}", self.path("database.socket").display());
        let options = [
            &port_option,
            &socket,
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
        ];
        let database = self.daemon("state", &[&["mariadbd"], &common[..], &options].concat());
        wait_until("MariaDB", || {
            TcpStream::connect(("127.0.0.1", database_port)).is_ok()
        });

        let port = spare_port();
        let conf = format!(
            "AuthType=auth/none\nDbdHost=localhost\nDbdPort={port}\nSlurmUser=root\nPidFile={}\n\
             StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStoragePort={database_port}\nStorageUser=root\n",
            self.path("slurmdbd.pid").display()
        );
        self.write("slurm.conf", "");
        self.write("slurmdbd.conf", &conf);
        fs::set_permissions(self.path("slurmdbd.conf"), Permissions::from_mode(0o600)).unwrap();
        let slurmdbd = self.daemon("state", &["slurmdbd", "-D"]);
        wait_until("slurmdbd", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });

        self.daemons.extend([slurmdbd, database]);
        port
    }

    pub fn start_controller(&mut self, wrapper: &[&str]) {
        self.controller =
            Some(self.daemon("state", &[wrapper, &["slurmctld", "-D", "-i"]].concat()));
        wait_until("slurmctld", || {
            let answer = self.command("scontrol", &["ping"]).output().unwrap();
            answer.stdout.ends_with(b"is UP\n")
        });
    }

    /// Stops slurmctld, edits slurm.conf, and starts slurmctld again.
    pub fn restart_with(&mut self, edit: impl FnOnce(String) -> String) {
        self.scontrol(&["shutdown", "slurmctld"]);
        self.controller.take().unwrap().0.wait().unwrap();

        self.write(
            "slurm.conf",
            &edit(fs::read_to_string(self.path("slurm.conf")).unwrap()),
        );
        self.start_controller(&[]);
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
        setup
            .with_key()
            .set("slurm", true)
            .set("slurm_conf", self.path("slurm.conf").display())
            .set("poll_interval", 0.2)
            .set("exclude_partitions", "own")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear();
        command.env("SLURM_CONF", self.path("slurm.conf"));
        command.env(
            "PATH",
            "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        );
        command.current_dir(self.path("work")).stdin(Stdio::null());
        command
    }

    pub fn as_owner(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.command(program, arguments);
        command.uid(OWNER).gid(OWNER);
        command
    }

    /// Submits a job that runs until it is ended, unless the options hold another `--wrap`.
    #[track_caller]
    pub fn submit(&self, options: &[&str]) -> String {
        let mut sbatch = self.as_owner(
            "sbatch",
            &[&["--parsable", "--wrap=sleep 300"], options].concat(),
        );
        run(&mut sbatch).trim().to_owned()
    }

    #[track_caller]
    pub fn scontrol(&self, arguments: &[&str]) -> String {
        run(&mut self.command("scontrol", arguments))
    }

    #[track_caller]
    pub fn sacctmgr(&self, words: &str) {
        let words: Vec<_> = words.split(' ').collect();
        run(&mut self.command("sacctmgr", &[&["--immediate"], &words[..]].concat()));
    }

    /// What Slurm itself says about a job, in the format of `squeue`.
    #[track_caller]
    pub fn show(&self, job: &str, format: &str) -> String {
        let mut squeue = self.command(
            "squeue",
            &["-h", "-r", "-t", "all", "-j", job, "-o", format],
        );
        run(&mut squeue).trim().to_owned()
    }

    #[track_caller]
    pub fn await_shown(&self, job: &str, format: &str, wanted: &str) {
        wait_until(
            &format!("job {job} to show {wanted:?} for {format}"),
            || self.show(job, format) == wanted,
        );
    }
}

impl Drop for Slurm {
    /// Jobs outlive slurmd, so they are ended first.
    fn drop(&mut self) {
        let ask = |words: &[&str]| {
            self.command("timeout", &[&["3"], words].concat())
                .output()
                .unwrap()
                .stdout
        };
        ask(&["scancel", "--user=daemon"]);

        for _ in 0..100 {
            let alive = ask(&[
                "squeue",
                "--noheader",
                "--states=running,suspended,completing",
            ]);
            if alive.is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
