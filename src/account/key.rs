//! Ids that are digests of what they name.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// An id derived from what it names, so that processes agree on it without asking each other.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Key(pub i64);

/// The top 12 bits of a sealed key. The next 20 tell one secret from another, and the last 32 are the digest.
const SEALED: u32 = 0x5ea;

impl Key {
    pub fn of<T: Serialize + ?Sized>(named: &T) -> Self {
        Self::of_bytes(crate::mcp::protocol::Json::of(named).as_bytes())
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        let digest = Sha256::digest(bytes);
        Self(digest.iter().take(8).fold(0, |key, &byte| key << 8 | i64::from(byte)))
    }

    pub fn of_caller(caller: &crate::settings::config::Principal) -> Self {
        Self::of(&(&caller.id, &caller.team))
    }

    /// Keeps two callers apart who use the same name for different things.
    #[must_use]
    pub fn within(self, caller: Option<Self>) -> Self {
        caller.map_or(self, |caller| Self::of(&(self.0, caller.0)))
    }

    /// A digest that was keyed with the secret that has this `mark`.
    pub fn with_seal(mark: u32, digest: u32) -> Self {
        Self(i64::from(SEALED << 20 | mark >> 12) << 32 | i64::from(digest))
    }

    /// Digests can be compared only if this is the same for both. `None` is a plain one.
    pub fn seal(self) -> Option<u32> {
        Some((self.0 >> 32) as u32).filter(|top| top >> 20 == SEALED)
    }

    pub fn random() -> Self {
        Self::of(&crate::plumbing::ids::unguessable())
    }
}
