//! Moving a part from one agent to another.

use std::{fs::File, io, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wikigate_channel::Part;
use wikigate_host::files::create_private_folder;
use wikigate_pmi::Rank;
use wikigate_wire::{
    AgentRequest, Connection, Receiver, Refusal, SMALL_MESSAGE_BYTES, Sender,
    checkpoint::{CheckpointAccess, Direction, Transfer},
    within,
};

use super::{Restored, Store, file::part_of};

const BLOCK_BYTES: usize = 256 << 10;
/// For an answer, and for each block.
const PROGRESS_WITHIN: Duration = Duration::from_secs(60);

/// Returns once the other agent has the part on its disk.
pub(in crate::launch) async fn put(
    store: &Store,
    mut connection: Connection,
    access: CheckpointAccess,
    rank: Rank,
    part: Part,
) -> Result<()> {
    let file = tokio::fs::File::open(store.path_of(access.id, rank)).await?;
    let bytes = part.bytes;
    let request = AgentRequest::Checkpoint(Transfer {
        direction: Direction::Put,
        access,
        rank,
        part,
    });
    within(PROGRESS_WITHIN, connection.call::<()>(&request)).await?;

    // A receiver whose disk is full says so at once, and then takes no more. The gateway limits the
    // wait for a slow disk.
    let sending = send_blocks(file, bytes, &mut connection.sender);
    let answering = connection
        .receiver
        .receive::<Result<(), Refusal>>(SMALL_MESSAGE_BYTES);
    tokio::select! {
        biased;
        answer = answering => Ok(answer??),
        Err(error) = sending => Err(error),
    }
}

impl Store {
    /// Fetches a part into a file without a name. `None` if the other agent has no sound copy.
    pub(in crate::launch) async fn get(
        self: &Arc<Self>,
        mut connection: Connection,
        access: CheckpointAccess,
        rank: Rank,
        part: Part,
    ) -> Result<Option<Restored>> {
        let request = AgentRequest::Checkpoint(Transfer {
            direction: Direction::Get,
            access,
            rank,
            part: part.clone(),
        });
        let has_copy: bool = within(PROGRESS_WITHIN, connection.call(&request)).await?;
        if !has_copy {
            return Ok(None);
        }

        let creating = self.on_disk(|store| {
            create_private_folder(&store.folder)?;
            Ok(tempfile::tempfile_in(&store.folder)?)
        });
        let (file, received) =
            receive_blocks(creating.await?, part.bytes, &mut connection.receiver).await?;
        if received != part {
            return Ok(None);
        }
        self.on_disk(move |_| Restored::read(file, rank).map(Some))
            .await
    }

    /// Answers another agent's `put` or `get`.
    pub(crate) async fn serve(
        self: &Arc<Self>,
        mut connection: Connection,
        transfer: Transfer,
    ) -> Result<()> {
        let admitted = self.admit(&transfer.access).await.map_err(refusal);
        connection.refuse_on_error(admitted).await?;

        match transfer.direction {
            Direction::Put => self.take_copy(connection, transfer).await,
            Direction::Get => self.give_copy(connection, transfer).await,
        }
    }

    async fn take_copy(
        self: &Arc<Self>,
        mut connection: Connection,
        transfer: Transfer,
    ) -> Result<()> {
        let id = transfer.access.id;
        let created = self.create(id, transfer.rank, transfer.part.bytes).await;
        let file = connection.refuse_on_error(created.map_err(refusal)).await?;
        connection.answer(Ok(())).await?;

        let storing = async {
            let (file, received) =
                receive_blocks(file, transfer.part.bytes, &mut connection.receiver).await?;
            ensure!(
                received == transfer.part,
                "the part has changed since it was hashed"
            );
            self.on_disk(move |store| Ok(store.sync(id, &file)?)).await
        };
        let stored = storing.await.map_err(refusal);
        connection.answer(stored).await?;

        // To close with unread blocks would reset the connection, and could lose a refusal.
        while within(
            PROGRESS_WITHIN,
            connection.receiver.receive_frame(BLOCK_BYTES),
        )
        .await
        .is_ok()
        {}
        Ok(())
    }

    async fn give_copy(&self, mut connection: Connection, transfer: Transfer) -> Result<()> {
        let file =
            match tokio::fs::File::open(self.path_of(transfer.access.id, transfer.rank)).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return Ok(connection.answer(Ok(false)).await?);
                }
                opened => {
                    connection
                        .refuse_on_error(opened.map_err(Refusal::unavailable))
                        .await?
                }
            };

        let has_copy = file.metadata().await?.len() == transfer.part.bytes;
        connection.answer(Ok(has_copy)).await?;
        if has_copy {
            send_blocks(file, transfer.part.bytes, &mut connection.sender).await?;
        }
        Ok(())
    }
}

async fn send_blocks(mut file: tokio::fs::File, mut bytes: u64, sender: &mut Sender) -> Result<()> {
    let mut buffer = vec![0; BLOCK_BYTES];
    while bytes > 0 {
        let block = &mut buffer[..bytes.min(BLOCK_BYTES as u64) as usize];
        file.read_exact(block).await?;
        within(PROGRESS_WITHIN, sender.send_frame(block)).await?;
        bytes -= block.len() as u64;
    }
    Ok(())
}

/// Returns the file again, and what has been written to it.
async fn receive_blocks(file: File, bytes: u64, receiver: &mut Receiver) -> Result<(File, Part)> {
    let mut file = tokio::fs::File::from_std(file);
    let mut hasher = blake3::Hasher::new();
    while hasher.count() < bytes {
        let limit = (bytes - hasher.count()).min(BLOCK_BYTES as u64) as usize;
        let block = within(PROGRESS_WITHIN, receiver.receive_frame(limit)).await?;
        file.write_all(&block).await?;
        hasher.update(&block);
    }

    file.flush().await?;
    Ok((file.into_std().await, part_of(&hasher)))
}

fn refusal(error: anyhow::Error) -> Refusal {
    Refusal::unavailable(format!("{error:#}"))
}
