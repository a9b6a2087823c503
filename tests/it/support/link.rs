//! A network between a gateway and its PostgreSQL that can go silent.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

/// Give this as the reason of the write that the link is to lose.
pub const MARK: &str = "lost on the link";

/// A TCP proxy on loopback. A connection that is silenced stays open and carries nothing more, as
/// when a firewall has forgotten it.
pub struct Link {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    accepted: AtomicUsize,
    /// Connections are numbered as they come, and those below this number are silent.
    silent_below: AtomicUsize,
    /// The next marked commit is lost, and silences the link.
    is_armed: AtomicBool,
    /// Whether that silence extends to later connections.
    cuts_off: AtomicBool,
    is_closed: AtomicBool,
}

/// Which connections go silent.
#[derive(Clone, Copy, PartialEq)]
pub enum Silence {
    OpenConnections,
    AllConnections,
}

impl Link {
    pub fn to(socket: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };

        let state = link.state.clone();
        thread::spawn(move || {
            // Both ends of every connection stay open for as long as the link exists.
            let mut connections = Vec::new();
            for client in listener.incoming().map(Result::unwrap) {
                if state.is_closed.load(SeqCst) {
                    break;
                }
                let server = UnixStream::connect(&socket).unwrap();
                connect(&state, &client, &server);
                connections.push((client, server));
            }
        });
        link
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://wikigate@127.0.0.1:{}/postgres?sslmode=disable",
            self.port
        )
    }

    /// Goes silent when the gateway commits a write that holds [`MARK`], and loses that commit.
    pub fn silence_at_commit(&self, silence: Silence) {
        self.state
            .cuts_off
            .store(silence == Silence::AllConnections, SeqCst);
        self.state.is_armed.store(true, SeqCst);
    }

    pub fn is_silent(&self) -> bool {
        self.state.silent_below.load(SeqCst) > 0
    }

    /// Lets new connections work again.
    pub fn mend(&self) {
        self.state
            .silent_below
            .store(self.state.accepted.load(SeqCst), SeqCst);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);

        // This wakes the thread that accepts, so its outcome does not matter.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn connect(state: &Arc<State>, client: &TcpStream, server: &UnixStream) {
    let number = state.accepted.fetch_add(1, SeqCst);
    client.set_nodelay(true).unwrap();

    // A peer that has gone already makes a shutdown fail, which is just as good.
    let (from, to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    let outward = state.clone();
    thread::spawn(move || {
        outward.forward(number, &from, &to, || drop(to.shutdown(Shutdown::Both)))
    });

    let (from, to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
    let inward = state.clone();
    thread::spawn(move || inward.forward(number, &from, &to, || drop(to.shutdown(Shutdown::Both))));
}

impl State {
    /// Copies bytes until one end closes, and then calls `close`, unless the link is silent.
    fn forward(&self, number: usize, mut from: impl Read, mut to: impl Write, close: impl Fn()) {
        let mut buffer = vec![0; 64 << 10];
        let mut is_marked = false;

        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let text = String::from_utf8_lossy(&buffer[..length]);

            is_marked |= self.is_armed.load(SeqCst) && text.contains(MARK);
            if is_marked && text.contains("COMMIT\0") && text.starts_with('Q') {
                self.go_silent();
            }

            if number < self.silent_below.load(SeqCst) {
                return;
            }
            let forwarded = to.write_all(&buffer[..length]);
            if length == 0 || forwarded.is_err() {
                return close();
            }
        }
    }

    fn go_silent(&self) {
        let limit = if self.cuts_off.load(SeqCst) {
            usize::MAX
        } else {
            self.accepted.load(SeqCst)
        };
        self.is_armed.store(false, SeqCst);
        self.silent_below.store(limit, SeqCst);
    }
}
