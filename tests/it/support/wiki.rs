//! A scheduler's side of the Wiki socket.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
};

use wikigate_core::wiki::checksum::{Crc, Key};
use wikigate_host::now;

pub const KEY: Key = Key(987_654_321);

/// `time` is in seconds since 1970.
pub fn frame(key: Key, time: i64, auth: &str, data: &str) -> String {
    let body = format!("TS={time} AUTH={auth} DT={data}");
    let payload = format!("CK={} {body}", key.sign(Crc::of(body.as_bytes())));
    format!("{:08}\n{payload}", payload.len())
}

pub fn exchange(address: &str, bytes: impl AsRef<[u8]>) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(super::TIMEOUT))?;
    stream.write_all(bytes.as_ref())?;
    stream.shutdown(Shutdown::Write)?;

    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}

/// The data of the reply, once its length and any checksum have been checked.
pub fn ask(address: &str, auth: &str, data: &str) -> io::Result<String> {
    let reply = exchange(address, frame(KEY, now().0, auth, data))?;
    let (length, payload) = reply.split_once('\n').ok_or(io::ErrorKind::UnexpectedEof)?;
    assert_eq!(length, format!("{:08}", payload.len()));

    let payload = payload.strip_suffix('\0').unwrap();
    if let Some((checksum, body)) = payload
        .strip_prefix("CK=")
        .and_then(|rest| rest.split_once(' '))
    {
        assert_eq!(checksum, KEY.sign(Crc::of(body.as_bytes())));
    }
    Ok(payload.split_once(" DT=").unwrap().1.to_owned())
}

/// The first value of a key in a reply whose values hold no semicolon.
pub fn field<'a>(reply: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = reply
        .split_once(&format!(";{key}="))
        .or(reply.split_once(&format!(":{key}=")))?;
    rest.split(';').next()
}
