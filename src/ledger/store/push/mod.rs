//! Pushing a ledger's events to another, without trusting the sender's ids.

mod checks;
mod incoming;
mod outgoing;
mod receipts;

use anyhow::{Context, Result, ensure};
pub use incoming::Sender;
pub use outgoing::Cursor;
pub use receipts::Continuity;
pub(super) use receipts::{drop_pushed, has_pushed_to};
use serde::{Deserialize, Serialize};

use super::rows::{
    CallRow, ConversationRow, FixedPartsRow, ObservedRow, ServedRow, SourceRow, SurfaceFamilyRow,
    SurfaceRow, SurfaceServerRow, SurfaceToolRow, TargetRow,
};
use crate::account::Key;
use crate::plumbing::time::Timestamp;

const FORMAT_VERSION: u32 = 1;

/// The body of one request: some events, and all that they refer to.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Parcel {
    version: u32,
    /// A random id, which tells one user's machines apart.
    pub machine: Option<String>,
    /// The id of the last receipt that the sender got from this dashboard.
    follows: Option<Key>,
    /// The events that the sender's proxies had to give up, in all time.
    lost_events: u64,
    /// `None` from a sender that is too old to tell.
    unread: Option<Unread>,
    sources: Vec<SourceRow>,
    targets: Vec<TargetRow>,
    conversations: Vec<ConversationRow>,
    /// A base comes before those that differ from it.
    surfaces: Vec<WholeSurface>,
    fixed_parts: Vec<FixedPartsRow>,
    served: Vec<ServedRow>,
    turns: Vec<ObservedRow>,
    calls: Vec<CallRow>,
}

/// See [`super::UnreadLogs`].
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Unread {
    logs: u64,
    latest: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
struct WholeSurface {
    surface: SurfaceRow,
    servers: Vec<SurfaceServerRow>,
    tools: Vec<SurfaceToolRow>,
    families: Vec<SurfaceFamilyRow>,
}

/// The reply to a parcel that was booked.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub version: u32,
    /// Whose they were booked as.
    pub user: String,
    pub team: String,
    /// Events that the ledger lacked, or had less of.
    pub new_events: u64,
    /// Events that were left out, because the ledger was pruned past them and may have them in its totals.
    pub before_prune: u64,
    /// For the next parcel to follow.
    pub id: Option<Key>,
    #[serde(default)]
    pub continuity: Continuity,
    /// An older dashboard keeps a turn as it first came, whatever a mended reader makes of it.
    #[serde(default)]
    pub takes_corrections: bool,
}

impl Parcel {
    pub const MOST_BYTES: usize = 16 << 20;
    pub const MOST_EVENTS: usize = 2000;

    pub fn parse(body: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let read = serde_json::from_slice::<Self>(body);
        let version = match &read {
            Ok(parcel) => parcel.version,
            Err(_) => serde_json::from_slice::<Versioned>(body).context("it is no push")?.version,
        };
        ensure!(version > 0, "it is no push: it has no `version`");
        ensure!(
            version <= FORMAT_VERSION,
            "it has format {version}, and this dashboard reads up to {FORMAT_VERSION}; upgrade the dashboard"
        );
        let parcel = read.context("it is no push")?;
        parcel.check()?;
        Ok(parcel)
    }

    pub fn turns(&self) -> usize {
        self.turns.len()
    }

    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    /// With the changes of tool lists.
    pub fn events(&self) -> usize {
        self.served.len() + self.turns() + self.calls()
    }

    pub fn withhold_projects(&mut self) {
        self.sources.iter_mut().for_each(|source| source.project = None);
    }
}
