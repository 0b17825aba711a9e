//! [`Query`]: which turns to sum, and that as SQL.

use std::ops::{Range, RangeInclusive};

use crate::account::Key;
use crate::ledger::sql::Value;
use crate::ledger::store::settled::{ItemSums, TurnSums};
use crate::plumbing::calendar::{Date, Period, Zone, day_after};
use crate::plumbing::sums::Summed;
use crate::plumbing::time::Timestamp;

/// Stands for a label that is not known, or was withheld.
pub const UNLABELLED: &str = "(none)";

/// What turns can be summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Time(Period),
    Team,
    User,
    Project,
    Model,
    Host,
    Service,
}

/// The default is every turn.
#[derive(Clone, Default)]
pub struct Query {
    /// Whole days.
    pub period: Option<Range<Timestamp>>,
    /// A turn must have each.
    pub names: Vec<(Dimension, String)>,
    /// Whether its conversation must have the provider's figures, or must lack them.
    pub is_billed: Option<bool>,
    pub conversation: Option<String>,
    pub ids: Option<Vec<Key>>,
    /// Only the sub-agents and side requests of this conversation.
    pub parent: Option<Parent>,
    /// Leaves out the conversations that may yet change their labels.
    pub is_only_firm: bool,
}

#[derive(Clone)]
pub struct Parent {
    pub book: Key,
    pub name: String,
}

/// Which figures are summed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lines {
    Turns,
    Items,
    /// The same as `Turns`, where each line must name its conversation.
    TurnsOfConversations,
    /// The same again, where nothing else is asked of the conversations.
    TurnsToRank,
    Trial,
}

/// All of a statement from `FROM` to the end of its conditions. The figures are in `sums`.
pub(super) struct Clauses {
    pub text: String,
    pub parameters: Vec<Value>,
}

impl Dimension {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time(period) => period.name(),
            Self::Team => "team",
            Self::User => "user",
            Self::Project => "project",
            Self::Model => "model",
            Self::Host => "host",
            Self::Service => "service",
        }
    }

    pub(super) fn column(self) -> String {
        match self {
            Self::Time(_) | Self::Model => format!("slots.{}", self.name()),
            Self::User => "labels.user_name".to_owned(),
            _ => format!("labels.{}", self.name()),
        }
    }
}

impl Query {
    #[must_use]
    pub fn in_days(&self, days: &RangeInclusive<Date>, zone: &Zone) -> Self {
        let dawn = |day: Date| {
            if day.year() < 1970 { Timestamp::default() } else { Timestamp::dawn(day, zone) }
        };
        Self { period: Some(dawn(*days.start())..dawn(day_after(*days.end()))), ..self.clone() }
    }

    #[must_use]
    pub fn with(mut self, dimension: Dimension, name: Option<&str>) -> Self {
        self.names.extend(name.map(|name| (dimension, name.to_owned())));
        self
    }

    pub(super) fn span(&self) -> Range<Timestamp> {
        self.period.clone().unwrap_or(Timestamp::ALL_TIME)
    }

    fn has(&self, dimension: Dimension) -> bool {
        self.names.iter().any(|(it, _)| *it == dimension)
    }

    /// The conditions on `slots`, `labels` and `settled`, other than the period.
    pub(super) fn conditions(&self) -> Clauses {
        let mut clauses = Clauses { text: "TRUE".to_owned(), parameters: Vec::new() };
        let named = self
            .names
            .iter()
            .map(|(by, name)| (format!("coalesce({}, '{UNLABELLED}')", by.column()), name));
        for (column, name) in
            named.chain(self.conversation.iter().map(|name| ("settled.name".to_owned(), name)))
        {
            clauses.parameters.push(name.into());
            clauses.text += &format!(" AND {column} = ${}", clauses.parameters.len());
        }
        if let Some(Parent { book, name }) = &self.parent {
            clauses.parameters.push(name.into());
            clauses.text += &format!(
                " AND settled.book = {} AND settled.parent = ${}",
                book.0,
                clauses.parameters.len()
            );
        }
        if let Some(is_billed) = self.is_billed {
            clauses.text += &format!(
                " AND slots.turn_source {} ('observed', 'logged', 'reported')",
                if is_billed { "IN" } else { "NOT IN" }
            );
        }
        if let Some(ids) = &self.ids {
            clauses.text += &format!(
                " AND settled.id IN (0{})",
                String::from_iter(ids.iter().map(|id| format!(", {}", id.0)))
            );
        }
        clauses
    }

