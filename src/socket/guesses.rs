//! Slowing down guesses at the key, which has only 32 bits.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use foldhash::HashMap;

/// A scheduler that was given the wrong key is told so this many times in a row.
const FREE_GUESSES: u32 = 10;
const LONGEST_BLOCK: Duration = Duration::from_secs(60);
const FORGET_AFTER: Duration = Duration::from_secs(600);
const MAX_GUESSERS: usize = 10_000;

/// On loopback, peers are told apart by user, so that one user's guesses do not lock the scheduler out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Guesser {
    Remote(IpAddr),
    /// `None` if the system no longer says whose socket it is.
    Local(Option<u32>),
}

impl Guesser {
    /// `port` is the one that the peer connected to.
    pub fn of(peer: SocketAddr, port: u16) -> Self {
        if !peer.ip().is_loopback() {
            return Self::Remote(peer.ip());
        }

        // A table that cannot be read names nobody.
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
        Self::Local(
            tables
                .filter_map(|path| fs::read_to_string(path).ok())
                .find_map(|table| owner(&table, peer, port)),
        )
    }
}

/// The user whose socket is at `peer` and is connected to `port`, by the kernel's table.
fn owner(table: &str, peer: SocketAddr, port: u16) -> Option<u32> {
    let octets = match peer.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let words = octets
        .as_chunks()
        .0
        .iter()
        .map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    let own_end = format!("{}:{:04X}", words.collect::<String>(), peer.port());
    let far_end = format!(":{port:04X}");

    table.lines().find_map(|line| {
        let cells: Vec<&str> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = cells[..] else {
            return None;
        };

        // A socket that its process has closed has no inode, and is listed as root's.
        let is_peers = local.ends_with(&own_end) && remote.ends_with(&far_end) && inode != "0";
        user.parse().ok().filter(|_| is_peers)
    })
}

#[derive(Default)]
pub(super) struct Guesses {
    by_guesser: HashMap<Guesser, Count>,
    last_block_ends: Option<Instant>,
}

struct Count {
    wrong: u32,
    last: Instant,
}

impl Guesses {
    /// While this is false, there is no need to find out who a peer is.
    pub fn is_anyone_blocked(&self, now: Instant) -> bool {
        self.last_block_ends > Some(now)
    }

    pub fn is_blocked(&self, guesser: Guesser, now: Instant) -> bool {
        self.by_guesser
            .get(&guesser)
            .is_some_and(|count| count.block_ends() > now)
    }

    pub fn note_wrong(&mut self, guesser: Guesser, now: Instant) {
        if self.by_guesser.len() >= MAX_GUESSERS {
            self.by_guesser.retain(|_, count| count.block_ends() > now);
        }

        let count = self.by_guesser.entry(guesser).or_insert(Count {
            wrong: 0,
            last: now,
        });
        let earlier = if now - count.last > FORGET_AFTER {
            0
        } else {
            count.wrong
        };
        *count = Count {
            wrong: earlier.saturating_add(1),
            last: now,
        };
        self.last_block_ends = self.last_block_ends.max(Some(count.block_ends()));
    }
}

impl Count {
    /// Each wrong guess after the free ones doubles the block.
    fn block_ends(&self) -> Instant {
        match self.wrong.checked_sub(FREE_GUESSES) {
            Some(more) => self.last + Duration::from_secs(1 << more.min(16)).min(LONGEST_BLOCK),
            None => self.last,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_guesser_gets_about_one_guess_a_minute_and_blocks_nobody_else() {
        let guesser = Guesser::Local(Some(1000));
        let began = Instant::now();
        let mut guesses = Guesses::default();

        let mut checked = 0;
        for now in (0..36_000).map(|tenths| began + Duration::from_millis(100 * tenths)) {
            if !guesses.is_blocked(guesser, now) {
                guesses.note_wrong(guesser, now);
                checked += 1;
            }
            assert!(!guesses.is_blocked(Guesser::Local(Some(0)), now));
        }
        assert!((60..80).contains(&checked), "{checked} guesses in an hour");
    }

    #[test]
    fn a_peer_on_loopback_is_known_by_its_user_until_it_closes_its_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let (_connection, peer) = listener.accept().unwrap();

        let user = rustix::process::geteuid().as_raw();
        assert_eq!(
            Guesser::of(peer, address.port()),
            Guesser::Local(Some(user))
        );
        drop(client);
        assert_eq!(Guesser::of(peer, address.port()), Guesser::Local(None));
    }
}
