//! Sums of settled conversations, for every view: the tax, the bill, and who caused them.
//!
//! [`read`] opens the [`Totals`] for a selection, and a [`Query`] chooses the turns that the database sums.

mod amount;
mod budgets;
mod causes;
mod conversation;
mod dearest;
mod drift;
mod filter;
mod flame;
mod headline;
mod offers;
mod open;
mod parts;
mod picture;
#[cfg(test)]
mod properties;
mod rates;
mod render;
mod report;
mod selection;
mod shares;
mod totals;
mod trend;
mod views;

pub use amount::{Amount, Share};
pub use budgets::{Attendance, BudgetUse};
pub use conversation::{ConversationReport, list};
pub use dearest::DearConversation;
pub use filter::{Dimension, Parent, Query, UNLABELLED};
pub use flame::Frame;
pub use open::{read, read_as_settled};
pub use parts::{Outlay, PartLabel, PartShare};
pub use picture::Pictured;
pub use rates::{WEIGHT_OF_PLAIN, publish};
pub use report::{Gaps, Report};
pub use selection::Selection;
pub use shares::LostCache;
pub use totals::{ConversationKey, Group, GroupSums, Order, Outcome, OutcomeKey, Totals};
pub use trend::Days;
pub use views::{Breakdown, View};
