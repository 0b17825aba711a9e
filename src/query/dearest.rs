//! The dearest conversations of a period, and what made them dear.

use serde::Serialize;

use super::filter::Query;
use super::parts::PartShare;
use super::totals::{Order, Totals};
use crate::account::{PICOS_A_DOLLAR, PartKind};
use crate::ledger::sql::{Line, Result};
use crate::plumbing::calendar::Date;

#[derive(Debug, Serialize)]
pub struct DearConversation {
    pub id: String,
    pub host: String,
    pub started: String,
    #[serde(skip)]
    pub first_day: Date,
    pub turns: u64,
    /// The tokens of an average turn's request.
    pub mean_context: u64,
    pub total_usd: f64,
    pub lost_usd: f64,
    #[serde(skip)]
    pub parts: Vec<PartShare>,
}

impl Totals<'_> {
    /// Each with what it has of the query's turns.
    pub fn dearest_conversations(
        &mut self,
        query: &Query,
        most: usize,
    ) -> Result<Vec<DearConversation>> {
        let mut all = Vec::new();
        for Line { key, sums } in self.conversations(query, Order::Dearest, most)? {
            let parts = self.causes(&Query { ids: Some(vec![key.id]), ..query.clone() })?.by_part();
            let input = parts.iter().filter(|part| part.label.kind != PartKind::Output);
            all.push(DearConversation {
                id: key.name.unwrap_or_default(),
                host: key.host.unwrap_or_default(),
                started: key.started.to_rfc3339(),
                first_day: key.started.day_in(&self.zone),
                turns: sums.turns as u64,
                mean_context: input.map(|part| part.tokens).sum::<u64>()
                    / (sums.turns as u64).max(1),
                total_usd: sums.bill_picos / PICOS_A_DOLLAR,
                lost_usd: parts
                    .iter()
                    .filter_map(|part| part.lost_usd)
                    .fold(0.0, |sum, more| sum + more),
                parts,
            });
        }
        all.retain(|it| it.total_usd > 0.0);
        Ok(all)
    }
}
