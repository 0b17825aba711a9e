//! What ctxtax keeps on disk: the ledger of counts, and cached catalogues.

mod catalog_cache;
mod ledger;
mod read;
mod write;

pub use catalog_cache::CatalogCache;
pub use ledger::{Ledger, LedgerError};
pub use read::History;
pub use write::Entry;
