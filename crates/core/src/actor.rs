//! Who makes a change.

use std::{fmt, net::IpAddr};

/// It prints as the `actor` of a history entry. No token's name holds a parenthesis, a colon or an
/// `@`, so two actors never print alike.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Actor {
    /// The holder of the token with this name.
    Token(String),
    /// A user of the gateway's own queue, known by the kernel or by a token made for that user.
    User(String),
    /// A client of the Wiki socket, known by its `AUTH` name and its address.
    Scheduler { auth: String, address: IpAddr },
    /// The gateway as it starts, such as for `serve --import`.
    Startup,
    /// The gateway by itself, such as when it undoes a start.
    Gateway,
    /// A change that was read from Slurm.
    Slurm,
    /// A change that follows from agents' reports, or from their silence.
    Agents,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(name) => f.write_str(name),
            Self::User(name) => write!(f, "user:{name}"),
            Self::Scheduler { auth, address } => write!(f, "{auth}@{address}"),
            Self::Startup => f.write_str("(startup)"),
            Self::Gateway => f.write_str("(gateway)"),
            Self::Slurm => f.write_str("(slurm)"),
            Self::Agents => f.write_str("(agents)"),
        }
    }
}
