//! What `doctor` asks of a ledger.

use std::ops::RangeInclusive;

use super::Ledger;
use crate::ledger::metrics::series;
use crate::ledger::sql::{Access, Result, record, values};
use crate::plumbing::time::Timestamp;

impl Ledger {
    /// Fails as a proxy's write would, and changes nothing.
    pub fn try_writing(&mut self) -> Result<()> {
        let no_row = "INSERT INTO health SELECT * FROM health WHERE 1 = 0";
        self.database.transaction(Access::Append, |ledger| ledger.run(no_row))
    }

    /// When the last call or turn ended.
    pub fn last_activity(&mut self) -> Result<Option<Timestamp>> {
        record!(Last { ended: Option<Timestamp> });
        let both = "(SELECT max(ended) AS ended FROM calls UNION ALL SELECT max(ended) FROM observed) AS last";
        Ok(self.database.all::<Last>(both, &[])?.into_iter().filter_map(|it| it.ended).max())
    }

    /// From the first turn that has the provider's figures to the last.
    pub fn observed_span(&mut self) -> Result<Option<RangeInclusive<Timestamp>>> {
        let first = self.database.integer("SELECT min(ended) FROM observed", &[])?;
        let last = self.database.integer("SELECT max(ended) FROM observed", &[])?;
        Ok((last > 0).then_some(Timestamp(first)..=Timestamp(last)))
    }

    pub fn models_since(&mut self, since: Timestamp) -> Result<Vec<String>> {
        record!(Used { model: String });
        let used = "(SELECT DISTINCT model FROM observed WHERE ended >= $1 AND input > 0) AS used ORDER BY model";
        Ok(self
            .database
            .all::<Used>(used, &values![since])?
            .into_iter()
            .map(|it| it.model)
            .collect())
    }

    pub fn lost_events(&mut self) -> Result<u64> {
        let sum = "SELECT CAST(sum(amount) AS BIGINT) FROM tallies WHERE name = $1";
        Ok(self.database.integer(sum, &values![series::LEDGER_DROPPED.name])?.unsigned_abs())
    }

    pub fn event_count(&mut self) -> Result<u64> {
        let count = "SELECT (SELECT count(*) FROM calls) + (SELECT count(*) FROM observed)";
        Ok(self.database.integer(count, &[])?.unsigned_abs())
    }
}
