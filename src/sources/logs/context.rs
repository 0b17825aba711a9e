//! What a conversation's history holds at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::account::{CarriedCalls, FixedParts, Key, PartKind, SeenCall, SeenPart, Target};
use crate::sources::prompt::PartSums;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Call {
    pub seen: SeenCall,
    /// In the model's tokens.
    pub predicted_arguments: f64,
    pub predicted_result: f64,
    pub images: u64,
    pub place: Place,
}

/// The parts of one message that are no calls.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Text {
    pub parts: Vec<SeenPart>,
    pub place: Place,
}

/// What a host may drop a call or a text by.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    /// The message that holds it.
    pub message: Key,
    /// How many calls and texts the conversation had before it.
    pub number: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Context {
    /// By a digest of the host's id for each.
    calls: IndexMap<Key, Call>,
    texts: IndexMap<Key, Text>,
    /// Kept up to date call by call, so that a turn costs no more in a long conversation.
    #[serde(skip)]
    sums: Option<Sums>,
}

#[derive(Clone, Default)]
pub(super) struct Sums {
    pub by_tool: BTreeMap<Arc<Target>, CarriedCalls>,
    pub predicted_of_mcp: f64,
    pub predicted_of_host: f64,
    pub images: BTreeMap<Arc<Target>, u64>,
    /// Those of the texts that are of a listed kind, and the others.
    pub listed: PartSums,
    pub said: PartSums,
    /// `listed` with the tool list's parts, until either changes.
    pub fixed: Option<Arc<FixedParts>>,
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

    pub(super) fn has_text(&self, id: Key) -> bool {
        self.texts.contains_key(&id)
    }

    /// In the place of the text with that id, if there is one.
    pub(super) fn put_text(&mut self, id: Key, text: Text) {
        match self.texts.get(&id) {
            Some(old) if old.parts == text.parts => return,
            Some(_) => self.sums = None,
            None => self.sums.iter_mut().for_each(|sums| sums.add_text(&text)),
        }
        self.texts.insert(id, text);
    }

    /// True if anything was dropped. The system prompt never is.
    pub(super) fn retain(&mut self, stays: impl Fn(Place) -> bool) -> bool {
        let before = self.calls.len() + self.texts.len();
        self.calls.retain(|_, call| stays(call.place));
        self.texts.retain(|_, text| {
            stays(text.place) || text.parts.iter().any(|part| part.kind == PartKind::System)
        });
        let has_dropped = self.calls.len() + self.texts.len() < before;
        self.sums.take_if(|_| has_dropped);
        has_dropped
    }

    pub(super) fn sums(&mut self) -> &mut Sums {
        self.sums.get_or_insert_with(|| {
            let mut sums = Sums::default();
            self.calls.values().for_each(|call| sums.add(call));
            self.texts.values().for_each(|text| sums.add_text(text));
            sums
        })
    }
}

impl Sums {
    fn add_text(&mut self, text: &Text) {
        for part in &text.parts {
            self.fixed.take_if(|_| part.kind.is_listed());
            if part.kind.is_listed() { &mut self.listed } else { &mut self.said }.add(part);
        }
    }

    fn add(&mut self, call: &Call) {
        let target = &call.seen.target;
        if call.images > 0 {
            *self.images.entry(target.clone()).or_default() += call.images;
        }
        self.by_tool
            .entry(target.clone())
            .or_insert_with(|| CarriedCalls::none_of(target))
            .add(&call.seen);
        *self.predicted(target) += call.predicted_arguments + call.predicted_result;
    }

    fn remove(&mut self, call: &Call) {
        let SeenCall { target, arguments, result, .. } = &call.seen;
        *self.predicted(target) -= call.predicted_arguments + call.predicted_result;
        self.images.get_mut(target).into_iter().for_each(|images| *images -= call.images);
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
