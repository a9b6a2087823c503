//! Slurm's patterns in the names of a job's files.

use wikigate_core::byte_string::ByteString;

use crate::{Error, Record, Result};

/// Fills in a pattern such as `out-%j`.
pub(crate) fn expand(pattern: &[u8], record: &Record, first_node: &str) -> Result<ByteString> {
    let mut name = Vec::new();
    let mut bytes = pattern.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            name.push(byte);
            continue;
        }

        match bytes.next() {
            Some(b'%') => name.push(b'%'),
            Some(b'j') => name.extend(record.id().to_string().bytes()),
            Some(b'x') => name.extend(record.name.bytes()),
            Some(b'u') => name.extend(record.user.bytes()),
            Some(b'N') => name.extend(first_node.bytes()),
            other => {
                let code = String::from_iter(other.map(char::from));
                return Err(Error::Invalid(format!(
                    "a file's name may hold %j, %x, %u, %N and %%, not %{code}"
                )));
            }
        }
    }
    Ok(ByteString(name))
}
