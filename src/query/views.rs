//! The views of `report --by`, as tables.
//!
//! A released column keeps its place, so new ones go at the end.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::amount::Share;
use super::filter::Dimension;
use super::report::{NamedShare, Report};
use super::totals::Row;
use crate::plumbing::calendar::Period;
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{percent, share};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Breakdown {
    Day,
    /// From Monday to Sunday
    Week,
    Month,
    Team,
    User,
    Project,
    Model,
    Host,
    /// An agent service, by the name in its address or its telemetry
    Service,
    Turn,
    Conversation,
    /// The whole bill, by what the context held
    Part,
    Server,
    Tool,
    Kind,
    /// What lost caches cost, by cause
    Cache,
}

#[derive(Clone, Copy)]
pub enum View {
    One(Breakdown),
    Two([Dimension; 2]),
}

impl Breakdown {
    fn dimension(self) -> Option<Dimension> {
        Some(match self {
            Self::Day => Dimension::Time(Period::Day),
            Self::Week => Dimension::Time(Period::Week),
            Self::Month => Dimension::Time(Period::Month),
            Self::Team => Dimension::Team,
            Self::User => Dimension::User,
            Self::Project => Dimension::Project,
            Self::Model => Dimension::Model,
            Self::Host => Dimension::Host,
            Self::Service => Dimension::Service,
            Self::Turn
            | Self::Conversation
            | Self::Part
            | Self::Server
            | Self::Tool
            | Self::Kind
            | Self::Cache => return None,
        })
    }
}

impl View {
    /// `None` for the overview.
    pub fn of(named: &[Breakdown]) -> Result<Option<Self>> {
        match *named {
            [] => Ok(None),
            [only] => Ok(Some(Self::One(only))),
            [first, second]
                if first != second
                    && let Some(both) = first.dimension().zip(second.dimension()) =>
            {
                Ok(Some(Self::Two(both.into())))
            }
            _ => bail!(
                "--by takes one view, or two of day, week, month, team, user, project, model, host and service"
            ),
        }
    }

    /// The labels that it sums turns by, if any.
    pub fn dimensions(self) -> Vec<Dimension> {
        match self {
            Self::One(one) => Vec::from_iter(one.dimension()),
            Self::Two(both) => both.into(),
        }
    }

    pub fn lists_conversations(self) -> bool {
        matches!(self, Self::One(Breakdown::Turn | Breakdown::Conversation))
    }
}

impl Report {
    /// One view in full. The report's selection must have had its dimensions.
    pub fn table(&self, view: View) -> Table {
        match view {
            View::Two(both) => self.sums_table(both, &self.rows),
            View::One(one) if let Some(dimension) = one.dimension() => {
                self.sums_table([dimension], &self.rows)
            }
            View::One(Breakdown::Turn) => self.turns_table(),
            View::One(Breakdown::Conversation) => self.conversations_table(),
            View::One(Breakdown::Part) => self.parts_table(),
            View::One(Breakdown::Server) => self.servers_table(),
            View::One(Breakdown::Tool) => self.tools_table(),
            View::One(Breakdown::Kind) => self.kinds_table(),
            View::One(_) => self.caches_table(),
        }
    }

    /// One view for a file, which has no headline. A cause has no bill of its own, so each row gets the report's.
    pub fn standalone_table(&self, view: View) -> Table {
        let View::One(
            Breakdown::Part
            | Breakdown::Server
            | Breakdown::Tool
            | Breakdown::Kind
            | Breakdown::Cache,
        ) = view
        else {
            return self.table(view);
        };
        self.table(view).with(["of total usd", "unpriced", "modelled"], |_| {
            let [unpriced, modelled] =
                doubts(self.cost.unpriced_turns, self.cost.modelled_turns, self.turns);
            [money(self.cost.total_usd), unpriced, modelled]
        })
    }

