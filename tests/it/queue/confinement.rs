//! Jobs are held to their shares, with or without the kernel's controllers.

use std::path::Path;

use rustix::process::getuid;

use super::AWAIT_GO;
use crate::support::{
    Setup, assert_has,
    queue::{Site, stderr},
    run, wait_for, wait_until,
};

const OWN_CPUS: &str = "sed -n 's/Cpus_allowed_list:.//p' /proc/self/status";
/// It holds 300 MB for ten minutes, if it may.
const HOG: &str = "(head -c 300000000 /dev/zero; sleep 600) | tail -n1";

#[track_caller]
fn line_in(site: &Site, file: &str) -> String {
    wait_for(file, || {
        Some(site.read(file).strip_suffix('\n')?.to_owned())
    })
}

#[test]
fn two_jobs_have_cpus_of_their_own_and_a_resumed_one_moves_to_free_ones() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return eprintln!("this machine has only one CPU");
    }

    let site = Site::start(Setup::new().with_key(), 1);
    let start = |script: String| {
        let id = site.submit(&[], &script);
        let command = format!("CMD=STARTJOB ARG={id} TASKLIST=n1");
        wait_until("the start", || {
            site.gateway.ask(&command).starts_with("SC=0")
        });
        id
    };

    let first = start(format!("{OWN_CPUS} >before; {AWAIT_GO}; {OWN_CPUS} >after"));
    let before: u32 = line_in(&site, "before").parse().unwrap();
    site.gateway.ask(&format!("CMD=SUSPENDJOB ARG={first}"));
    site.await_state(&first, "suspended");

    start(format!("$W run {OWN_CPUS} >second; {AWAIT_GO}"));
    assert_eq!(line_in(&site, "second"), before.to_string());

    site.gateway.ask(&format!("CMD=RESUMEJOB ARG={first}"));
    site.touch("go");
    assert_ne!(line_in(&site, "after").parse::<u32>().unwrap(), before);
}

#[test]
fn a_job_that_takes_more_memory_than_it_asked_for_is_killed_and_told_so() {
    let site = Site::start(Setup::new(), 2);
    let neighbour = site.submit(&["-wn2", "--mem=50M"], AWAIT_GO);

    let on_other_node = format!("$W run -n1 -wn2 sh -c '{HOG}'; true");
    for (nodes, script) in [("-wn2", HOG), ("-N2", &on_other_node)] {
        let id = site.submit(&[nodes, "--mem=50M"], script);

        let job = site.await_state(&id, "completed");
        assert_eq!(job["outcome"], "out_of_memory", "{job}");
        assert_has(site.output_of(&id), "it ran out of memory");
    }

    let alone = site
        .run(
            &["-N2", "--mem=50M"],
            &format!("[ $PMI_RANK = 1 ] || {HOG}; sleep 600"),
        )
        .output();
    let errors = stderr(&alone.unwrap());
    assert_eq!(
        errors.matches("it ran out of memory").count(),
        1,
        "{errors}"
    );

    let agents = site.gateway.get("/v1/agents").json();
    let memory = &agents["agents"][0]["confinement"]["memory"];
    assert!(memory == "memory.max" || memory == "polling", "{agents}");

    site.touch("go");
    assert_eq!(
        site.await_state(&neighbour, "completed")["outcome"],
        "succeeded"
    );
}

#[test]
fn a_job_has_a_tmpdir_on_each_node_that_its_steps_share_and_that_goes_with_it() {
    let site = Site::start(Setup::new(), 2);
    let script = "$W run sh -c 'echo $TMPDIR >$TMPDIR/note'; \
                  $W run sh -c 'cat $TMPDIR/note'; stat -c '%a %u' $TMPDIR >mode; cat $TMPDIR/note >own";
    let id = site.submit(&["-N2"], script);
    assert_eq!(site.await_state(&id, "completed")["exit_code"], 0);
    assert_eq!(site.read("mode"), format!("700 {}\n", getuid().as_raw()));

    let folders = site.output_of(&id);
    assert_eq!(folders.lines().count(), 2, "{folders}");
    wait_until("their removal", || {
        folders.lines().all(|folder| !Path::new(folder).exists())
    });

    let chosen = run(site.run(&[], "echo $TMPDIR").env("TMPDIR", site.path("")));
    assert_eq!(Path::new(chosen.trim()), site.path(""));
}

#[test]
fn each_runtime_is_shown_the_jobs_own_gpus() {
    let site = Site::start(Setup::new(), 1);
    site.submit(&["--gres=gpu:1"], &format!("touch began; {AWAIT_GO}"));
    site.await_file("began");

    let script =
        "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES";
    assert_eq!(
        run(&mut site.run(&["--gres=gpu:1"], script)),
        "PCI_BUS_ID 1 1 0\n"
    );
    site.touch("go");
}
