//! How large a node's values may be.

/// The most flags, features, partitions or resources on one node.
pub const MAX_LIST: usize = 1024;
pub const MAX_REASON_BYTES: usize = 1024;
pub const MAX_WORD_BYTES: usize = 255;
/// JSON readers hold whole numbers exactly up to here.
pub(super) const MAX_NUMBER: u64 = 1 << 53;
