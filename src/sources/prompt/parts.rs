//! [`PartSums`]: the parts of a request other than its calls, summed by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::account::{FixedParts, PartKind, SeenPart, Target};

/// Skills and the like beyond this many are summed under no name.
const MOST_NAMES: usize = 2000;

#[derive(Clone, Default)]
pub struct PartSums(BTreeMap<(PartKind, String, Option<String>), u64>);

impl PartSums {
    pub fn add(&mut self, SeenPart { kind, name, server, tokens, .. }: &SeenPart) {
        let mut key = (*kind, name.clone(), server.clone());
        if self.0.len() >= MOST_NAMES && !self.0.contains_key(&key) {
            key.1.clear();
        }
        *self.0.entry(key).or_default() += tokens;
    }

    pub fn add_images(&mut self, tool: &Target, tokens: u64) {
        if tokens > 0 {
            let server = (tool.server != Target::HOST).then(|| tool.server.clone());
            self.add(&SeenPart { server, ..SeenPart::new(PartKind::Image, &tool.name, tokens) });
        }
    }

    fn all(&self, are_listed: bool) -> Vec<SeenPart> {
        let wanted = self
            .0
            .iter()
            .filter(|((kind, ..), tokens)| kind.is_listed() == are_listed && **tokens > 0);
        wanted
            .map(|((kind, name, server), tokens)| SeenPart {
                server: server.clone(),
                ..SeenPart::new(*kind, name, *tokens)
            })
            .collect()
    }

    pub fn fixed(&self) -> Arc<FixedParts> {
        FixedParts::new(self.all(true))
    }

    pub fn texts(&self) -> Vec<SeenPart> {
        self.all(false)
    }
}

impl<'a> Extend<&'a SeenPart> for PartSums {
    fn extend<I: IntoIterator<Item = &'a SeenPart>>(&mut self, parts: I) {
        parts.into_iter().for_each(|part| self.add(part));
    }
}
