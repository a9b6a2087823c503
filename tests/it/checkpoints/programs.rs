//! The programs that the other tests run as ranks. Each is a test too, as a single rank outside a job.

use std::{env, fs, path::Path, thread::sleep, time::Duration};

use wikigate_rank::{Channel, Error};

use super::STEPS;

const RING_PACE: Duration = Duration::from_millis(20);

/// Each rank mixes its left neighbour's last value into its own. A value is sent in one step and
/// received in the next, so every checkpoint has messages in flight.
///
/// In a job it runs slowly until the file `hurry` exists, and calls no `due` while `deaf` exists.
/// `RING_STEPS` sets its length, and `RING_BYTES` the size of its state.
#[test]
fn ring() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let steps = number("RING_STEPS", STEPS);
    let ballast = vec![7; number("RING_BYTES", 1000) as usize];
    let is_in_job = env::var_os("WIKIGATE_JOB_ID").is_some();

    let mut channel = Channel::init().unwrap();
    let rank = channel.rank();
    let size = channel.size();
    let mut step = 0;
    let mut value = u64::from(rank);
    if let Some(state) = channel.restore().unwrap() {
        step = u64::from_le_bytes(state[..8].try_into().unwrap());
        value = u64::from_le_bytes(state[8..16].try_into().unwrap());
        assert!(state[16..] == ballast);
    } else {
        channel
            .send((rank + 1) % size, 0, &value.to_le_bytes())
            .unwrap();
    }

    // Rank 0 speaks for all, once all have joined.
    channel.send(0, 1, &step.to_le_bytes()).unwrap();
    if rank == 0 {
        for source in 0..size {
            assert_eq!(
                channel.receive(Some(source), 1).unwrap().data,
                step.to_le_bytes()
            );
        }
        println!("starting at step {step}");
    }

    while step < steps {
        while Path::new("deaf").exists() {
            sleep(RING_PACE);
        }
        if channel.due().unwrap() {
            let state = [&step.to_le_bytes()[..], &value.to_le_bytes(), &ballast].concat();
            channel.save(&state).unwrap();
        }

        let received = channel.receive(None, 0).unwrap();
        value = mix(value, u64::from_le_bytes(received.data.try_into().unwrap()));
        channel
            .send((rank + 1) % size, 0, &value.to_le_bytes())
            .unwrap();
        step += 1;

        if is_in_job && !Path::new("hurry").exists() {
            fs::write("under-way", "").unwrap();
            sleep(RING_PACE);
        }
    }

    if rank == 0 {
        let result = format!("result {value:016x}");
        assert_eq!(result, ring_result(size, steps));
        println!("{result}");
    }
    channel.finalize().unwrap();
}

/// What the ring must print, worked out without any channel.
pub fn ring_result(size: u32, steps: u64) -> String {
    let mut values: Vec<_> = (0..u64::from(size)).collect();
    for _ in 0..steps {
        let mut from_left = values.clone();
        from_left.rotate_right(1);
        values = values
            .into_iter()
            .zip(from_left)
            .map(|(own, left)| mix(own, left))
            .collect();
    }
    format!("result {:016x}", values[0])
}

fn mix(own: u64, left: u64) -> u64 {
    (own.rotate_left(17) ^ left)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(1)
}

/// Every rank sends every rank messages of many sizes, and checks all that it gets.
#[test]
fn all_to_all() {
    const SIZES: [usize; 6] = [0, 1, 24, 70_000, 5, 1 << 20];
    let content = |from: u32, size: usize| vec![from as u8 + 1; size];
    let mut channel = Channel::init().unwrap();

    for _ in 0..5 {
        for to in 0..channel.size() {
            for size in SIZES {
                channel.send(to, 3, &content(channel.rank(), size)).unwrap();
            }
            channel.send(to, -9, b"last").unwrap();
        }

        for from in 0..channel.size() {
            while channel.probe(Some(from), -9).unwrap().is_none() {
                sleep(Duration::from_millis(1));
            }
            let refused = channel.receive_at_most(Some(from), -9, 3);
            assert!(matches!(refused, Err(Error::TooSmall { needed: 4 })));
            assert_eq!(channel.receive(Some(from), -9).unwrap().data, b"last");

            for size in SIZES {
                assert!(channel.receive(Some(from), 3).unwrap().data == content(from, size));
            }
        }
    }

    println!("result {} of {}", channel.rank(), channel.size());
    channel.finalize().unwrap();
}

/// Rank 1 sends 200 MiB, and counts them in the file `sent`. Rank 0 receives once `hurry` exists.
#[test]
fn flood() {
    const MESSAGES: u8 = 200;
    let mut channel = Channel::init().unwrap();

    match (channel.rank(), channel.size()) {
        (0, 1) => assert!(matches!(
            channel.send(1, 0, b""),
            Err(Error::NoSuchRank { .. })
        )),
        (0, _) => {
            while !Path::new("hurry").exists() {
                sleep(RING_PACE);
            }
            for number in 1..=MESSAGES {
                assert!(channel.receive(Some(1), 0).unwrap().data == vec![number; 1 << 20]);
            }
            println!("result whole");
        }
        _ => {
            for number in 1..=MESSAGES {
                channel.send(0, 0, &vec![number; 1 << 20]).unwrap();
                fs::write("sent", number.to_string()).unwrap();
            }
        }
    }
    channel.finalize().unwrap();
}

/// Each rank sends 16 MiB to every other, and receives nothing.
#[test]
fn hoard() {
    let mut channel = Channel::init().unwrap();
    let own = channel.rank();
    for other in (0..channel.size()).filter(|&other| other != own) {
        channel.send(other, 0, &vec![7; 16 << 20]).unwrap();
    }

    match channel.size() {
        1 => assert_eq!(own, 0),
        _ => sleep(Duration::from_secs(600)),
    }
}
