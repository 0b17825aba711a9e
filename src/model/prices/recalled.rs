//! One model's present list price, kept on disk for a process that is too short to load the whole list.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{NEWER_TEXT, Price, listed};
use crate::plumbing::time::Timestamp;
use crate::plumbing::{files, ids};

/// It is in the file's name, so that no other version reads the file.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Kept {
    /// Which list it is from, and for which half hour.
    stamp: String,
    price: Option<Arc<Price>>,
}

/// From then on this process takes the model's present price for that of any time.
pub fn recall_present_price(model: &str) {
    let (Ok(folder), now) = (files::cache_dir(), Timestamp::now()) else { return };
    let path = folder.join(format!("prices/{}.{FORMAT_VERSION}.json", &ids::digest(model)[..16]));
    let stamp = ids::digest(format!(
        "{} {} {NEWER_TEXT}",
        env!("CARGO_PKG_VERSION"),
        listed::period_of(now)
    ));
    let stored = std::fs::read(&path).ok().and_then(|it| serde_json::from_slice::<Kept>(&it).ok());
    let kept = stored.filter(|it| it.stamp == stamp).unwrap_or_else(|| {
        let kept = Kept { stamp, price: listed::price(model, now) };
        // Without the file, the next process is only slower.
        _ = files::write_private(&path, &serde_json::to_vec(&kept).unwrap_or_default());
        kept
    });
    listed::assume(model, kept.price);
}
