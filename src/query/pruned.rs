//! Reading the totals that a prune has left, whole or for a period.

use std::sync::Arc;

use super::Selection;
use super::statement::{ConversationBill, DayBill, Excerpt, Statement};
use super::totals::{Group, Sums, Totals};
use crate::account::{Amount, ConversationKind, TurnSource};
use crate::hosts::files::HostKind;
use crate::ledger::store::Book;
use crate::plumbing::calendar::{Zone, day_after};
use crate::plumbing::sums::add_all;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// What a selection has of some pruned totals.
pub(super) struct Selected {
    pub totals: Totals,
    /// Turns that may belong to it, but whose sums do not tell.
    pub left_out_turns: u64,
}

/// Whether the turns of one day of one conversation belong to a selection.
#[derive(PartialEq)]
enum Fit {
    All,
    Doubtful,
    None,
}

impl Fit {
    fn of(bill: &ConversationBill, day: &DayBill, zone: &Zone, selection: &Selection) -> Self {
        if !selection.has_team(bill.affiliation.team.as_deref()) {
            return Self::None;
        }
        let needs_events = selection.conversation.is_some()
            || selection.tap.is_some()
            || selection.turn_gap.is_some();
        let Some(day) = day.day.filter(|_| !needs_events) else { return Self::Doubtful };
        if !selection.is_about(&bill.affiliation)
            || (selection.is_only_billed && !bill.turn_source.has_usage())
        {
            return Self::None;
        }
        let [dawn, dusk] = [day, day_after(day)].map(|it| Timestamp::of_clock(it.into(), zone));
        let during = dawn.max(bill.started)..dusk.min(Timestamp(bill.ended.0 + 1));
        let period = selection.span();
        if period.start <= during.start && during.end <= period.end {
            Self::All
        } else if period.start < during.end && during.start < period.end {
            Self::Doubtful
        } else {
            Self::None
        }
    }
}

impl Selected {
    pub(super) fn of(whole: Totals, selection: &Selection) -> Self {
        let bills = &whole.statement.0;
        let zone =
            whole.zones.first().and_then(|it| it.parse().ok()).unwrap_or(selection.zone.clone());
        let fits = |bill: &Arc<ConversationBill>| {
            bill.days.iter().all(|day| Fit::of(bill, day, &zone, selection) == Fit::All)
        };
        if selection.is_whole() || bills.iter().all(fits) {
            return Self { totals: whole, left_out_turns: 0 };
        }
        let mut selected = Self { totals: Totals::default(), left_out_turns: 0 };
        for bill in bills {
            let mut days = Vec::new();
            for day in &bill.days {
                match Fit::of(bill, day, &zone, selection) {
                    Fit::All => days.push(day.clone()),
                    Fit::Doubtful => selected.left_out_turns += day.amount.turns,
                    Fit::None => {}
                }
            }
            let dates = || days.iter().filter_map(|it| it.day);
            if let Some((first, last)) = dates().min().zip(dates().max()) {
                let excerpt = Excerpt { days: Some(first..=last), ..Excerpt::default() };
                let servers = Statement(vec![bill.clone()]).by_server(&excerpt);
                selected.totals.add_undivided(ConversationBill {
                    days,
                    servers,
                    ..ConversationBill::clone(bill)
                });
                selected.totals.undivided.may_lack_definitions |=
                    whole.without_definitions.contains_key(&bill.host);
                selected.totals.zones.clone_from(&whole.zones);
            }
        }
        selected
    }
}

impl Totals {
    fn add_undivided(&mut self, bill: ConversationBill) {
        let amount = Excerpt::default().amount_of(&bill);
        let group = Group {
            host: bill.host.clone(),
            team: bill.affiliation.team.clone(),
            mode: bill.mode.clone(),
            turn_source: bill.turn_source,
        };
        *self.groups.entry(group).or_default() += Sums {
            conversations: bill.conversations,
            turns: amount.turns,
            undivided: amount.cumulative,
            always_on: amount.always_on,
            ..Sums::default()
        };
        self.cost += amount.cost();
        // What another plan would have cost was not kept by day.
        self.bills.always_on.otherwise.unpriced_turns += amount.turns;
        self.undivided.amount += amount;
        for server in &bill.servers {
            *self.undivided.by_server.entry(server.name.clone()).or_default() +=
                Amount { cumulative: server.cumulative, usd: server.usd, ..Amount::default() };
        }
        self.statement.0.push(Arc::new(bill));
    }

    /// Totals that were pruned at format 4 have each host under the name that it gave itself.
    pub(super) fn from_pruned(json: &[u8]) -> serde_json::Result<Self> {
        let mut totals: Self = serde_json::from_slice(json)?;
        let renamed = std::mem::take(&mut totals.groups).into_iter().map(|(group, sums)| {
            (Group { host: HostKind::usual_name(&group.host).to_owned(), ..group }, sums)
        });
        add_all(&mut totals.groups, renamed);
        if totals.statement.0.is_empty() {
            totals.statement = totals.undated_statement();
        }
        Ok(totals)
    }

    /// For totals that were pruned without a statement. Their dollars are known only in sum.
    fn undated_statement(&self) -> Statement {
        let by_host_and_team = self.by(|group| (group.host.clone(), group.team.clone()));
        let cost = Some(self.cost).filter(|_| by_host_and_team.len() == 1);
        let bill = |((host, team), sums): ((String, Option<String>), Sums)| {
            let amount = Amount {
                turns: sums.turns,
                cumulative: sums.tax(),
                always_on: sums.always_on,
                usd: cost.and_then(|it| it.usd).unwrap_or(0.0),
                total_usd: cost.and_then(|it| it.total_usd).unwrap_or(0.0),
                unpriced_turns: cost
                    .filter(|it| it.total_usd.is_some())
                    .map_or(sums.turns, |it| it.unpriced_turns),
                modelled_turns: cost.map_or(0, |it| it.modelled_turns),
            };
            Arc::new(ConversationBill {
                id: None,
                book: Book::DIRECT,
                host,
                affiliation: Affiliation { team, ..Affiliation::default() },
                kind: ConversationKind::Main,
                mode: "mixed".to_owned(),
                turn_source: TurnSource::Inferred,
                started: Timestamp::default(),
                ended: Timestamp::default(),
                conversations: sums.conversations,
                days: vec![DayBill { day: None, model: None, amount }],
                servers: Vec::new(),
                trial: Vec::new(),
            })
        };
        Statement(by_host_and_team.into_iter().map(bill).collect())
    }
}