    /// A day counts if all of it is in the period. Only one that was pruned in another time zone can be cut.
    pub(super) fn is_in_period(&self) -> String {
        let Range { start, end } = self.span();
        format!("slots.dawn >= {} AND slots.dusk <= {}", start.0, end.0)
    }

    pub(super) fn clauses(&self, lines: Lines) -> Clauses {
        let Clauses { text, parameters } = self.conditions();
        // SQLite keeps the order of a cross join. Otherwise it reads all the sums once for each rate.
        let text = format!(
            "FROM {} JOIN slots ON slots.id = sums.slot CROSS JOIN rates
             WHERE rates.class = slots.class AND slots.at BETWEEN rates.since AND rates.until AND {text} AND {}",
            self.tables(lines),
            self.is_in_period()
        );
        Clauses { text, parameters }
    }

    /// The daily totals, unless they do not tell apart what is asked for.
    pub(super) fn tables(&self, lines: Lines) -> String {
        let is_of_few = self.conversation.is_some() || self.ids.is_some() || self.parent.is_some();
        let (daily, own) = match lines {
            Lines::Turns => ((!is_of_few).then_some("daily_turns"), "turn_sums"),
            Lines::Items => {
                ((!is_of_few && !self.has(Dimension::User)).then_some("daily_items"), "item_sums")
            }
            Lines::TurnsToRank if !is_of_few && self.names.is_empty() => {
                return "turn_sums AS sums".to_owned();
            }
            Lines::TurnsOfConversations | Lines::TurnsToRank => (None, "turn_sums"),
            Lines::Trial => (None, "trial_sums"),
        };
        let Some(daily) = daily else {
            return format!(
                "{own} AS sums JOIN settled ON settled.id = sums.conversation JOIN labels ON labels.id = settled.labels"
            );
        };
        let source =
            if self.is_only_firm { less_doubtful(daily, own, lines) } else { daily.to_owned() };
        format!("{source} AS sums JOIN labels ON labels.id = sums.labels")
    }

    /// How many conversations have a turn in a group. Each counts on its first day in that group.
    pub(super) fn conversations(&self, by: &[Dimension]) -> String {
        let of_model = if self.has(Dimension::Model) || by.contains(&Dimension::Model) {
            "model_"
        } else {
            ""
        };
        let mut is_first = format!("{of_model}day_before < {}", self.span().start.0);
        for dimension in by {
            let dawn = match dimension {
                Dimension::Time(Period::Day) => "dawn",
                Dimension::Time(Period::Week) => "week_dawn",
                Dimension::Time(Period::Month) => "month_dawn",
                _ => continue,
            };
            is_first += &format!(" OR {of_model}day_before < slots.{dawn}");
        }
        format!("sum(CASE WHEN {is_first} THEN {of_model}opens ELSE 0 END)")
    }
}

fn less_doubtful(daily: &str, own: &str, lines: Lines) -> String {
    let (labels, key, names) = match lines {
        Lines::Items => ("team_labels", "item", ItemSums::names()),
        _ => ("labels", "day_before, model_day_before", TurnSums::names()),
    };
    format!(
        "(SELECT slot, labels, {key}, {} FROM {daily} UNION ALL
          SELECT slot, {labels}, {key}, -{} FROM settled JOIN {own} ON conversation = id WHERE firm_at > {})",
        names.join(", "),
        names.join(", -"),
        Timestamp::now().0
    )
}
