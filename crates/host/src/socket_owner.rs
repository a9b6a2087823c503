//! Which user of this machine has the other end of a TCP connection.
//!
//! The kernel is asked about one socket, as in `sock_diag(7)`. That takes microseconds, where
//! `/proc/net/tcp` takes milliseconds and can skip a line while connections come and go. So
//! that table is only the last resort.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use procfs::net::{TcpNetEntry, TcpState};
use rustix::{
    io::Errno,
    net::{
        AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send,
        socket_with,
    },
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
const REQUEST_BYTES: u32 = 72;

/// Offsets in the reply, which is an `nlmsghdr` and then an `inet_diag_msg` or an error's number.
const TYPE_AT: usize = 4;
const ERROR_AT: usize = 16;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;
const INODE_AT: usize = 84;

struct Socket {
    is_listening: bool,
    /// `None` while no process holds the socket: before it is accepted, and after it is closed.
    owner: Option<u32>,
}

/// The user who has connected from `client` to `server`, while that user holds the socket.
pub fn of_client(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    Ok(find_connected(client, server)?.and_then(|socket| socket.owner))
}

/// The users who may read what `client` sends to `server`: the one who listens, and the one who has
/// accepted the connection. There is none if it does not end on this machine.
pub fn of_server(client: SocketAddr, server: SocketAddr) -> io::Result<Vec<u32>> {
    match ask_about_server(client, server) {
        Ok(owners) if !owners.is_empty() => Ok(owners),
        // A kernel without its module tcp_diag finds no socket at all.
        _ => look_up_server(client, server).map_err(io::Error::other),
    }
}

fn ask_about_server(client: SocketAddr, server: SocketAddr) -> io::Result<Vec<u32>> {
    let nobody: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };

    // A connection that is not accepted yet dies with its listener. So if it is still there
    // afterwards, the listener that was found first is its own.
    let listener = find(server, SocketAddr::new(nobody, 0))?;
    let Some(connection) = find_connected(server, client)? else {
        return Ok(Vec::new());
    };

    let sockets = listener.into_iter().chain([connection]);
    Ok(sockets.filter_map(|socket| socket.owner).collect())
}

/// Each table has its listeners first, which is the order that they must be read in.
fn look_up_server(client: SocketAddr, server: SocketAddr) -> procfs::ProcResult<Vec<u32>> {
    let mut table = procfs::net::tcp()?;
    // A kernel without IPv6 has no table for it.
    table.extend(procfs::net::tcp6().unwrap_or_default());

    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let is_connection = |socket: &TcpNetEntry| {
        plain(socket.local_address) == plain(server)
            && plain(socket.remote_address) == plain(client)
    };
    let is_listener = |socket: &TcpNetEntry| {
        let own = socket.local_address;
        let is_on_all = own.ip().is_unspecified() && own.port() == server.port();
        socket.state == TcpState::Listen && (is_on_all || plain(own) == plain(server))
    };

    if !table.iter().any(is_connection) {
        return Ok(Vec::new());
    }
    table.retain(|socket| socket.inode != 0 && (is_connection(socket) || is_listener(socket)));
    Ok(table.iter().map(|socket| socket.uid).collect())
}

fn find_connected(own: SocketAddr, far: SocketAddr) -> io::Result<Option<Socket>> {
    // For a connection that does not exist, the kernel names the listener at that address.
    Ok(find(own, far)?.filter(|socket| !socket.is_listening))
}

fn find(own: SocketAddr, far: SocketAddr) -> io::Result<Option<Socket>> {
    let kernel = socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    send(&kernel, &request(own, far), SendFlags::empty())?;

    let mut reply = [0; 512];
    recv(&kernel, &mut reply[..], RecvFlags::DONTWAIT)?;
    let word_at = |at: usize| [reply[at], reply[at + 1], reply[at + 2], reply[at + 3]];

    if u16::from_ne_bytes([reply[TYPE_AT], reply[TYPE_AT + 1]]) != SOCK_DIAG_BY_FAMILY {
        let number = i32::from_ne_bytes(word_at(ERROR_AT)).wrapping_neg();
        return match number == Errno::NOENT.raw_os_error() {
            true => Ok(None),
            false => Err(io::Error::from_raw_os_error(number)),
        };
    }

    let is_held = u32::from_ne_bytes(word_at(INODE_AT)) != 0;
    Ok(Some(Socket {
        is_listening: reply[STATE_AT] == TCP_LISTEN,
        owner: is_held.then(|| u32::from_ne_bytes(word_at(UID_AT))),
    }))
}

/// An `nlmsghdr` and an `inet_diag_req_v2`.
fn request(own: SocketAddr, far: SocketAddr) -> Vec<u8> {
    let family = match own.ip().to_canonical() {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    };
    let sequence_and_sender = [0; 8];
    let any_state = [0xff; 4];
    let any_interface = [0; 4];
    let no_cookie = [0xff; 8];

    let fields: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &any_state,
        &own.port().to_be_bytes(),
        &far.port().to_be_bytes(),
        &padded(own.ip()),
        &padded(far.ip()),
        &any_interface,
        &no_cookie,
    ];
    fields.concat()
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address.to_canonical() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn each_end_is_known_by_its_user_for_as_long_as_it_is_held() {
        let user = rustix::process::geteuid().as_raw();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        assert_eq!(of_server(client, server).unwrap(), [user]);
        assert_eq!(look_up_server(client, server).unwrap(), [user]);

        let absent = SocketAddr::new(client.ip(), 1);
        assert_eq!(of_server(absent, server).unwrap(), [0; 0]);

        let _accepted = listener.accept().unwrap();
        drop(listener);
        assert_eq!(of_server(client, server).unwrap(), [user]);
        assert_eq!(of_client(client, server).unwrap(), Some(user));

        drop(stream);
        assert_eq!(of_client(client, server).unwrap(), None);
    }
}
