//! [`Causes`]: what each tool and server added to some turns.
//!
//! Pruned ledgers hold these as JSON. Fields may be added, but never renamed or given a new meaning.

use std::collections::HashMap;
use std::ops::AddAssign;

use indexmap::IndexMap;
use indexmap::map::serde_seq;
use serde::{Deserialize, Serialize};

use super::names::Spellings;
use crate::account::Target;
use crate::ledger::metrics::Buckets;
use crate::plumbing::calendar::Date;
use crate::plumbing::sums::add_all;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Causes {
    #[serde(with = "serde_seq")]
    pub tools: IndexMap<Target, ToolUsage>,
    #[serde(with = "serde_seq")]
    pub host_tools: IndexMap<Target, ToolUsage>,
    pub host_definitions_usd: f64,
    /// By server: its instructions over all turns, their dollars, and its calls' microseconds.
    pub instructions: IndexMap<String, u64>,
    pub instructions_usd: IndexMap<String, f64>,
    pub latency: IndexMap<String, Buckets>,
}

/// One server's part of a conversation's tax.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServerTax {
    pub name: String,
    /// `None` if it is that of all its days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<Date>,
    pub cumulative: u64,
    pub usd: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct ToolUsage {
    pub calls: u64,
    pub errors: u64,
    /// Counted once, when they were new.
    pub argument_tokens: u64,
    pub result_tokens: u64,
    /// The results before any filter, script or cut by the host.
    pub raw_result_tokens: u64,
    /// Its definition, over all the turns that sent it.
    pub definitions: u64,
    /// Arguments and results, over all the later turns that carried them.
    pub carried: u64,
    /// `definitions` and `carried` in dollars, over the turns that have a price.
    #[serde(skip_serializing_if = "is_zero")]
    pub definitions_usd: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub carried_usd: f64,
}

fn is_zero(usd: &f64) -> bool {
    *usd == 0.0
}

impl ToolUsage {
    pub fn usd(&self) -> f64 {
        self.definitions_usd + self.carried_usd
    }
}

impl Causes {
    /// For sums that were stored before a call showed a real name. Gives the servers that it renamed.
    pub fn respell(&mut self, spellings: &Spellings) -> HashMap<String, String> {
        let mut servers = HashMap::new();
        let mut note = |old: &String, new: &String| {
            servers.extend((old != new).then(|| (old.clone(), new.clone())));
        };
        let old = std::mem::take(&mut self.tools);
        for (target, &usage) in &old {
            let is_listed_too = |it: &Target| {
                usage.definitions > 0 && old.get(it).is_some_and(|it| it.definitions > 0)
            };
            let real = Some(spellings.target(target))
                .filter(|it| !is_listed_too(it))
                .unwrap_or(target.clone());
            note(&target.server, &real.server);
            *self.tools.entry(real).or_default() += usage;
        }
        self.instructions.keys().for_each(|name| note(name, &spellings.server(name)));
        let real = |name: String| servers.get(&name).cloned().unwrap_or(name);
        let tokens = std::mem::take(&mut self.instructions);
        add_all(&mut self.instructions, tokens.into_iter().map(|(name, it)| (real(name), it)));
        let usd = std::mem::take(&mut self.instructions_usd);
        add_all(&mut self.instructions_usd, usd.into_iter().map(|(name, it)| (real(name), it)));
        servers
    }

    /// Makes the dollars of one conversation's causes add up to those of its tax. Where its bill is
    /// modelled they have none yet, and each token is worth the conversation's mean.
    pub(super) fn spread_dollars(&mut self, tax_usd: f64) {
        if self.tax_usd() == 0.0 {
            for usage in self.tools.values_mut() {
                usage.definitions_usd = usage.definitions as f64;
                usage.carried_usd = usage.carried as f64;
            }
            self.instructions_usd =
                self.instructions.iter().map(|(name, it)| (name.clone(), *it as f64)).collect();
        }
        let factor = Some(tax_usd / self.tax_usd()).filter(|it| it.is_finite()).unwrap_or(0.0);
        let of_tools =
            self.tools.values_mut().flat_map(|it| [&mut it.definitions_usd, &mut it.carried_usd]);
        of_tools.chain(self.instructions_usd.values_mut()).for_each(|usd| *usd *= factor);
    }

    fn tax_usd(&self) -> f64 {
        self.tools.values().map(ToolUsage::usd).sum::<f64>()
            + self.instructions_usd.values().sum::<f64>()
    }

    pub(super) fn by_server(&self, day: Option<Date>) -> Vec<ServerTax> {
        let mut sums = IndexMap::<&str, ServerTax>::new();
        for (target, usage) in &self.tools {
            let sum = sums.entry(&target.server).or_default();
            sum.cumulative += usage.definitions + usage.carried;
            sum.usd += usage.usd();
        }
        self.instructions
            .iter()
            .for_each(|(name, it)| sums.entry(name).or_default().cumulative += it);
        self.instructions_usd.iter().for_each(|(name, it)| sums.entry(name).or_default().usd += it);
        sums.retain(|_, sum| sum.cumulative > 0);
        sums.into_iter()
            .map(|(name, sum)| ServerTax { name: name.to_owned(), day, ..sum })
            .collect()
    }
}

impl AddAssign for Causes {
    fn add_assign(&mut self, more: Self) {
        add_all(&mut self.tools, more.tools);
        add_all(&mut self.host_tools, more.host_tools);
        self.host_definitions_usd += more.host_definitions_usd;
        add_all(&mut self.instructions, more.instructions);
        add_all(&mut self.instructions_usd, more.instructions_usd);
        add_all(&mut self.latency, more.latency);
    }
}
