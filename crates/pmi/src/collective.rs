//! The fence and the ring: operations that end only once every rank has entered them.

use std::mem::discriminant;

use crate::{Arrival, Failure, MAX_STORE_BYTES, Rank, Release, Ring, Up};

/// Waits for several members, which are ranks or branches, in the order of their ranks.
#[derive(Debug)]
pub(crate) struct Collective {
    arrivals: Vec<Option<Arrival>>,
    arrived: usize,
    stored_bytes: usize,
    /// The members' parts of a ring that has gone up and is not yet released.
    ring_parts: Vec<Ring>,
    first_to_leave: Option<Rank>,
}

impl Collective {
    pub fn new(members: usize) -> Self {
        Self {
            arrivals: vec![None; members],
            arrived: 0,
            stored_bytes: 0,
            ring_parts: Vec::new(),
            first_to_leave: None,
        }
    }

    /// Returns the merged arrival once the last member is in.
    pub fn arrive(&mut self, member: usize, arrival: Arrival) -> Result<Option<Arrival>, Failure> {
        if let Some(rank) = self.first_to_leave {
            return Err(Failure::MissedFence(rank));
        }
        self.stored_bytes += arrival.stored_size();
        if self.stored_bytes > MAX_STORE_BYTES {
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
            Release::Fence(_) | Release::Blobs(_) => return vec![release; self.arrivals.len()],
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
        self.stored_bytes = 0;

        let mut kinds = self.arrivals.iter().flatten().map(discriminant);
        let first_kind = kinds.next();
        if kinds.any(|kind| Some(kind) != first_kind) {
            return Err(Failure::MixedCollectives);
        }

        let mut pairs = Vec::new();
        let mut blobs = Vec::new();
        let mut parts = Vec::new();
        for arrival in self.arrivals.iter_mut().filter_map(Option::take) {
            match arrival {
                Arrival::Fence(more) => pairs.extend(more),
                Arrival::Ring(part) => parts.push(part),
                Arrival::Blobs(more) => blobs.extend(more),
            }
        }

        if !blobs.is_empty() {
            return Ok(Arrival::Blobs(blobs));
        }
        let Some((first, last)) = parts.first().zip(parts.last()) else {
            return Ok(Arrival::Fence(pairs));
        };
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
