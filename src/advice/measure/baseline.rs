//! What has changed since catalogues were saved.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{MeasuredServer, Measurement};
use crate::plumbing::text::grouped;
use crate::proxy::gather::{self, Gathered};

#[derive(Debug, Serialize)]
pub struct Growth {
    /// Tokens per turn, over the servers that could be measured both times.
    pub before: u64,
    pub after: u64,
    /// Largest growth first.
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub server: String,
    /// `None` stands for the server's instructions.
    pub tool: Option<String>,
    /// Zero where it was absent or disabled.
    pub before: u64,
    pub after: u64,
}

/// By how much the tokens of a turn may rise.
#[derive(Clone, Copy, Debug)]
pub enum Allowance {
    Tokens(u64),
    Percent(f64),
}

impl std::str::FromStr for Allowance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowance = match text.trim().strip_suffix('%') {
            Some(percent) => percent
                .trim()
                .parse()
                .ok()
                .filter(|it: &f64| (0.0..1e9).contains(it))
                .map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Tokens),
        };
        allowance.ok_or("write tokens such as 200, or a share such as 5%")
    }
}

impl Change {
    pub fn delta(&self) -> i64 {
        self.after.cast_signed() - self.before.cast_signed()
    }
}

impl Growth {
    /// Why it is more than is allowed, if it is.
    pub fn excess(&self, allowance: Allowance) -> Option<String> {
        let (allowed, written) = match allowance {
            Allowance::Tokens(tokens) => (tokens as f64, grouped(tokens)),
            Allowance::Percent(percent) => {
                (self.before as f64 * percent / 100.0, format!("{percent}%"))
            }
        };
        let rise = self.after.saturating_sub(self.before);
        (rise as f64 > allowed).then(|| {
            format!("a turn pays {} tokens more than the baseline's {}, and --max-increase is {written}", grouped(rise), grouped(self.before))
        })
    }

    pub fn read_baseline(folder: &Path) -> Result<Vec<Gathered>> {
        gather::read_folder(folder)
    }

    /// A server that failed is left out, rather than shown as having shrunk.
    pub fn between(baseline: &[Gathered], now: &Measurement) -> Self {
        let failed: HashSet<_> = now
            .servers
            .iter()
            .filter(|server| server.error.is_some())
            .map(|server| &server.name)
            .collect();
        let before: Vec<_> =
            baseline.iter().map(|server| MeasuredServer::new(server, now.options)).collect();
        let mut costs: BTreeMap<_, [u64; 2]> = BTreeMap::new();
        for (side, servers) in [&before, &now.servers].into_iter().enumerate() {
            for server in servers.iter().filter(|server| !failed.contains(&server.name)) {
                costs.entry((&server.name, None)).or_default()[side] = server.instructions;
                for tool in server.tools.iter().filter(|tool| tool.enabled) {
                    costs.entry((&server.name, Some(&tool.name))).or_default()[side] =
                        tool.cost.tokens;
                }
            }
        }
        let total = |side: usize| costs.values().map(|cost| cost[side]).sum();
        let all = costs.iter().map(|(&(server, tool), &[before, after])| Change {
            server: server.clone(),
            tool: tool.cloned(),
            before,
            after,
        });
        let mut changes: Vec<_> = all.filter(|change| change.delta() != 0).collect();
        changes.sort_by_key(|change| -change.delta());
        Self { before: total(0), after: total(1), changes }
    }
}
