//! Ranks' literal bytes, through servers and a root.

use std::collections::VecDeque;

use proptest::prelude::*;

use super::*;

const INIT_1: &str = "cmd=init pmi_version=1 pmi_subversion=1\n";
const INIT_2: &str = "cmd=init pmi_version=2 pmi_subversion=0\n";

/// A step whose nodes all hang from the root.
struct Step {
    mapping: Mapping,
    servers: Vec<Server>,
    root: Junction,
    names: Names,
    replies: Vec<String>,
    spawns: Vec<Spawn>,
    failure: Option<Failure>,
}

impl Step {
    fn new(counts: &[u32]) -> Self {
        let mapping: Mapping = counts.iter().copied().collect();
        let world = World {
            name: "world".into(),
            mapping: mapping.clone(),
            ..World::default()
        };
        let nodes = 0..counts.len() as u32;
        Self {
            servers: nodes
                .clone()
                .map(|node| Server::new(world.clone(), node))
                .collect(),
            root: Junction::new(nodes.map(|node| mapping.ranks_on(node).start).collect()),
            names: Names::default(),
            replies: vec![String::new(); mapping.size() as usize],
            spawns: Vec::new(),
            failure: None,
            mapping,
        }
    }

    fn initialized(counts: &[u32], init: &str) -> Self {
        let mut step = Self::new(counts);
        for rank in 0..step.mapping.size() {
            step.ask(rank, init);
        }
        step
    }

    /// Returns what the rank has been sent since it last asked.
    fn ask(&mut self, rank: Rank, bytes: impl AsRef<[u8]>) -> String {
        let node = self.node_of(rank);
        let effects = self.servers[node].receive(rank, bytes.as_ref());
        self.deliver(node, effects);
        std::mem::take(&mut self.replies[rank as usize])
    }

    /// The same in PMI-2, with the lengths added and taken off.
    fn ask_2(&mut self, rank: Rank, message: &str) -> String {
        let framed = format!("{:<6}{message}", message.len());
        let reply = self.ask(rank, if message.is_empty() { "" } else { &framed });
        let Some((length, rest)) = reply.split_at_checked(6) else {
            return reply;
        };
        assert_eq!(length.trim(), rest.len().to_string());
        rest.to_owned()
    }

    fn exit(&mut self, rank: Rank) {
        let node = self.node_of(rank);
        let effects = self.servers[node].exited(rank);
        self.deliver(node, effects);
    }

    fn node_of(&self, rank: Rank) -> usize {
        (0..)
            .position(|node| self.mapping.ranks_on(node).contains(&rank))
            .unwrap()
    }

    fn deliver(&mut self, node: usize, effects: Vec<Effect>) {
        let mut effects: VecDeque<_> = effects.into_iter().map(|effect| (node, effect)).collect();
        while let Some((node, effect)) = effects.pop_front() {
            let down = match effect {
                Effect::Reply(rank, bytes) => {
                    self.replies[rank as usize] += &String::from_utf8_lossy(&bytes);
                    None
                }
                Effect::Send(up) => self.root.up(node, up).and_then(|up| self.at_root(up)),
            };
            for (node, message) in down.map(|down| self.root.down(down)).unwrap_or_default() {
                let more = self.servers[node].down(message);
                effects.extend(more.into_iter().map(|effect| (node, effect)));
            }
        }
    }

    fn at_root(&mut self, message: Up) -> Option<Down> {
        match message {
            Up::Arrived(arrival) => Some(Down::Released(arrival.release())),
            Up::Name(caller, request) => Some(Down::Answer(caller, self.names.answer(request))),
            Up::Spawn(caller, spawn) => {
                self.spawns.push(spawn);
                Some(Down::Answer(caller, Answer::Value("child".into())))
            }
            Up::Failed(failure) => {
                self.failure.get_or_insert(failure);
                None
            }
            Up::Left(_) => None,
        }
    }
}

