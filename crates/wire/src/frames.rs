//! The two halves of a connection. A frame is a length of four bytes, and then that many bytes.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Semaphore,
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

use crate::{
    Error, Result,
    encoding::{decode, encode},
};

/// The limit on a message that holds no list, and on all that an anonymous peer sends.
pub const SMALL_MESSAGE_BYTES: usize = 16 << 10;
/// The limit on a request. Anything longer follows in frames of its own, after a ticket.
pub const MAX_REQUEST_BYTES: usize = 8 << 20;

const LENGTH_BYTES: usize = 4;
const MAX_BATCH_BYTES: usize = 16 << 10;
/// The buffer grows with the frames. Most links never carry a larger one than this.
const FIRST_BUFFER_BYTES: usize = 1024;

/// Bounds the memory of all the large requests that this process is reading, in bytes.
static REQUEST_BUDGET: Semaphore = Semaphore::const_new(256 << 20);

pub struct Sender {
    stream: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    queued: Vec<u8>,
}

pub struct Receiver(FramedRead<Reading, LengthDelimitedCodec>);

type Reading = Box<dyn AsyncRead + Send + Sync + Unpin>;

/// Frames any stream. It closes once both halves are dropped.
pub fn split(stream: impl AsyncRead + AsyncWrite + Send + Sync + 'static) -> (Sender, Receiver) {
    let (reading, writing) = tokio::io::split(stream);
    let frames = FramedRead::with_capacity(
        Box::new(reading) as Reading,
        LengthDelimitedCodec::new(),
        FIRST_BUFFER_BYTES,
    );
    let sender = Sender {
        stream: Box::new(writing),
        queued: Vec::new(),
    };
    (sender, Receiver(frames))
}

/// A send that is cancelled may leave half a frame, after which the connection is of no use.
impl Sender {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_frame(&encode(message)?).await
    }

    /// This bypasses the codec, which would copy each block of a file once more.
    pub async fn send_frame(&mut self, bytes: &[u8]) -> Result<()> {
        let queued = std::mem::take(&mut self.queued);
        let header = header_for(bytes)?;
        self.write(Buf::chain(&queued[..], &header[..]).chain(bytes))
            .await
    }

    /// Keeps a message for the next send or flush, so that the peer wakes once for all of them.
    pub fn queue(&mut self, message: &impl Serialize) -> Result<()> {
        self.queue_frame(&encode(message)?)
    }

    /// Sends a message, or only queues it if it is small and another is sure to follow at once.
    pub async fn send_batched(&mut self, message: &impl Serialize, has_next: bool) -> Result<()> {
        let bytes = encode(message)?;
        if has_next && self.queued.len() + bytes.len() <= MAX_BATCH_BYTES {
            return self.queue_frame(&bytes);
        }
        self.send_frame(&bytes).await
    }

    pub async fn flush(&mut self) -> Result<()> {
        let queued = std::mem::take(&mut self.queued);
        self.write(&queued[..]).await
    }

    fn queue_frame(&mut self, bytes: &[u8]) -> Result<()> {
        self.queued.extend(header_for(bytes)?);
        self.queued.extend_from_slice(bytes);
        Ok(())
    }

    async fn write(&mut self, mut frames: impl Buf) -> Result<()> {
        self.stream.write_all_buf(&mut frames).await?;
        Ok(self.stream.flush().await?)
    }
}

fn header_for(frame: &[u8]) -> Result<[u8; LENGTH_BYTES]> {
    let limit = u32::MAX as usize;
    let length = u32::try_from(frame.len()).map_err(|_| Error::TooLarge { limit })?;
    Ok(length.to_be_bytes())
}

/// A receive that is cancelled loses nothing.
impl Receiver {
    pub async fn receive<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T> {
        Ok(decode(&self.receive_frame(limit).await?)?)
    }

    pub async fn receive_frame(&mut self, limit: usize) -> Result<Bytes> {
        self.0.decoder_mut().set_max_frame_length(limit);

        match self.0.next().await {
            Some(Ok(frame)) => Ok(frame.freeze()),
            Some(Err(error)) if is_over_limit(&error) => Err(Error::TooLarge { limit }),
            Some(Err(error)) => Err(read_error(error)),
            None => Err(Error::Closed),
        }
    }

    /// Like `receive_frame`, but a large frame first waits for its share of the budget.
    pub(crate) async fn receive_budgeted(&mut self, limit: usize) -> Result<Bytes> {
        let length = self.peek_length().await.map_err(read_error)?;
        let is_large = (SMALL_MESSAGE_BYTES..=limit).contains(&(length as usize));
        let share = if is_large { length } else { 0 };

        let _reserved = REQUEST_BUDGET
            .acquire_many(share)
            .await
            .map_err(io::Error::other)?;
        self.receive_frame(limit).await
    }

    async fn peek_length(&mut self) -> io::Result<u32> {
        while self.0.read_buffer().len() < LENGTH_BYTES {
            let byte = self.0.get_mut().read_u8().await?;
            self.0.read_buffer_mut().put_u8(byte);
        }

        Ok((&self.0.read_buffer()[..]).get_u32())
    }
}

fn is_over_limit(error: &io::Error) -> bool {
    let cause = error.get_ref();
    cause.is_some_and(|cause| cause.is::<LengthDelimitedCodecError>())
}

/// Frames show where a message ends, so peers close without TLS's own notice.
fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Error::Closed,
        _ => Error::Io(error),
    }
}
