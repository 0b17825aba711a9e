//! The facts about calls and turns, and all the arithmetic on them. No I/O.
//!
//! ```text
//! events ─ CallsByTurn or Observed ─ Conversation ─ price(plan) ─ turns ─ Prices::cost
//! ```

mod bill;
mod billed;
mod cache;
mod call;
mod calls_by_turn;
mod conversation;
mod cost;
mod crowding;
pub mod directory;
mod events;
mod key;
mod listing;
mod loss;
mod observed;
mod part;
mod plan;
mod price;
mod replay;
mod reply;
mod request;
mod sizes;
mod surface;
mod tariff;
mod timeline;
mod turn;
mod typical;

pub use bill::{Assumptions, Habits};
pub use billed::{Billed, PICOS_A_DOLLAR};
pub use call::{CallIdentity, CallKind, CallRecord, Delivery, MadeCall, Origin, Route, Target};
pub use calls_by_turn::{CallsByTurn, MAX_TURN};
pub use conversation::{Conversation, UsualTask};
pub use cost::Cost;
pub use crowding::Crowding;
pub use events::{Event, Served, Source};
pub use key::Key;
pub use loss::{CacheCause, CacheLoss, LossKind};
pub use observed::{
    CarriedCalls, ConversationKind, DefinitionsFrom, MadeIn, Observed, PLAUSIBLE_RATIO, Prediction,
    ReportKind, RequestFacts, SeenBy, SeenCall,
};
pub use part::{FixedParts, PartKind, PartName, SeenPart};
pub use plan::{Plan, ToolSet};
pub use price::{auto, price};
pub use replay::{CacheLife, Case, Dropped, HostChanges, Replay};
pub use reply::ReplyFacts;
pub use sizes::Sizes;
pub use surface::{Holding, ServerCost, Serving, SurfaceCost, ToolCost, ToolFacts};
pub use tariff::{Tariff, Total};
pub use timeline::Timeline;
pub use turn::{HostsOwn, SkillShares, TokenCounts, Turn, TurnSource};
