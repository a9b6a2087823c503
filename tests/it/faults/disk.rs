use std::{fs, path::PathBuf, process::Command};

use crate::{
    CLUSTER,
    support::{Setup, assert_has, run, wait_until},
};

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_is_reported_and_does_no_damage() {
    let setup = Setup::new();
    let _disk = Disk::mount(setup.path("state"));
    let mut gateway = setup.start_with(CLUSTER);
    let before = gateway.get("/v1/nodes").text;

    fs::write(setup.path("state/ballast"), vec![0; 16 << 20]).unwrap_err();
    gateway
        .import("NodeName=more[1-1000]")
        .assert_refused(503, "disk is full");
    gateway.get("/readyz").assert_refused(503, "disk is full");
    assert_has(setup.log(), "disk is full");
    assert_eq!(gateway.get("/v1/nodes").text, before);
    assert_has(gateway.ask("CMD=GETNODES ARG=0:ALL"), "SC=0 ARG=14#");
    assert_has(gateway.get("/v1/backup").text, "{\"end\":");

    // A load balancer sends no write to a replica that is not ready, so none may be needed.
    fs::remove_file(setup.path("state/ballast")).unwrap();
    wait_until("the recovery", || gateway.get("/readyz").status == 200);

    gateway.drain("tux1", "fan").json();
    gateway.restart();
    assert_eq!(gateway.hostlist(""), "gpu[01-02],tux[1-12]");
    assert_eq!(gateway.hostlist("state=drained"), "tux1");
}

/// A file system of 8 MiB.
pub struct Disk(PathBuf);

impl Disk {
    pub fn mount(folder: PathBuf) -> Self {
        let options = ["--mkdir", "-t", "tmpfs", "-o", "size=8m", "tmpfs"];
        run(Command::new("mount").args(options).arg(&folder));
        Self(folder)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // A panic here would hide the test's own failure.
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
