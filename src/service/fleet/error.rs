use wikigate_core::hostlist::Name;

use crate::service::Error;

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error("this replica does not hear agents at the moment")]
    NotActive,
    #[error("{0:#}")]
    Topology(anyhow::Error),
    #[error("the agents' certificates cannot be made: {0}")]
    Certificates(#[from] wikigate_wire::Error),
    #[error("the agents' certificate authority in the database cannot be read")]
    DamagedAuthority,
    #[error("an enrolment token lasts from one second to 30 days")]
    TokenLifetime,
    #[error("a user's name has 1 to 255 bytes")]
    BadUser,
    #[error("the enrolment token is unknown or has expired")]
    UnknownToken,
    #[error("the enrolment token is for {invited}, not for {name}")]
    NotInvited { invited: String, name: Name },
    #[error("{0} has enrolled or was revoked since this token was made: make a new one")]
    TokenUsed(Name),
    #[error("the agent's public key cannot be certified: {0}")]
    BadPublicKey(wikigate_wire::Error),
    #[error(
        "{0} is not enrolled with this certificate: to enrol again, remove the agent's \
         identity.json, and give it a new token"
    )]
    WrongCertificate(Name),
    #[error("{0} has no agent")]
    NoAgent(Name),
    #[error("the destination must be the absolute path of a file, without `..`")]
    BadDestination,
    #[error("hash: {0}")]
    BadHash(#[from] blake3::HexError),
    #[error("choose the nodes by hostlist, state, partition or feature")]
    NoFilter,
    #[error("no node matches")]
    NoMatch,
}

impl From<FleetError> for Error {
    fn from(error: FleetError) -> Self {
        use FleetError::*;

        let message = error.to_string();
        match error {
            NotActive | Certificates(_) | DamagedAuthority => Self::Unavailable(message),
            NoAgent(_) | NoMatch => Self::NotFound(message),
            TokenUsed(_) => Self::Conflict(message),
            Topology(_)
            | TokenLifetime
            | BadUser
            | UnknownToken
            | NotInvited { .. }
            | BadPublicKey(_)
            | WrongCertificate(_)
            | BadDestination
            | BadHash(_)
            | NoFilter => Self::Invalid(message),
        }
    }
}
