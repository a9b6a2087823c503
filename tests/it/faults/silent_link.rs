//! A replica's connections to PostgreSQL carry nothing more, from the middle of a commit on.

use std::{thread, time::Instant};

use crate::{
    CLUSTER,
    support::{
        Gateway, Setup, assert_has,
        link::{Link, MARK, Silence},
        wait_until,
    },
};

struct Site {
    /// This one reaches the database through the link.
    far: Gateway,
    near: Gateway,
    link: Link,
}

impl Site {
    fn start(setup: Setup) -> Self {
        let link = Link::to(setup.postgres.as_ref().unwrap().socket());
        Self {
            far: setup
                .clone()
                .set("database", link.url())
                .start_with(CLUSTER),
            near: setup.start(),
            link,
        }
    }

    /// Loses the commit of a drain of tux1, which holds the lock that every writer needs, and runs
    /// `meanwhile`.
    fn lose_a_commit(&self, silence: Silence, meanwhile: impl FnOnce()) {
        self.link.silence_at_commit(silence);
        thread::scope(|scope| {
            let drain = scope.spawn(|| self.far.drain("tux1", MARK));
            wait_until("the link to go silent", || self.link.is_silent());
            meanwhile();
            drain
                .join()
                .unwrap()
                .assert_refused(503, "may have taken effect");
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn both_replicas_recover_while_new_connections_work() {
    let site = Site::start(Setup::on_postgres());
    let token = site.far.create_token("leaver", "read");

    let started = Instant::now();
    site.lose_a_commit(Silence::OpenConnections, || {
        // These fail if the lock is held for 15 s.
        site.near.drain("tux2", "fan").json();
        site.near.cli(&["token", "revoke", "leaver"]);
    });

    wait_until("the other replica's drain", || {
        site.far.node("tux2")["state"] == "drained"
    });
    wait_until("the revocation", || {
        site.far.get_as(&token, "/v1/history").status == 401
    });
    wait_until("a write", || site.far.drain("tux3", "fan").status == 200);
    println!("both were right after {:.1?}", started.elapsed());

    assert_eq!(site.far.hostlist("state=drained"), "tux[2-3]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_is_cut_off_says_so_and_holds_nobody_up() {
    let site = Site::start(Setup::on_postgres().set("max_age", 6));

    let started = Instant::now();
    site.lose_a_commit(Silence::AllConnections, || {
        site.near.drain("tux2", "fan").json();
        println!("the other replica wrote after {:.1?}", started.elapsed());
    });

    site.far.get("/readyz").assert_refused(503, "database");
    assert_has(
        site.far.get("/v1/nodes").header("wikigate-stale"),
        "database",
    );
    assert_has(site.far.ask("CMD=GETNODES ARG=0:ALL"), "SC=-730");
    assert_eq!(site.far.get("/v1/wiki/nodes?format=native").status, 503);

    site.link.mend();
    wait_until("the recovery", || site.far.get("/readyz").status == 200);
    assert_eq!(site.far.hostlist("state=drained"), "tux2");
    assert_has(site.far.ask("CMD=GETNODES ARG=0:ALL"), "SC=0 ARG=14#");
}

#[test]
#[ignore = "needs PostgreSQL and Slurm"]
fn slurm_passes_to_the_other_replica_when_the_active_one_is_cut_off() {
    let slurm = crate::support::slurm::Slurm::start();
    let setup = slurm.behind(Setup::on_postgres());
    let link = Link::to(setup.postgres.as_ref().unwrap().socket());
    let far = setup
        .clone()
        .set("database", link.url())
        .set("replica", "far")
        .start();
    let near = setup.set("replica", "near").start();
    let active = || near.get("/v1/status").json()["slurm_replica"].clone();
    wait_until("the first replica's lease", || active() == "far");

    let started = Instant::now();
    link.silence_at_commit(Silence::AllConnections);
    let file = format!("NodeName=spare Reason=\"{MARK}\" State=DOWN");
    far.import(file).assert_refused(503, "database");

    wait_until("the takeover", || {
        active() == "near" && near.get("/v1/jobs").status == 200
    });
    println!(
        "the other replica took over after {:.1?}",
        started.elapsed()
    );
    assert_eq!(far.get("/v1/jobs").status, 503);
}
