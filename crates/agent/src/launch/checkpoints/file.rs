//! Finishing a part that a rank has written, and reading one back.

use std::{
    fs::{File, OpenOptions},
    io::{self, Seek},
    os::unix::fs::FileExt,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use wikigate_channel::{Envelope, Part, Saved, part};
use wikigate_host::lock;
use wikigate_pmi::Rank;
use wikigate_wire::checkpoint::CheckpointId;

use super::Store;

/// A sound part, ready for its rank.
pub(in crate::launch) struct Restored {
    pub file: File,
    pub state_bytes: u64,
    pub messages: Vec<Envelope>,
}

impl Store {
    /// Adds the messages to the state that the rank has written, and puts the part on the disk.
    pub(in crate::launch) async fn seal(
        self: &Arc<Self>,
        id: CheckpointId,
        saved: Saved,
    ) -> Result<Part> {
        self.on_disk(move |store| {
            let tail = part::encode_tail(saved.state_bytes, &saved.messages);
            store.reserve(&mut lock(&store.used), id, tail.len() as u64)?;

            let path = store.path_of(id, saved.rank);
            let file = OpenOptions::new().read(true).write(true).open(path)?;
            let written = file.metadata()?.len();
            ensure!(
                written == saved.state_bytes,
                "the rank wrote {written} bytes, not {}",
                saved.state_bytes
            );

            file.write_all_at(&tail, written)?;
            store.sync(id, &file)?;
            Ok(describe(&file)?)
        })
        .await
    }

    /// Reads this node's own copy. `None` if that is missing or damaged.
    pub(in crate::launch) async fn read(
        self: &Arc<Self>,
        id: CheckpointId,
        rank: Rank,
        expected: Part,
    ) -> Result<Option<Restored>> {
        self.on_disk(move |store| {
            let file = match File::open(store.path_of(id, rank)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                opened => opened?,
            };

            let is_sound = describe(&file)? == expected;
            is_sound.then(|| Restored::read(file, rank)).transpose()
        })
        .await
    }
}

impl Restored {
    pub(super) fn read(file: File, rank: Rank) -> Result<Self> {
        const UNKNOWN_FORMAT: &str = "the copy is not in a format that this agent reads";

        let mut trailer = [0; part::TRAILER_BYTES];
        let body_bytes = file.metadata()?.len().checked_sub(trailer.len() as u64);
        let body_bytes = body_bytes.context(UNKNOWN_FORMAT)?;
        file.read_exact_at(&mut trailer, body_bytes)?;

        let state_bytes = part::state_bytes(&trailer).context(UNKNOWN_FORMAT)?;
        let logged_bytes = body_bytes
            .checked_sub(state_bytes)
            .context(UNKNOWN_FORMAT)?;
        let mut logged = vec![0; usize::try_from(logged_bytes)?];
        file.read_exact_at(&mut logged, state_bytes)?;

        let messages = part::decode_messages(logged.into(), rank).context(UNKNOWN_FORMAT)?;
        Ok(Self {
            file,
            state_bytes,
            messages,
        })
    }
}

fn describe(mut file: &File) -> io::Result<Part> {
    file.rewind()?;
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(file)?;
    Ok(part_of(&hasher))
}

pub(super) fn part_of(hasher: &blake3::Hasher) -> Part {
    Part {
        bytes: hasher.count(),
        hash: hasher.finalize().to_string(),
    }
}
