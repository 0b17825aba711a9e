//! What ctxtax keeps on disk: the ledger of counts, held results, and cached catalogues.

mod catalog_cache;
mod held;
mod ledger;
mod observed;
mod read;
mod sqlite;
mod write;

pub use catalog_cache::CatalogCache;
pub use held::{HeldResult, HeldStore};
pub use ledger::Ledger;
pub use observed::Ratio;
pub use read::History;
pub use sqlite::StoreError;
pub use write::Entry;
