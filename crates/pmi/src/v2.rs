//! PMI-2.0: a length, and then `key=value;` fields in which a `;` is doubled.

use bytes::Bytes;

use crate::{
    MAX_REQUEST_BYTES, NameRequest, Pair, Ring, Spawn,
    request::{
        Fields, ProtocolError, Reply, Request, Result, program, split_field, unknown_command,
    },
};

pub(crate) const LENGTH_BYTES: usize = 6;

/// What a reply repeats from its request.
#[derive(Debug, Clone)]
pub(crate) struct ReplyForm {
    command: Bytes,
    pub thread: Option<Bytes>,
}

/// The length of the message that follows this header.
pub(crate) fn length(header: &[u8]) -> Result<usize> {
    let digits = str::from_utf8(header.trim_ascii()).map_err(|_| ProtocolError::BadLength)?;
    let length = digits.parse().map_err(|_| ProtocolError::BadLength)?;
    if length > MAX_REQUEST_BYTES {
        return Err(ProtocolError::TooLong);
    }
    Ok(length)
}

pub(crate) fn decode(message: &[u8]) -> Result<(Request, ReplyForm)> {
    let fields = fields(message)?;
    let fields = Fields(&fields);
    let form = ReplyForm {
        command: fields.required("cmd")?,
        thread: fields
            .optional("thrid")
            .map(|_| fields.value("thrid"))
            .transpose()?,
    };
    Ok((request(&form.command, fields)?, form))
}

fn fields(message: &[u8]) -> Result<Vec<Pair>> {
    let mut fields = Vec::new();
    let mut field = Vec::new();
    let mut bytes = message.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte != b';' {
            field.push(byte);
        } else if bytes.peek() == Some(&b';') {
            field.extend(bytes.next());
        } else {
            fields.push(split_field(&field)?);
            field.clear();
        }
    }

    if !field.is_empty() {
        return Err(ProtocolError::NotFields);
    }
    Ok(fields)
}

fn request(command: &[u8], fields: Fields) -> Result<Request> {
    let name = || fields.value("name");
    Ok(match command {
        b"fullinit" => Request::FullInit,
        b"job-getid" => Request::StoreName,
        b"kvs-put" => Request::Put(fields.pair()?),
        b"kvs-fence" => Request::Fence,
        b"kvs-get" => Request::Get {
            store: fields.optional("jobid").filter(|store| !store.is_empty()),
            key: fields.key()?,
        },
        b"info-getjobattr" => Request::JobAttribute(fields.key()?),
        b"info-putnodeattr" => Request::PutNodeAttribute(fields.pair()?),
        b"info-getnodeattr" => Request::NodeAttribute {
            key: fields.key()?,
            wait: fields
                .optional("wait")
                .is_some_and(|wait| wait.eq_ignore_ascii_case(b"TRUE")),
        },
        b"ring" => Request::Ring(Ring {
            count: 1,
            left: fields.value("ring-left")?,
            right: fields.value("ring-right")?,
        }),
        b"name-publish" => Request::Name(NameRequest::Publish {
            name: name()?,
            port: fields.value("port")?,
        }),
        b"name-lookup" => Request::Name(NameRequest::Lookup { name: name()? }),
        b"name-unpublish" => Request::Name(NameRequest::Unpublish { name: name()? }),
        b"spawn" => Request::Spawn(spawn(fields)?),
        b"finalize" => Request::Finalize,
        // This version's abort has no code.
        b"abort" => Request::Abort {
            code: 1,
            message: fields.message("msg"),
        },
        other => return Err(unknown_command(other)),
    })
}

fn spawn(fields: Fields) -> Result<Spawn> {
    let mut programs = Vec::new();
    // Each `subcmd` starts the fields of one program. The spawn's own come before the first.
    for part in fields.0.chunk_by(|_, (key, _)| key != "subcmd").skip(1) {
        let part = Fields(part);
        let mut command = vec![part.required("subcmd")?];
        for index in 0..part.count("argc")? {
            command.push(part.required(&format!("argv{index}"))?);
        }
        let hints = part.numbered_pairs("infokeycount", "infokey", "infoval")?;
        programs.push(program(command, part.number("maxprocs")?, &hints)?);
    }

    if programs.is_empty() || programs.len() != fields.count("ncmds")? {
        return Err(ProtocolError::SpawnCounts);
    }
    Ok(Spawn {
        programs,
        preput: fields.numbered_pairs("preputcount", "ppkey", "ppval")?,
    })
}

pub(crate) fn encode(form: &ReplyForm, reply: Reply) -> Bytes {
    let mut message = Message::default();
    message.field("cmd", [&form.command[..], b"-response"].concat());
    if let Some(thread) = &form.thread {
        message.field("thrid", thread);
    }
    message.field(
        "rc",
        if matches!(reply, Reply::Refused(_)) {
            "1"
        } else {
            "0"
        },
    );

    match reply {
        Reply::Done | Reply::Maxes => {}
        Reply::Refused(why) => message.field("errmsg", why),
        Reply::NotFound => message.field("found", "FALSE"),
        Reply::Value(store) if matches!(&form.command[..], b"job-getid" | b"spawn") => {
            message.field("jobid", store);
        }
        Reply::Value(value) => {
            message.field("found", "TRUE");
            message.field("value", value);
        }
        Reply::Ring(ring) => {
            message.field("ring-count", ring.count.to_string());
            message.field("ring-left", ring.left);
            message.field("ring-right", ring.right);
        }
        Reply::Identity {
            rank,
            size,
            app_number,
            spawner,
        } => {
            message.field("pmi-version", "2");
            message.field("pmi-subversion", "0");
            message.field("rank", rank.to_string());
            message.field("size", size.to_string());
            message.field("appnum", app_number.to_string());
            if let Some(spawner) = spawner {
                message.field("spawner-jobid", spawner);
            }
        }
    }

    let header = format!("{:<LENGTH_BYTES$}", message.0.len());
    [header.as_bytes(), &message.0].concat().into()
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn field(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.0.extend(key.as_bytes());
        self.0.push(b'=');
        for &byte in value.as_ref() {
            if byte == b';' {
                self.0.push(b';');
            }
            self.0.push(byte);
        }
        self.0.push(b';');
    }
}
