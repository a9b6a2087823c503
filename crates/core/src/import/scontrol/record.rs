//! Finding the values in one node's record.

use crate::import::text::{LowerKey, numbered_lines};

/// The values as they are printed. Of a key that is printed twice, the first is kept.
#[derive(Debug, Default)]
pub(super) struct NodeRecord<'a> {
    pub name: Option<&'a str>,
    pub state: Option<&'a str>,
    pub arch: Option<&'a str>,
    pub os: Option<&'a str>,
    pub cpus: Option<&'a str>,
    pub effective_cpus: Option<&'a str>,
    pub system_cores: Option<&'a str>,
    pub cpus_allocated: Option<&'a str>,
    pub sockets: Option<&'a str>,
    pub threads_per_core: Option<&'a str>,
    pub load: Option<&'a str>,
    pub memory: Option<&'a str>,
    pub system_memory: Option<&'a str>,
    pub memory_allocated: Option<&'a str>,
    pub free_memory: Option<&'a str>,
    pub disk: Option<&'a str>,
    pub features: Option<&'a str>,
    pub partitions: Option<&'a str>,
    pub gres: Option<&'a str>,
    pub gres_used: Option<&'a str>,
    pub configured_tres: Option<&'a str>,
    pub allocated_tres: Option<&'a str>,
    /// The rest of the record, from the first value that an administrator can type anything into.
    pub free_text: &'a str,
}

impl<'a> NodeRecord<'a> {
    /// This is the inner loop of following a Slurm, so it jumps from one `=` to the next.
    pub fn parse(text: &'a str) -> Self {
        let bytes = text.as_bytes();
        let mut record = Self::default();
        let mut os_start = None;

        for equals in memchr::memchr_iter(b'=', bytes) {
            let letters = bytes[..equals]
                .iter()
                .rev()
                .take_while(|b| b.is_ascii_alphabetic());
            let key_start = equals - letters.count();
            if key_start > 0 && !bytes[key_start - 1].is_ascii_whitespace() {
                continue;
            }

            let key = LowerKey::new(&text[key_start..equals]);
            match key.as_bytes() {
                b"reason" | b"comment" | b"extra" => {
                    record.free_text = &text[key_start..];
                    break;
                }
                b"os" => os_start = os_start.or(Some(equals + 1)),
                // The system's name holds blanks. With `-o`, only this key shows where it ends.
                b"realmemory" if record.memory.is_none() => {
                    record.os = os_start.and_then(|start| first_line(&text[start..key_start]));
                    record.memory = Some(first_word(&text[equals + 1..]));
                }
                key => {
                    if let Some(value @ None) = record.value_mut(key) {
                        *value = Some(first_word(&text[equals + 1..]));
                    }
                }
            }
        }

        record
    }

    fn value_mut(&mut self, lower_case_key: &[u8]) -> Option<&mut Option<&'a str>> {
        Some(match lower_case_key {
            b"nodename" => &mut self.name,
            b"state" => &mut self.state,
            b"arch" => &mut self.arch,
            b"cputot" => &mut self.cpus,
            b"cpuefctv" => &mut self.effective_cpus,
            b"corespeccount" => &mut self.system_cores,
            b"cpualloc" => &mut self.cpus_allocated,
            b"sockets" => &mut self.sockets,
            b"threadspercore" => &mut self.threads_per_core,
            b"cpuload" => &mut self.load,
            b"memspeclimit" => &mut self.system_memory,
            b"allocmem" => &mut self.memory_allocated,
            b"freemem" => &mut self.free_memory,
            b"tmpdisk" => &mut self.disk,
            b"availablefeatures" | b"features" => &mut self.features,
            b"partitions" => &mut self.partitions,
            b"gres" => &mut self.gres,
            b"gresused" => &mut self.gres_used,
            b"cfgtres" => &mut self.configured_tres,
            b"alloctres" => &mut self.allocated_tres,
            _ => return None,
        })
    }
}

fn first_word(text: &str) -> &str {
    let end = text.bytes().position(|byte| byte.is_ascii_whitespace());
    &text[..end.unwrap_or(text.len())]
}

fn first_line(text: &str) -> Option<&str> {
    numbered_lines(text).next().map(|(_, line)| line.trim())
}
