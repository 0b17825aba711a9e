//! The facts about calls and turns, and all the arithmetic on them. No I/O.
//!
//! ```text
//! events ─ CallsByTurn or Observed ─ Conversation ─ price(plan) ─ turns ─ Prices::cost
//! ```

pub mod auto;
mod bill;
mod cache;
mod call;
mod calls_by_turn;
mod conversation;
mod cost;
pub mod directory;
mod events;
mod key;
mod listing;
mod observed;
mod plan;
mod price;
mod surface;
mod tariff;
mod timeline;
mod turn;
mod typical;

pub use bill::{Assumptions, Habits};
pub use cache::{CacheCause, CacheLoss};
pub use call::{CallIdentity, CallKind, CallRecord, Delivery, Origin, Route, Target};
pub use calls_by_turn::{CallsByTurn, MAX_TURN};
pub use conversation::{Conversation, MadeCall, UsualTask};
pub use cost::Cost;
pub use events::{Event, Served, Source};
pub use key::Key;
pub use observed::{
    CarriedCalls, ConversationKind, DefinitionsFrom, MadeIn, Observed, PLAUSIBLE_RATIO, Prediction,
    RequestFacts, SeenBy, SeenCall,
};
pub use plan::{Plan, ToolSet};
pub use price::price;
pub use surface::{Holding, ServerCost, Serving, Sizes, SurfaceCost, ToolCost, ToolFacts};
pub use tariff::{Tariff, Total};
pub use timeline::Timeline;
pub use turn::{Turn, TurnSource};