#[test]
fn ranks_of_both_versions_share_a_node_and_a_fence() {
    let mut step = Step::new(&[2, 1]);
    step.ask(0, INIT_1);
    step.ask(1, INIT_2);
    step.ask(2, INIT_1);

    step.ask_2(1, "cmd=kvs-put;key=two;value=;;a=b;;;;c;;;");
    step.ask(2, "cmd=put kvsname=world key=one value=x=y z\n");
    let early = step.ask(0, "cmd=get kvsname=world key=one\n");
    assert_eq!(early, "cmd=get_result rc=1 msg=key_not_found\n");

    assert_eq!(step.ask(0, "cmd=barrier_in\n"), "");
    assert_eq!(step.ask(2, "cmd=barrier_in\n"), "");
    assert_eq!(
        step.ask_2(1, "cmd=kvs-fence;"),
        "cmd=kvs-fence-response;rc=0;"
    );
    assert_eq!(
        step.ask(2, "cmd=get kvsname=world key=two\n"),
        "cmd=barrier_out rc=0\ncmd=get_result rc=0 value=;a=b;;c;\n"
    );
    assert_eq!(
        step.ask_2(1, "cmd=kvs-get;thrid=9;jobid=;srcid=-1;key=one;"),
        "cmd=kvs-get-response;thrid=9;rc=0;found=TRUE;value=x=y z;"
    );
}

#[test]
fn the_ring_gives_each_rank_its_place_and_neighbours() {
    let mut step = Step::initialized(&[2, 1, 2], INIT_2);

    let mut replies = vec![String::new(); 5];
    for rank in [3, 0, 4, 2, 1] {
        let request = format!("cmd=ring;ring-count=1;ring-left=v{rank};ring-right=v{rank};");
        replies[rank as usize] = step.ask_2(rank, &request);
    }

    for (rank, reply) in (0..).zip(replies) {
        let left = (rank + 4) % 5;
        let right = (rank + 1) % 5;
        assert_eq!(
            reply + &step.ask_2(rank, ""),
            format!(
                "cmd=ring-response;rc=0;ring-count={rank};ring-left=v{left};ring-right=v{right};"
            )
        );
    }
}

#[test]
fn a_rank_that_ends_before_a_fence_fails_the_step_in_either_order() {
    for counts in [&[2][..], &[1, 1]] {
        let mut step = Step::new(counts);
        step.exit(1);
        assert_eq!(step.failure, None);
        step.ask(0, format!("{INIT_1}cmd=barrier_in\n"));
        assert_eq!(step.failure, Some(Failure::MissedFence(1)));

        let mut step = Step::new(counts);
        step.ask(0, format!("{INIT_1}cmd=barrier_in\n"));
        step.exit(1);
        assert_eq!(step.failure, Some(Failure::MissedFence(1)));
    }
}

#[test]
fn only_a_rank_that_finalized_may_end() {
    let mut step = Step::initialized(&[1, 1], INIT_1);

    assert_eq!(step.ask(0, "cmd=finalize\n"), "cmd=finalize_ack rc=0\n");
    step.exit(0);
    assert_eq!(step.failure, None);

    step.exit(1);
    assert_eq!(step.failure, Some(Failure::NotFinalized(1)));
}

#[test]
fn a_wait_for_a_node_attribute_ends_with_its_put_or_fails_once_none_can_come() {
    let mut step = Step::initialized(&[2], INIT_2);

    assert_eq!(step.ask_2(1, "cmd=info-getnodeattr;key=a;wait=TRUE;"), "");
    step.ask_2(0, "cmd=info-putnodeattr;key=a;value=1;");
    assert_eq!(
        step.ask_2(1, ""),
        "cmd=info-getnodeattr-response;rc=0;found=TRUE;value=1;"
    );

    step.ask_2(1, "cmd=info-getnodeattr;key=b;wait=TRUE;");
    step.ask_2(0, "cmd=finalize;");
    step.exit(0);
    assert_eq!(step.failure, Some(Failure::AttributeNeverPut(1)));
}

#[test]
fn every_name_reply_has_a_return_code() {
    let mut step = Step::initialized(&[1, 1], INIT_1);
    let lookup = "cmd=lookup_name service=s\n";

    assert_eq!(
        step.ask(0, "cmd=publish_name service=s port=p#1\n"),
        "cmd=publish_result rc=0\n"
    );
    assert_eq!(step.ask(1, lookup), "cmd=lookup_result rc=0 port=p#1\n");
    assert_eq!(
        step.ask(0, "cmd=unpublish_name service=s\n"),
        "cmd=unpublish_result rc=0\n"
    );
    assert!(
        step.ask(1, lookup)
            .starts_with("cmd=lookup_result rc=1 msg=")
    );
}

