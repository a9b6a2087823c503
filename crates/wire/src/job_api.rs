//! The REST API for a command inside a job, which acts as the job's user.
//!
//! The request goes to the gateway's listener for agents, since a node may reach no other. It is
//! answered with an [`ApiResponse`], and then with the body in frames, of which the last is empty.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct ApiRequest {
    pub method: String,
    /// With any query.
    pub path: String,
    pub content_type: Option<String>,
    pub body: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct ApiResponse {
    pub status: u16,
    pub headers: Vec<(String, Bytes)>,
}

/// The most of a body that one frame carries.
pub const MAX_FRAME_BYTES: usize = 1 << 20;
