//! PostgreSQL behind PgBouncer, with that program's default settings.

use std::{
    os::unix::{net::UnixStream, process::CommandExt},
    process::Command,
};

use rustix::process::geteuid;

use crate::{
    CLUSTER,
    support::{Process, Setup, wait_until},
};

/// PgBouncer refuses to run as root.
const NOBODY: u32 = 65_534;

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn replicas_work_through_pgbouncer() {
    let setup = Setup::on_postgres();
    let postgres = setup.postgres.clone().unwrap();
    let server_socket = postgres.socket();
    let folder = server_socket.parent().unwrap();

    let settings = format!(
        "[databases]\n* = host={0} user=wikigate\n\
         [pgbouncer]\nunix_socket_dir = {0}\nlisten_port = 6432\nauth_type = any\n",
        folder.display()
    );
    std::fs::write(folder.join("pgbouncer.ini"), settings).unwrap();

    let mut command = Command::new("/usr/sbin/pgbouncer");
    command.arg("--quiet").arg(folder.join("pgbouncer.ini"));
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let _pooler = Process::spawn(&mut command);
    let socket = folder.join(".s.PGSQL.6432");
    wait_until("PgBouncer", || UnixStream::connect(&socket).is_ok());

    let setup = setup.set("database", format!("{}&port=6432", postgres.url()));
    let writer = setup.start_with(CLUSTER);
    let follower = setup.start();
    writer.drain("tux3", "fan").json();

    wait_until("the drain", || follower.hostlist("state=drained") == "tux3");
    let listeners = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
    wait_until("both listeners", || postgres.sql(listeners) == "2");
}
