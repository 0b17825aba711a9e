//! The calls that a conversation's history holds at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::account::{CarriedCalls, Key, SeenCall, Target};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Call {
    pub seen: SeenCall,
    /// In the model's tokens.
    pub predicted_arguments: f64,
    pub predicted_result: f64,
    /// The message that holds it, by which a host may drop it.
    pub message: Key,
    /// How many calls the conversation had made before it.
    pub number: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Context {
    /// By a digest of the host's id for each.
    calls: IndexMap<Key, Call>,
    /// Kept up to date call by call, so that a turn costs no more in a long conversation.
    #[serde(skip)]
    sums: Option<Sums>,
}

#[derive(Clone, Default)]
pub(super) struct Sums {
    pub by_tool: BTreeMap<Arc<Target>, CarriedCalls>,
    pub predicted_of_mcp: f64,
    pub predicted_of_host: f64,
}

impl Context {
    pub(super) fn get(&self, id: Key) -> Option<&Call> {
        self.calls.get(&id)
    }

    /// In the place of the call with that id, if there is one.
    pub(super) fn put(&mut self, id: Key, call: Call) {
        if let Some(sums) = &mut self.sums {
            self.calls.get(&id).into_iter().for_each(|old| sums.remove(old));
            sums.add(&call);
        }
        self.calls.insert(id, call);
    }

    /// True if any was dropped.
    pub(super) fn retain(&mut self, stays: impl Fn(&Call) -> bool) -> bool {
        let before = self.calls.len();
        self.calls.retain(|_, call| stays(call));
        self.sums.take_if(|_| self.calls.len() < before);
        self.calls.len() < before
    }

    pub(super) fn sums(&mut self) -> &Sums {
        self.sums.get_or_insert_with(|| {
            let mut sums = Sums::default();
            self.calls.values().for_each(|call| sums.add(call));
            sums
        })
    }
}

impl Sums {
    fn add(&mut self, call: &Call) {
        let target = &call.seen.target;
        self.by_tool
            .entry(target.clone())
            .or_insert_with(|| CarriedCalls::none_of(target))
            .add(&call.seen);
        *self.predicted(target) += call.predicted_arguments + call.predicted_result;
    }

    fn remove(&mut self, call: &Call) {
        let SeenCall { target, arguments, result, .. } = &call.seen;
        *self.predicted(target) -= call.predicted_arguments + call.predicted_result;
        if let Some(mut sum) = self.by_tool.remove(target).filter(|sum| sum.calls > 1) {
            sum.calls -= 1;
            sum.arguments -= arguments;
            sum.results -= result;
            self.by_tool.insert(target.clone(), sum);
        }
    }

    fn predicted(&mut self, target: &Target) -> &mut f64 {
        if target.is_hosts_own() { &mut self.predicted_of_host } else { &mut self.predicted_of_mcp }
    }
}
