//! `query_result`.

use std::sync::Arc;

use super::{Filters, Owner, Reply, Shaping, Wish, blocking, wording};
use crate::account::{Key, Origin};
use crate::mcp::protocol::{Json, Members, meta};
use crate::mcp::results::Parts;
use crate::proxy::sandbox::Author;

pub struct Queried {
    pub result: Json,
    /// Empty if the answer has nothing of the held result.
    pub origins: Vec<Origin>,
}

impl Filters {
    pub async fn query(&self, caller: Key, arguments: &Members) -> Result<Queried, String> {
        let wish = Wish::of(arguments)?;
        let Some(handle) = arguments.string("handle").filter(|_| !wish.is_empty()) else {
            return Err("query_result needs a `handle`, and exactly one of `jq`, `js`, `grep` and `lines`, or `whole`.".to_owned());
        };
        let handle = handle.trim().to_owned();
        let (store, wanted) = (self.store.clone(), handle.clone());
        let found = blocking(move || store.get(&wanted, caller)).await;
        let settings = &self.store.settings;
        let held = found.map_err(|error| format!("Held results cannot be read: {error}"))?.ok_or_else(|| {
            format!(
                "No result is held for you under {handle:.80}. It has expired, or the handle is wrong. Results are kept for {}, and the oldest go first beyond {}. Call the tool again, if that is safe.",
                settings.keep_for, settings.max_size
            )
        })?;
        let shaping = Shaping { budget: held.budget, wish, author: Author::Model };
        let (parts, origins) = blocking(move || {
            let origins = held.result.at(&[meta::KEY, meta::ORIGINS]).and_then(|it| it.decode());
            (Arc::new(Parts::of(&held.result)), origins.unwrap_or_default())
        })
        .await;
        let owner = Owner { caller, origins };
        let mut reply = match &shaping.wish.program {
            Some(program) => self.evaluate(&owner, &parts, program, &shaping, &handle).await,
            None => {
                let parts = parts.clone();
                let (tokenizer, limit, handle) = (self.tokenizer, shaping.limit(), handle.clone());
                Reply::of(
                    blocking(move || wording::whole(&parts, &handle, limit, tokenizer)).await?,
                )
            }
        };
        match reply.is_error {
            true => reply.notes.push(format!("It is still held: {handle}")),
            false => reply.tell_of_more(&parts).await,
        }
        reply.handle.get_or_insert(handle);
        let origins = if reply.is_error { Vec::new() } else { owner.origins };
        Ok(Queried { result: reply.to_result(), origins })
    }
}
