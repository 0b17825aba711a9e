//! The columns of a turn that hold JSON.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::account::Key;
use crate::ledger::sql::{Result, StoreError};
use crate::mcp::protocol::Json;

/// These two are stored as arrays of their fields, in this order.
#[derive(Deserialize)]
pub(super) struct StoredCarried {
    pub target: Key,
    pub calls: u64,
    pub arguments: u64,
    pub results: u64,
}

#[derive(Clone, Default, Deserialize)]
pub(super) struct StoredCall {
    pub target: Key,
    pub is_own: bool,
    pub arguments: u64,
    pub result: u64,
    pub failed: bool,
    pub use_id: Option<Key>,
    pub arguments_digest: Option<Key>,
}

impl StoredCarried {
    pub(super) fn all_in(column: &Option<Bytes>) -> Result<Vec<Self>> {
        from_json("carried", column)
    }

    pub(super) fn column(all: impl IntoIterator<Item = Self>) -> Option<Bytes> {
        let array = |it: Self| (it.target, it.calls, it.arguments, it.results);
        Some(Json::of(&Vec::from_iter(all.into_iter().map(array))).into_bytes())
    }
}

impl StoredCall {
    pub(super) fn before_turn(target: Key, arguments: u64, result: u64) -> Self {
        Self { target, arguments, result, ..Self::default() }
    }

    pub(super) fn all_in(column: &Option<Bytes>) -> Result<Vec<Self>> {
        from_json("calls", column)
    }

    pub(super) fn column(all: impl IntoIterator<Item = Self>) -> Option<Bytes> {
        let array = |it: Self| {
            (
                it.target,
                it.is_own,
                it.arguments,
                it.result,
                it.failed,
                it.use_id,
                it.arguments_digest,
            )
        };
        Some(Json::of(&Vec::from_iter(all.into_iter().map(array))).into_bytes())
    }
}

pub(super) fn to_json<T: Serialize + Default + PartialEq>(value: &T) -> Option<Bytes> {
    (*value != T::default()).then(|| Json::of(value).into_bytes())
}

pub(super) fn from_json<T: serde::de::DeserializeOwned + Default>(
    name: &str,
    column: &Option<Bytes>,
) -> Result<T> {
    column
        .as_deref()
        .map_or(Ok(T::default()), serde_json::from_slice)
        .map_err(|_| StoreError::Damaged(name.to_owned()))
}
