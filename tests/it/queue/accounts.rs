//! Which accounts may run jobs.

use std::process::Command;

use super::users::open_to_all;
use crate::support::{
    Setup, assert_has,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site},
    run, run_failing,
};

const PASSWD: &str = "\
root:x:0:0::/root:/bin/sh
ada:x:4001:4000::/:/bin/sh
locked:x:4002:4000::/:/bin/sh
expired:x:4003:4000::/:/bin/sh
closed:x:4004:4000::/:/usr/sbin/nologin
service:x:400:4000::/:/bin/sh
robot:x:401:401::/:/usr/sbin/nologin
outsider:x:4005:4005::/:/bin/sh
member:x:4006:4006::/:/bin/sh
daemon:x:4007:4000::/:/bin/sh
";
const SHADOW: &str = "locked:!:19000:::::99999:\nexpired:*:19000:::::1:\n";
const GROUP: &str = "root:x:0:\nbatch:x:4000:member\n";

#[test]
#[ignore = "needs root"]
fn only_the_open_accounts_of_the_allowed_group_run_jobs() {
    let mut site = Site::without_agents(Setup::new(), 1);
    open_to_all(&site);

    // Only the agent sees these accounts.
    let mut mounts = String::new();
    for (name, table) in [("passwd", PASSWD), ("shadow", SHADOW), ("group", GROUP)] {
        let path = site.gateway.setup.write(name, table);
        mounts += &format!("mount --bind {path} /etc/{name}; ");
    }
    let mut agent = Command::new("unshare");
    agent.args([
        "--mount",
        "sh",
        "-ec",
        &(mounts + "exec \"$@\""),
        "sh",
        BINARY,
    ]);

    let flags = [RUNS_JOBS, &["--allow-group=batch", "--allow-user=robot"]].concat();
    site.spawn_agent(agent, "n1", "127.0.0.1:0", &flags);
    site.await_nodes(1);

    for user in ["root", "ada", "locked", "robot", "member"] {
        let printed = run(&mut site.run(&["--user", user], "id -un"));
        assert_eq!(printed.trim(), user);
    }
    for (user, cause) in [
        ("expired", "has expired"),
        ("closed", "has no shell"),
        ("service", "is a system account"),
        ("outsider", "is not in the group batch"),
        ("daemon", "has the uid 4007 here"),
    ] {
        assert_has(
            run_failing(&mut site.run(&["--user", user], "touch ran")),
            cause,
        );
    }

    assert!(!site.path("ran").exists());
    site.await_node("n1", "idle");
}
