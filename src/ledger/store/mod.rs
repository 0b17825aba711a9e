//! What ctxtax keeps: the ledger of counts, held results, and cached catalogues.

mod books;
mod catalog_cache;
mod checks;
mod copy;
mod favourites;
mod held;
mod imports;
mod ledger;
mod observed;
mod push;
mod read;
mod rows;
mod sealing;
mod spool;
mod sql;
mod summaries;
mod surfaces;
mod tables;
mod vitals;
mod write;

pub use books::{Book, Pusher};
pub use catalog_cache::CatalogCache;
pub use copy::Overlap;
pub use held::{HeldResult, HeldStore};
pub use imports::{Bookmark, LogStatus, Supply};
pub use ledger::Ledger;
pub use observed::Ratio;
pub use push::{Continuity, Cursor, Parcel, Receipt, Sender};
pub use read::{History, Scope, TrialArm};
pub use sealing::sealed;
pub use spool::Spool;
pub use sql::{Place, StoreError};
pub use summaries::{CallRun, Pruned, Pruning};
pub use vitals::{Health, Vitals};
pub use write::NumberedEvent;
