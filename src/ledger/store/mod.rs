//! The ledger's tables, on SQLite and on PostgreSQL.

mod booked;
mod books;
mod checks;
mod copy;
mod favourites;
mod imports;
mod ledger;
mod observed;
mod push;
mod read;
mod rows;
mod scope;
mod sealing;
mod spool;
mod summaries;
mod surfaces;
mod tables;
mod unread;
mod vitals;
mod write;

pub use books::{Book, Pusher};
pub use copy::Overlap;
pub use imports::{Bookmark, Importer, LogStatus, Supply};
pub use ledger::Ledger;
pub use observed::Ratio;
pub use push::{Continuity, Cursor, Parcel, Receipt, Sender};
pub use read::{History, TrialArm};
pub use scope::Scope;
pub use sealing::sealed;
pub use spool::Spool;
pub use summaries::{CallRun, Pruned, Pruning};
pub use unread::UnreadLogs;
pub use vitals::{Health, Vitals};
pub use write::NumberedEvent;
