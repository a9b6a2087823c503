//! PMI-1.1: lines of `key=value` fields with spaces between them.

use bytes::Bytes;

use crate::{
    MAX_KEY_BYTES, MAX_VALUE_BYTES, NameRequest, Pair, Spawn,
    request::{
        Fields, ProtocolError, Reply, Request, Result, program, split_field, unknown_command,
    },
};

/// These come last on their lines, and may hold spaces.
const FIELDS_TO_END_OF_LINE: [&[u8]; 4] = [b"value=", b"port=", b"message=", b"error_msg="];

/// How the reply to a request is spelt: its command, and the field that holds its value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReplyForm(&'static str, &'static str);

/// Reads requests a line at a time. Only a spawn takes several lines.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    /// The lines of the spawn block that is being read.
    block: Option<Vec<Pair>>,
    spawn: Spawn,
}

impl Reader {
    pub fn line(&mut self, line: &[u8]) -> Result<Option<(Request, ReplyForm)>> {
        let Some(mut block) = self.block.take() else {
            if line.trim_ascii() == b"mcmd=spawn" {
                self.block = Some(Vec::new());
                return Ok(None);
            }
            return request(Fields(&fields(line)?)).map(Some);
        };

        if line.trim_ascii() == b"endcmd" {
            return self.end_block(Fields(&block));
        }
        block.push(split_field(line)?);
        self.block = Some(block);
        Ok(None)
    }

    fn end_block(&mut self, block: Fields) -> Result<Option<(Request, ReplyForm)>> {
        let mut command = vec![block.required("execname")?];
        for index in 1..=block.count("argcnt")? {
            command.push(block.required(&format!("arg{index}"))?);
        }
        let hints = block.numbered_pairs("info_num", "info_key_", "info_val_")?;
        let programs = &mut self.spawn.programs;
        programs.push(program(command, block.number("nprocs")?, &hints)?);

        // Some clients repeat the pairs in every block, and some send them only in the first.
        if self.spawn.preput.is_empty() {
            self.spawn.preput = block.numbered_pairs("preput_num", "preput_key_", "preput_val_")?;
        }

        let so_far: usize = block.number("spawnssofar")?;
        let total: usize = block.number("totspawns")?;
        if so_far != programs.len() || so_far > total {
            return Err(ProtocolError::SpawnCounts);
        }
        if so_far < total {
            return Ok(None);
        }
        let request = Request::Spawn(std::mem::take(&mut self.spawn));
        Ok(Some((request, ReplyForm("spawn_result", ""))))
    }
}

pub(crate) fn fields(line: &[u8]) -> Result<Vec<Pair>> {
    let mut fields = Vec::new();
    let mut rest = line.trim_ascii();
    while !rest.is_empty() {
        let is_last = FIELDS_TO_END_OF_LINE
            .iter()
            .any(|name| rest.starts_with(name));
        let space = rest.iter().position(|&byte| byte == b' ' && !is_last);
        let (field, after) = rest.split_at(space.unwrap_or(rest.len()));
        fields.push(split_field(field)?);
        rest = after.trim_ascii_start();
    }
    Ok(fields)
}

fn request(fields: Fields) -> Result<(Request, ReplyForm)> {
    let name = || fields.value("service");
    Ok(match &fields.required("cmd")?[..] {
        b"get_maxes" => (Request::Maxes, ReplyForm("maxes", "")),
        b"get_appnum" => (Request::AppNumber, ReplyForm("appnum", "appnum")),
        b"get_my_kvsname" => (Request::StoreName, ReplyForm("my_kvsname", "kvsname")),
        b"get_universe_size" => (Request::UniverseSize, ReplyForm("universe_size", "size")),
        b"put" => (Request::Put(fields.pair()?), ReplyForm("put_result", "")),
        b"barrier_in" => (Request::Fence, ReplyForm("barrier_out", "")),
        b"get" => {
            let store = fields.optional("kvsname");
            let key = fields.key()?;
            (
                Request::Get { store, key },
                ReplyForm("get_result", "value"),
            )
        }
        b"publish_name" => {
            let port = fields.value("port")?;
            let request = NameRequest::Publish {
                name: name()?,
                port,
            };
            (Request::Name(request), ReplyForm("publish_result", ""))
        }
        b"lookup_name" => {
            let request = NameRequest::Lookup { name: name()? };
            (Request::Name(request), ReplyForm("lookup_result", "port"))
        }
        b"unpublish_name" => {
            let request = NameRequest::Unpublish { name: name()? };
            (Request::Name(request), ReplyForm("unpublish_result", ""))
        }
        b"finalize" => (Request::Finalize, ReplyForm("finalize_ack", "")),
        b"abort" => {
            let code = fields.number("exitcode")?;
            let message = fields.message("message") + &fields.message("error_msg");
            (Request::Abort { code, message }, ReplyForm("", ""))
        }
        other => return Err(unknown_command(other)),
    })
}

pub(crate) fn encode(form: ReplyForm, reply: Reply) -> Bytes {
    let ReplyForm(command, value_field) = form;
    let refusal = |why: &str| {
        format!(
            "rc=1 msg={}",
            why.replace(|c: char| !c.is_alphanumeric(), "_")
        )
    };

    let rest = match reply {
        Reply::Refused(why) => refusal(&why).into_bytes(),
        Reply::NotFound => refusal("key not found").into_bytes(),
        // A rank that speaks PMI-2 can put a line break, which would pass for a second reply.
        Reply::Value(value) if value.contains(&b'\n') => {
            refusal("the value has a line break").into_bytes()
        }
        Reply::Value(value) if !value_field.is_empty() => {
            [b"rc=0 ", value_field.as_bytes(), b"=", &value].concat()
        }
        Reply::Maxes => {
            format!("rc=0 kvsname_max=256 keylen_max={MAX_KEY_BYTES} vallen_max={MAX_VALUE_BYTES}")
                .into_bytes()
        }
        Reply::Done | Reply::Value(_) | Reply::Ring(_) | Reply::Identity { .. } => b"rc=0".to_vec(),
    };
    [b"cmd=", command.as_bytes(), b" ", &rest, b"\n"]
        .concat()
        .into()
}