#[test]
fn an_abort_keeps_its_code() {
    let mut step = Step::initialized(&[1], INIT_1);

    step.ask(0, "cmd=abort exitcode=7 message=out of \x1bluck\n");

    let failure = step.failure.unwrap();
    assert_eq!(
        failure.to_string(),
        "rank 0 aborted with code 7: out of luck"
    );
}

#[test]
fn both_versions_spell_the_same_spawn() {
    let mut step = Step::new(&[2]);
    step.ask(0, INIT_1);
    step.ask(1, INIT_2);

    let first = "mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=2\nspawnssofar=1\narg1=x y\nargcnt=1\n\
                 preput_num=1\npreput_key_0=k\npreput_val_0=v\ninfo_num=0\nendcmd\n";
    let second = "mcmd=spawn\nnprocs=1\nexecname=b\ntotspawns=2\nspawnssofar=2\nargcnt=0\n\
                  info_num=1\ninfo_key_0=wdir\ninfo_val_0=/\nendcmd\n";
    assert_eq!(step.ask(0, first), "");
    assert_eq!(step.ask(0, second), "cmd=spawn_result rc=0\n");
    let reply = step.ask_2(
        1,
        "cmd=spawn;ncmds=2;preputcount=1;ppkey0=k;ppval0=v;subcmd=a;maxprocs=2;argc=1;argv0=x y;\
         subcmd=b;maxprocs=1;argc=0;infokeycount=1;infokey0=wdir;infoval0=/;",
    );
    assert_eq!(reply, "cmd=spawn-response;rc=0;jobid=child;");

    let spawn = &step.spawns[0];
    assert_eq!(spawn, &step.spawns[1]);
    assert_eq!(spawn.preput, [("k".into(), "v".into())]);
    assert_eq!(spawn.programs[0].command, ["a", "x y"]);
    assert_eq!(spawn.programs[1].directory.as_deref(), Some(&b"/"[..]));
}

#[test]
fn a_bad_request_fails_the_step_and_names_the_cause() {
    let long_value = format!("cmd=put key=k value={}\n", "v".repeat(MAX_VALUE_BYTES + 1));
    let endless_spawn = format!("mcmd=spawn\n{}", "a=b\n".repeat(MAX_REQUEST_BYTES));
    let cases = [
        ("", "cmd=barrier_in\n", "before `init`"),
        (INIT_1, "cmd=dance\n", "\"dance\" is unknown"),
        (INIT_1, "hello\n", "key=value"),
        (INIT_1, "cmd=get\n", "lacks the field `key`"),
        (INIT_1, &long_value, "`value` is over the limit"),
        (INIT_1, &"x".repeat(MAX_REQUEST_BYTES + 1), "over the limit"),
        (INIT_1, &endless_spawn, "over the limit"),
        (
            INIT_1,
            "mcmd=spawn\nexecname=a\nargcnt=4000000000\nendcmd\n",
            "`arg1`",
        ),
        (INIT_2, "999999", "over the limit"),
        (INIT_2, "cmd=kvs-fence;", "length"),
        (
            INIT_2,
            "38    cmd=spawn;ncmds=2;subcmd=a;maxprocs=1;",
            "counts",
        ),
    ];

    for (init, request, cause) in cases {
        let mut step = Step::initialized(&[1], init);
        step.ask(0, request);

        let message = step.failure.expect(cause).to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_store_has_a_limit() {
    let mut step = Step::initialized(&[1], INIT_1);
    let value = "v".repeat(MAX_VALUE_BYTES);

    for key in 0..MAX_STORE_BYTES / MAX_VALUE_BYTES {
        step.ask(0, format!("cmd=put key={key} value={value}\n"));
    }

    assert_eq!(step.failure, Some(Failure::StoreFull));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_value_comes_back_whole_however_its_bytes_arrive(value in "[;= a-c]{0,40}", cut in 1..9usize) {
        let mut step = Step::initialized(&[1], INIT_2);
        let escaped = value.replace(';', ";;");
        let put = format!("cmd=kvs-put;key=k;value={escaped};");

        for piece in format!("{:<6}{put}", put.len()).as_bytes().chunks(cut) {
            step.ask(0, piece);
        }

        let reply = step.ask_2(0, "cmd=kvs-get;key=k;");
        prop_assert_eq!(reply, format!("cmd=kvs-get-response;rc=0;found=TRUE;value={escaped};"));
    }
}
