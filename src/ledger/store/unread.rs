//! The hosts' logs that could not be read. Without this count, their missing turns would look like a saving.

use serde::{Serialize, Serializer};

use super::Ledger;
use crate::account::Key;
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// The logs that the last import on one machine could not read in full.
#[derive(Clone, Debug, Serialize)]
pub struct UnreadLogs {
    #[serde(flatten)]
    pub whose: Affiliation,
    pub logs: u64,
    /// When the newest of them was last written.
    #[serde(serialize_with = "as_text")]
    pub latest: Timestamp,
}

record!(UnreadRow { team: Option<String>, user_name: Option<String>, logs: u64, latest: Timestamp });

fn as_text<S: Serializer>(time: &Timestamp, out: S) -> std::result::Result<S::Ok, S::Error> {
    out.serialize_str(&time.to_rfc3339())
}

impl UnreadLogs {
    /// In the place of what that machine said before.
    pub(super) fn write(&self, machine: Key, database: &mut Database) -> Result<()> {
        database.execute("DELETE FROM unread_logs WHERE machine = $1", values![machine])?;
        if self.logs > 0 {
            let Affiliation { team, user, .. } = self.whose.clone();
            let insert =
                "INSERT INTO unread_logs VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
            database.execute(insert, values![machine, team, user, self.logs, self.latest])?;
        }
        Ok(())
    }
}

impl Ledger {
    pub fn note_unread_logs(&mut self, machine: Key, unread: &UnreadLogs) -> Result<()> {
        let noted = "SELECT count(*) FROM unread_logs WHERE machine = $1";
        // An import that finds nothing new and nothing wrong has no need to write.
        if unread.logs == 0 && self.database.integer(noted, &values![machine])? == 0 {
            return Ok(());
        }
        self.database.transaction(Access::Append, |database| unread.write(machine, database))
    }

    /// Only machines that have some.
    pub fn unread_logs(&mut self) -> Result<Vec<UnreadLogs>> {
        let of_row = |UnreadRow { team, user_name, logs, latest }| UnreadLogs {
            whose: Affiliation { team, user: user_name, ..Affiliation::default() },
            logs,
            latest,
        };
        Ok(self
            .database
            .all("unread_logs ORDER BY latest DESC", &[])?
            .into_iter()
            .map(of_row)
            .collect())
    }
}
