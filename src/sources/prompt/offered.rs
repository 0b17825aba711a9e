//! [`Offered`]: what a request sends of each tool and server, beside its history.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use indexmap::map::serde_seq;
use serde::{Deserialize, Serialize};

use super::Tokens;
use crate::account::{SeenPart, SurfaceCost, Target};
use crate::model::tokens::Tokenizer;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Offered {
    /// MCP's tools, and by server its instructions.
    #[serde(with = "serde_seq")]
    pub tools: IndexMap<Target, Tokens>,
    pub instructions: BTreeMap<String, Tokens>,
    pub host_tools: Tokens,
    pub host_defers: bool,
    /// The host's own definitions, and the sections of the system prompt.
    pub parts: Vec<SeenPart>,
}

impl Offered {
    pub fn all_definitions(&self) -> Tokens {
        self.tools.values().copied().sum()
    }

    pub fn all_instructions(&self) -> Tokens {
        self.instructions.values().copied().sum()
    }

    pub fn add(&mut self, more: &Self) {
        for (target, tokens) in &more.tools {
            *self.tools.entry(target.clone()).or_default() += *tokens;
        }
        for (server, tokens) in &more.instructions {
            *self.instructions.entry(server.clone()).or_default() += *tokens;
        }
        self.host_tools += more.host_tools;
        self.parts.extend_from_slice(&more.parts);
        self.host_defers |= more.host_defers;
    }

    pub fn surface(&self, tokenizer: Tokenizer) -> SurfaceCost {
        SurfaceCost::observed(
            self.tools.iter().map(|(target, tokens)| (target.clone(), tokens.ours)),
            self.instructions.iter().map(|(server, tokens)| (server.clone(), tokens.ours)),
            self.host_defers,
            tokenizer,
        )
    }
}
