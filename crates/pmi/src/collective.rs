//! The fence and the ring: operations that end only once every rank has entered them.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Failure, MAX_STORE_BYTES, Pair, Rank, Up, message::stored_size};

/// What a run of neighbouring ranks brings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Arrival {
    /// The pairs that they have put since the last fence.
    Fence(Vec<Pair>),
    /// How many they are, with the values of the first and the last of them.
    Ring(Ring),
}

/// What a run of neighbouring ranks is given once all ranks have arrived.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Release {
    /// The pairs that all ranks have put since the last fence.
    Fence(Arc<Vec<Pair>>),
    /// How many ranks come before them, with the values of the ranks on either side.
    Ring(Ring),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub count: u32,
    pub left: Bytes,
    pub right: Bytes,
}

impl Arrival {
    /// The root's answer to the arrival of all ranks.
    pub fn release(self) -> Release {
        match self {
            Self::Fence(pairs) => Release::Fence(Arc::new(pairs)),
            Self::Ring(all) => Release::Ring(Ring {
                count: 0,
                left: all.right,
                right: all.left,
            }),
        }
    }
}

/// Waits for several members, which are ranks or branches, in the order of their ranks.
#[derive(Debug)]
pub(crate) struct Collective {
    arrivals: Vec<Option<Arrival>>,
    arrived: usize,
    pair_bytes: usize,
    /// The members' parts of a ring that has gone up and is not yet released.
    ring_parts: Vec<Ring>,
    first_to_leave: Option<Rank>,
}

impl Collective {
    pub fn new(members: usize) -> Self {
        Self {
            arrivals: vec![None; members],
            arrived: 0,
            pair_bytes: 0,
            ring_parts: Vec::new(),
            first_to_leave: None,
        }
    }

    /// Returns the merged arrival once the last member is in.
    pub fn arrive(&mut self, member: usize, arrival: Arrival) -> Result<Option<Arrival>, Failure> {
        if let Some(rank) = self.first_to_leave {
            return Err(Failure::MissedFence(rank));
        }
        if let Arrival::Fence(pairs) = &arrival {
            self.pair_bytes += pairs.iter().map(stored_size).sum::<usize>();
        }
        if self.pair_bytes > MAX_STORE_BYTES {
            return Err(Failure::StoreFull);
        }

        let Some(slot @ None) = self.arrivals.get_mut(member) else {
            return Err(Failure::EnteredTwice);
        };
        *slot = Some(arrival);
        self.arrived += 1;

        if self.arrived < self.arrivals.len() {
            return Ok(None);
        }
        self.merge().map(Some)
    }

    /// Notes a rank that will never arrive, and says what the level above must hear of it.
    pub fn leave(&mut self, rank: Rank) -> Option<Up> {
        if self.arrived > 0 {
            return Some(Up::Failed(Failure::MissedFence(rank)));
        }
        if self.first_to_leave.is_some() {
            return None;
        }

        self.first_to_leave = Some(rank);
        Some(Up::Left(rank))
    }

    /// Each member's share of a release, in order.
    pub fn release(&mut self, release: Release) -> Vec<Release> {
        let outer = match release {
            Release::Fence(_) => return vec![release; self.arrivals.len()],
            Release::Ring(outer) => outer,
        };

        let parts = std::mem::take(&mut self.ring_parts);
        let mut count = outer.count;
        let mut left = &outer.left;
        let mut shares = Vec::with_capacity(parts.len());
        for (index, part) in parts.iter().enumerate() {
            let right = parts.get(index + 1).map_or(&outer.right, |next| &next.left);
            shares.push(Release::Ring(Ring {
                count,
                left: left.clone(),
                right: right.clone(),
            }));
            count = count.saturating_add(part.count);
            left = &part.right;
        }
        shares
    }

    fn merge(&mut self) -> Result<Arrival, Failure> {
        self.arrived = 0;
        self.pair_bytes = 0;

        let mut pairs = Vec::new();
        let mut parts = Vec::new();
        for arrival in self.arrivals.iter_mut().filter_map(Option::take) {
            match arrival {
                Arrival::Fence(more) => pairs.extend(more),
                Arrival::Ring(part) => parts.push(part),
            }
        }

        let Some((first, last)) = parts.first().zip(parts.last()) else {
            return Ok(Arrival::Fence(pairs));
        };
        if parts.len() < self.arrivals.len() {
            return Err(Failure::MixedCollectives);
        }
        let whole = Ring {
            count: parts
                .iter()
                .map(|part| part.count)
                .fold(0, u32::saturating_add),
            left: first.left.clone(),
            right: last.right.clone(),
        };
        self.ring_parts = parts;
        Ok(Arrival::Ring(whole))
    }
}
