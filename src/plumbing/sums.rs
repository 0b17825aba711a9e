//! Sums that are kept by key.

use std::ops::AddAssign;

use indexmap::IndexMap;

pub fn add_all<K: Eq + std::hash::Hash, V: AddAssign + Default>(
    sums: &mut IndexMap<K, V>,
    more: impl IntoIterator<Item = (K, V)>,
) {
    for (key, value) in more {
        *sums.entry(key).or_default() += value;
    }
}
