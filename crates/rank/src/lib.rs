//! Messages and checkpoints for the ranks that `wikigate run` starts.
//!
//! A rank talks only to the agent on its node. Outside a job, a program is rank 0 of 1, and no
//! checkpoint is ever due.
//!
//! ```
//! let mut channel = wikigate_rank::Channel::init()?;
//! let mut step = channel.restore()?.map_or(0, |state| state[0]);
//! let next = (channel.rank() + 1) % channel.size();
//!
//! while step < 100 {
//!     if channel.due()? {
//!         channel.save(&[step])?;
//!     }
//!
//!     channel.send(next, 0, &[step])?;
//!     assert_eq!(channel.receive(None, 0)?.data, [step]);
//!     step += 1;
//! }
//! channel.finalize()?;
//! # Ok::<(), wikigate_rank::Error>(())
//! ```

mod channel;
mod error;
#[doc(hidden)]
pub mod gate;
mod link;
#[doc(hidden)]
pub mod mailbox;
#[doc(hidden)]
pub mod protocol;

use std::{sync::LazyLock, time::Instant};

pub use channel::Channel;
pub use error::{Error, Result};

/// A process's number among those of its `wikigate run`, from 0.
pub type Rank = u32;

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub source: Rank,
    pub data: Vec<u8>,
}

/// Seconds since this process first asked, by a clock that never goes back.
pub fn time() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}
