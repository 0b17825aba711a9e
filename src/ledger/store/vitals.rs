//! What proxies say of themselves: counters of what is no call, and their servers' health.

use std::collections::BTreeMap;

use super::Ledger;
use super::rows::{HealthRow, TallyRow};
use super::tables::Rows;
use crate::account::Key;
use crate::ledger::metrics::Tally;
use crate::ledger::sql::{Access, Result, record};
use crate::plumbing::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub tallies: Vec<Tally>,
    pub servers: BTreeMap<String, Health>,
}

#[derive(Clone, Copy, Debug)]
pub struct Health {
    pub is_up: bool,
    pub at: Timestamp,
}

impl Vitals {
    pub(super) fn add_to(&self, writer: Key, rows: &mut Rows) {
        for Tally { name, subject, outcome, amount } in self.tallies.iter().cloned() {
            rows.add(TallyRow { writer, name, subject, outcome, amount });
        }
        for (server, health) in &self.servers {
            rows.add(HealthRow { server: server.clone(), up: health.is_up, at: health.at });
        }
    }
}

impl Ledger {
    /// Summed over every process that has written.
    pub fn vitals(&mut self) -> Result<Vitals> {
        record!(Sum { name: String, subject: String, outcome: String, amount: u64 });
        let sums = "(SELECT name, subject, outcome, CAST(sum(amount) AS BIGINT) AS amount
                     FROM tallies GROUP BY name, subject, outcome) AS sums";
        self.database.transaction(Access::Read, |snapshot| {
            let mut vitals = Vitals::default();
            snapshot.each(sums, &[], |Sum { name, subject, outcome, amount }| {
                vitals.tallies.push(Tally { name, subject, outcome, amount });
            })?;
            snapshot.each("health", &[], |HealthRow { server, up, at }| {
                vitals.servers.insert(server, Health { is_up: up, at });
            })?;
            Ok(vitals)
        })
    }
}
