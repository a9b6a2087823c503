//! The rank channel and checkpoints, each beside its floor. The ranks are this same program.

use std::{
    env,
    fs::{self, File},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread::sleep,
    time::{Duration, Instant},
};

use wikigate_rank::Channel;

use crate::{
    medians, milliseconds, percentile,
    support::{Setup, agents::noise, queue::Site, wait_until},
};

/// The first argument of a rank.
pub const AS_RANK: &str = "--as-rank";

const STEP: Duration = Duration::from_millis(1);
const STATE_BYTES: usize = 256 << 20;
const SAVES: usize = 9;

pub fn channel() {
    let site = Site::start(Setup::new(), 2);
    let program = env::current_exe().unwrap();
    let start = |layout, work| {
        site.submit(
            &[layout],
            &format!("$W run '{}' {AS_RANK} {work}", program.display()),
        )
    };
    let finish = |id: &str| {
        let job = site.await_state(id, "completed");
        assert_eq!(job["exit_code"], 0, "{}", site.output_of(id));
        print!("{}", site.output_of(id));
    };

    finish(&start("-N2", "round-trips"));
    finish(&start("-N1", "due"));

    let id = start("-N1", "saves");
    for _ in 0..SAVES {
        wait_until("the plain write", || {
            fs::remove_file(site.path("ready")).is_ok()
        });
        site.cli(&["checkpoint", &id]);
        site.touch("whole");
    }
    finish(&id);
}

pub fn play_rank(work: &str) {
    let mut channel = Channel::init().unwrap();
    match work {
        "round-trips" => round_trips(&mut channel),
        "due" => due(&mut channel),
        _ => saves(&mut channel),
    }
    channel.finalize().unwrap();
}

/// The same two processes take turns on the channel, and on a TCP connection of their own.
fn round_trips(channel: &mut Channel) {
    const TRIPS: usize = 2000;
    let is_first = channel.rank() == 0;
    let other = 1 - channel.rank();
    let mut stream = connect_directly(channel);
    let mut message = [0; 8];

    let microseconds_each = |trip: &mut dyn FnMut()| {
        milliseconds(|| (0..TRIPS).for_each(|_| trip())) * 1e3 / TRIPS as f64
    };
    let [ours, bare] = medians(21, |_| {
        let ours = microseconds_each(&mut || {
            for sends in [is_first, !is_first] {
                match sends {
                    true => channel.send(other, 0, &[0; 8]).unwrap(),
                    false => drop(channel.receive(Some(other), 0).unwrap()),
                }
            }
        });
        let bare = microseconds_each(&mut || {
            for sends in [is_first, !is_first] {
                match sends {
                    true => stream.write_all(&message).unwrap(),
                    false => stream.read_exact(&mut message).unwrap(),
                }
            }
        });
        [ours, bare]
    });

    if is_first {
        println!(
            "a round trip between two nodes: {ours:.1} µs; bare TCP {bare:.1} µs ({:.2}x)",
            ours / bare
        );
    }
}

fn connect_directly(channel: &mut Channel) -> TcpStream {
    let stream = if channel.rank() == 0 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        channel.send(1, 1, address.as_bytes()).unwrap();
        listener.accept().unwrap().0
    } else {
        let address = channel.receive(Some(0), 1).unwrap().data;
        TcpStream::connect(String::from_utf8(address).unwrap()).unwrap()
    };

    stream.set_nodelay(true).unwrap();
    stream
}

fn due(channel: &mut Channel) {
    const STEPS: u32 = 3000;
    let mut total = 0.0;

    for _ in 0..STEPS {
        let began = Instant::now();
        while began.elapsed() < STEP {}
        total += milliseconds(|| assert!(!channel.due().unwrap()));
    }

    let mean = total / f64::from(STEPS);
    println!(
        "due with no order: {:.2} µs, or {:.3}% of a 1 ms step",
        mean * 1e3,
        mean * 100.0
    );
}

/// All the time in `due` and `save` counts as the stop. The plain write is to the same disk, is not
/// synced, and comes when no copy is being made.
fn saves(channel: &mut Channel) {
    let state = noise(STATE_BYTES);
    let mut stops = Vec::new();
    let mut writes = Vec::new();

    for _ in 0..SAVES {
        writes.push(milliseconds(|| {
            File::create("plain").unwrap().write_all(&state).unwrap()
        }));
        fs::remove_file("plain").unwrap();
        File::create("ready").unwrap();

        let mut stop = 0.0;
        while fs::remove_file("whole").is_err() {
            sleep(STEP);
            stop += milliseconds(|| {
                if channel.due().unwrap() {
                    channel.save(&state).unwrap();
                }
            });
        }
        stops.push(stop);

        // The agents are still removing the checkpoint before.
        sleep(Duration::from_millis(500));
    }

    let stop = percentile(stops, 50);
    let write = percentile(writes, 50);
    println!(
        "a save of 256 MiB stops the program for {stop:.0} ms; a plain write takes {write:.0} ms ({:.2}x)",
        stop / write
    );
}