    /// The rows of a view by two labels, for JSON.
    pub fn rows_json(&self, by: [Dimension; 2]) -> Vec<Value> {
        let row = |of: &Row| {
            let mut row = json!({by[0].name(): of.name(0), by[1].name(): of.name(1)});
            let share = of.share;
            json!(share)
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, figure)| row[key] = figure.clone());
            row
        };
        self.rows.iter().map(row).collect()
    }

    pub(super) fn named_table<'a>(
        &self,
        by: Dimension,
        all: impl Iterator<Item = &'a NamedShare>,
    ) -> Table {
        let mut rows = Vec::from_iter(
            all.map(|it| Row { labels: [Some(it.name.clone()), None], share: it.share }),
        );
        rows.sort_by(|one, other| {
            other.share.bill_usd.unwrap_or(0.0).total_cmp(&one.share.bill_usd.unwrap_or(0.0))
        });
        self.sums_table([by], &rows)
    }

    fn sums_table<const N: usize>(&self, by: [Dimension; N], rows: &[Row]) -> Table {
        let labels = rows
            .iter()
            .map(|row| std::array::from_fn(|place| Cell::Text(row.name(place).to_owned())));
        let header = [
            "conversations",
            "turns",
            "cumulative",
            "share",
            "usd",
            "total usd",
            "unpriced",
            "modelled",
        ];
        Table::new(by.map(Dimension::name), labels).with(header, |place| {
            let Share {
                conversations,
                turns,
                cumulative,
                tax_usd,
                bill_usd,
                unpriced_turns,
                modelled_turns,
                ..
            } = rows[place].share;
            let [unpriced, modelled] = doubts(unpriced_turns, modelled_turns, turns);
            [
                conversations.into(),
                turns.into(),
                cumulative.into(),
                self.share(cumulative),
                money(tax_usd),
                money(bill_usd),
                unpriced,
                modelled,
            ]
        })
    }

    fn turns_table(&self) -> Table {
        let header = [
            "conversation",
            "host",
            "turn source",
            "tokenizer",
            "turn",
            "calls",
            "definitions",
            "instructions",
            "arguments",
            "results",
            "tax",
            "cumulative",
            "usd",
            "total usd",
            "bill",
            "started",
        ];
        let rows = self.conversations.iter().flat_map(|conversation| {
            conversation.running().map(|(number, turn, cumulative)| {
                let basis = match (turn.total_usd, turn.is_modelled()) {
                    (None, _) => "unpriced",
                    (_, true) => "modelled",
                    (_, false) => "reported",
                };
                [
                    Cell::from(&conversation.id),
                    Cell::from(&conversation.host),
                    conversation.turn_source.name().into(),
                    Cell::from(&self.tokenizer),
                    number.into(),
                    turn.calls.into(),
                    turn.definitions.into(),
                    turn.instructions.into(),
                    turn.arguments.into(),
                    turn.results.into(),
                    turn.tax.into(),
                    cumulative.into(),
                    money(turn.usd),
                    money(turn.total_usd),
                    basis.into(),
                    Cell::Text(turn.at.unwrap_or_default().to_rfc3339()),
                ]
            })
        });
        Table::new(header, rows)
    }

    fn conversations_table(&self) -> Table {
        let header = [
            "conversation",
            "host",
            "started",
            "turn source",
            "turns",
            "calls",
            "estimated calls",
            "cumulative",
            "mode",
            "always on",
            "kind",
            "model",
            "weighted",
            "usd",
            "total usd",
            "unpriced",
            "modelled",
            "team",
            "user",
            "project",
            "service",
        ];
        let text = |name: &Option<String>| Cell::from(name.as_deref().unwrap_or_default());
        let rows = self.conversations.iter().map(|it| {
            let turns = it.booked.turns.len() as u64;
            let [unpriced, modelled] =
                doubts(it.cost.unpriced_turns, it.cost.modelled_turns, turns);
            [
                Cell::from(&it.id),
                Cell::from(&it.host),
                Cell::from(&it.started),
                it.turn_source.name().into(),
                turns.into(),
                it.calls.into(),
                it.estimated_calls.into(),
                it.cumulative.into(),
                Cell::from(&it.mode),
                it.always_on.into(),
                it.kind.name().into(),
                text(&it.model),
                it.cost.weighted.into(),
                money(it.cost.usd),
                money(it.cost.total_usd),
                unpriced,
                modelled,
                text(&it.affiliation.team),
                text(&it.affiliation.user),
                text(&it.affiliation.project),
                text(&it.affiliation.service),
            ]
        });
        Table::new(header, rows)
    }

    fn parts_table(&self) -> Table {
        let text = |name: &Option<String>| Cell::from(name.as_deref().unwrap_or_default());
        let rows = self.by_part.iter().map(|it| {
            [
                it.label.kind.name().into(),
                Cell::from(&it.label.name),
                text(&it.label.server),
                text(&it.label.detail),
                it.tokens.into(),
                money(it.total_usd),
                Cell::Figure(share(it.usd(), self.cost.total_usd.unwrap_or(0.0))),
                money(it.lost_usd),
            ]
        });
        Table::new(
            ["kind", "name", "server", "detail", "tokens", "total usd", "share", "lost usd"],
            rows,
        )
    }

    fn servers_table(&self) -> Table {
        let rows = self.by_server.iter().map(|it| {
            [
                Cell::from(&it.name),
                it.calls.into(),
                it.definitions.into(),
                it.instructions.into(),
                it.carried.into(),
                it.cumulative.into(),
                self.share(it.cumulative),
                money(it.usd),
            ]
        });
        Table::new(
            [
                "server",
                "calls",
                "definitions",
                "instructions",
                "carried",
                "cumulative",
                "share",
                "usd",
            ],
            rows,
        )
    }

    fn tools_table(&self) -> Table {
        let rows = self.by_tool.iter().map(|it| {
            [
                Cell::from(&it.server),
                Cell::from(&it.name),
                it.usage.calls.into(),
                it.usage.definitions.into(),
                it.usage.carried.into(),
                it.cumulative.into(),
                self.share(it.cumulative),
                money(it.usd),
            ]
        });
        Table::new(
            ["server", "tool", "calls", "definitions", "carried", "cumulative", "share", "usd"],
            rows,
        )
    }

    fn kinds_table(&self) -> Table {
        let rows = self.by_kind.iter().map(|it| {
            [
                it.kind.name().into(),
                it.controlled_by.into(),
                it.costs.into(),
                it.calls.into(),
                it.definitions.into(),
                it.carried.into(),
                it.cumulative.into(),
                self.share(it.cumulative),
                money(it.usd),
            ]
        });
        Table::new(
            [
                "kind",
                "controlled by",
                "costs",
                "calls",
                "definitions",
                "carried",
                "cumulative",
                "share",
                "usd",
            ],
            rows,
        )
    }

    fn caches_table(&self) -> Table {
        let rows = self.cache_losses.iter().map(|it| {
            let server = it.kind.server.as_deref().unwrap_or_default();
            [
                it.kind.cause.description().into(),
                server.into(),
                it.turns.into(),
                it.tokens.into(),
                money(it.usd),
            ]
        });
        Table::new(["cause", "server", "turns", "tokens", "usd"], rows)
    }

    fn share(&self, tokens: u64) -> Cell {
        Cell::Figure(percent(tokens, self.cumulative))
    }
}

/// The shares of so many turns that are unpriced, and modelled. A few among many never show as none.
fn doubts(unpriced: u64, modelled: u64, turns: u64) -> [Cell; 2] {
    [unpriced, modelled].map(|some| {
        Cell::Figure(percent(if some > 0 { some.max(turns.div_ceil(1000)) } else { 0 }, turns))
    })
}

/// Without a sign, so that a spreadsheet takes it for a number.
fn money(usd: Option<f64>) -> Cell {
    Cell::Figure(usd.map(|usd| format!("{usd:.4}")).unwrap_or_default())
}
