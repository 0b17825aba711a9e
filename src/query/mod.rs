//! Sums of settled conversations, for every view: the tax, the bill, and who caused them.

mod accounts;
mod budgets;
mod checkpoint;
mod conversation;
mod drift;
mod headline;
mod lost_caches;
mod offers;
#[cfg(test)]
mod properties;
mod prune;
mod pruned;
mod render;
mod selection;
mod shares;
mod statement;
mod totals;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub use accounts::{Account, keep_latest};
pub use budgets::{Attendance, BudgetUse};
pub use conversation::{ConversationReport, TokenCounts};
pub use lost_caches::{LossKind, LostCache};
pub use prune::{Unpriced, prune};
pub use selection::Selection;
pub use statement::{ConversationBill, Dimension, Excerpt, Label, Row, Statement, UNLABELLED};
pub use totals::Totals;
pub use views::{Breakdown, View};

use crate::account::{Amount, CallKind, Cost, Habits, Share};
use crate::ledger::store::{Book, Ledger, UnreadLogs};
use crate::plumbing::calendar::Period;
use crate::tools::catalog::ToolCount;
use drift::Drift;
use shares::{HostToolShare, KindShare, ServerShare, ToolShare};

/// [`Account::read`] or [`Account::summarise`].
pub type BookReader = fn(&mut Ledger, Book, &str, &Selection) -> Result<Account>;

#[derive(Debug, Serialize)]
pub struct Report {
    pub tokenizer: String,
    /// The ledger also holds counts in these tokenizers, which are left out here.
    pub other_tokenizers: BTreeSet<String>,
    /// The turns that were counted only with those.
    pub in_other_tokenizers: Share,
    pub tools: ToolCount,
    pub turns: u64,
    pub cumulative: u64,
    /// What always-on would have cost (modelled), and that less `cumulative`.
    pub always_on: u64,
    pub saving: i64,
    pub cost: Cost,
    /// The whole bill of always-on, and that less the bill that was paid. Both are modelled, and
    /// leave out what was pruned at format 4.
    pub always_on_usd: Option<f64>,
    pub saving_usd: Option<f64>,
    /// What a modelled bill takes a turn to hold beside the tax.
    pub assumed: Habits,
    pub prices_date: Option<String>,
    pub unpriced_models: BTreeSet<String>,
    /// What lost caches cost, by cause.
    pub cache_losses: Vec<LostCache>,
    /// How well `predicted` matched the provider's totals, by model.
    pub drift: Vec<Drift>,
    /// Calls whose tokens were estimated from their size.
    pub estimated_calls: u64,
    /// Events of any time that never reached the ledger, and so are in no figure.
    pub lost_events: u64,
    /// Logged turns whose definitions are unknown, and so left out of the tax.
    pub turns_without_definitions: u64,
    /// Hosts' logs whose turns may be missing.
    pub unread_logs: Vec<UnreadLogs>,
    /// Oldest first.
    pub conversations: Vec<Arc<ConversationReport>>,
    pub by_server: Vec<ServerShare>,
    pub by_tool: Vec<ToolShare>,
    /// The hosts' own tools, as far as the tap or their logs show them. They are no part of the tax.
    pub by_host_tool: Vec<HostToolShare>,
    pub by_kind: Vec<KindShare>,
    pub by_host: Vec<HostShare>,
    pub by_team: Vec<TeamShare>,
    /// The time zone of the days, weeks and months.
    pub timezone: String,
    pub by_day: Vec<NamedShare>,
    pub by_week: Vec<NamedShare>,
    pub by_month: Vec<NamedShare>,
    pub by_user: Vec<NamedShare>,
    pub by_project: Vec<NamedShare>,
    pub by_model: Vec<NamedShare>,
    /// The commands that have settings for them fill in these two.
    pub budgets: Vec<BudgetUse>,
    pub pushers: Vec<Attendance>,
    /// Tools that turns paid for, and that nothing called.
    pub never_called: Vec<ToolShare>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned: Option<PrunedPart>,
    #[serde(skip)]
    pub totals: Totals,
    /// The statement of `totals`, for sums alone.
    #[serde(skip)]
    pub sums: Statement,
    /// `sums` with the turns of the other tokenizers, since a budget is for every dollar.
    #[serde(skip)]
    pub spending: Statement,
    /// How many conversations [`Selection::is_only_billed`] left out.
    #[serde(skip)]
    pub unbilled: u64,
    /// Whether the selection leaves out nothing of the ledger.
    #[serde(skip)]
    pub is_whole: bool,
}

#[derive(Debug, Serialize)]
pub struct PrunedPart {
    /// Conversations that ended before this are no longer listed.
    pub before: String,
    /// Their share of the totals.
    pub turns: u64,
    pub cumulative: u64,
    /// Of those turns, how many are in no figure by tool or by kind of token.
    pub undivided_turns: u64,
    /// Pruned turns that may belong to the selection, and are in no figure.
    pub left_out_turns: u64,
}

#[derive(Debug, Serialize)]
pub struct NamedShare {
    pub name: String,
    #[serde(flatten)]
    pub share: Share,
}

#[derive(Debug, Serialize)]
pub struct HostShare {
    pub host: String,
    #[serde(flatten)]
    pub named: NamedShare,
}

#[derive(Debug, Serialize)]
pub struct TeamShare {
    /// `None` for work that is of no team.
    pub team: Option<String>,
    #[serde(flatten)]
    pub named: NamedShare,
}

impl Report {
    /// Every selected conversation, turn by turn.
    pub fn read(ledger: &mut Ledger, selection: &Selection) -> Result<Self> {
        Self::by(Account::read, ledger, selection)
    }

    /// One book at a time, so that a fleet's events are never in memory together.
    pub fn by(reading: BookReader, ledger: &mut Ledger, selection: &Selection) -> Result<Self> {
        let (tokenizer, mut account) = (selection.tokenizer_in(ledger)?, Account::default());
        for book in ledger.books(selection.team.as_deref(), selection.user.as_deref())? {
            account
                .add(&Account::of_book(reading, ledger, book, &tokenizer, selection)?, selection);
        }
        Ok(Self::of(account, &tokenizer, selection).with_gaps(
            ledger.lost_events()?,
            &ledger.unread_logs()?,
            selection,
        ))
    }

    /// With what the ledger knows that it lacks.
    #[must_use]
    pub fn with_gaps(
        self,
        lost_events: u64,
        unread_logs: &[UnreadLogs],
        selection: &Selection,
    ) -> Self {
        let unread_logs = unread_logs.iter().filter(|it| selection.may_lack(it)).cloned().collect();
        Self { lost_events, unread_logs, ..self }
    }

    /// Where there is no ledger yet.
    pub fn empty(selection: &Selection) -> Self {
        Self::of(Account::default(), selection.tokenizer.unwrap_or_default().name(), selection)
    }

    pub fn of(account: Account, tokenizer: &str, selection: &Selection) -> Self {
        let Account {
            totals: of_teams,
            listed: mut conversations,
            mut tokenizers,
            of_other_tokenizers,
            pruned_before,
            left_out_turns,
            unbilled,
        } = account;
        let mut totals = Totals::default();
        of_teams.0.into_values().for_each(|more| totals += more);
        conversations.sort_by_key(|it| *it.during.start());
        tokenizers.remove(tokenizer);
        let (sums, (by_server, by_tool)) = (totals.sums(), shares::shares(&totals));
        let merged = totals.statement.merged();
        let by = |dimension: Dimension| -> Vec<_> {
            let rows = merged.rows(&Excerpt::default(), [dimension]).into_iter();
            rows.map(|row| NamedShare { name: dimension.text(row.labels[0]), share: row.share })
                .collect()
        };
        let heaviest_first = |dimension| {
            let mut all = by(dimension);
            all.sort_by_cached_key(|it| (std::cmp::Reverse(it.share.cumulative), it.name.clone()));
            all.into_iter()
        };
        let mut pruned = Amount::default();
        let pruned_bills = totals.statement.0.iter().filter(|bill| bill.id.is_none());
        pruned_bills.flat_map(|bill| &bill.days).for_each(|day| pruned += day.amount);
        Self {
            tokenizer: tokenizer.to_owned(),
            other_tokenizers: tokenizers,
            in_other_tokenizers: of_other_tokenizers.total(&Excerpt::default()),
            tools: match (&selection.conversation, conversations.last()) {
                (Some(_), Some(conversation)) => conversation.tools,
                _ => totals.tool_count(),
            },
            turns: sums.turns,
            cumulative: sums.tax(),
            estimated_calls: totals.estimated_calls,
            lost_events: 0,
            unread_logs: Vec::new(),
            always_on: sums.always_on,
            saving: sums.always_on.cast_signed() - sums.tax().cast_signed(),
            cost: totals.cost,
            always_on_usd: totals.bills.always_on.otherwise.complete_usd(),
            saving_usd: totals.bills.always_on.saving_usd(),
            assumed: selection.tariff.habits,
            prices_date: selection.tariff.prices.date(),
            unpriced_models: totals.unpriced_models.clone(),
            cache_losses: LostCache::all(&totals.lost_caches),
            drift: Drift::all(&totals.drift),
            by_host_tool: shares::of_host_tools(&totals),
            turns_without_definitions: totals.without_definitions.values().sum(),
            by_kind: shares::by_kind(&by_tool),
            by_host: heaviest_first(Dimension::Host)
                .map(|named| HostShare { host: named.name.clone(), named })
                .collect(),
            by_team: heaviest_first(Dimension::Team)
                .map(|named| TeamShare {
                    team: Some(named.name.clone()).filter(|it| it != UNLABELLED),
                    named,
                })
                .collect(),
            timezone: selection.zone.name.clone(),
            by_day: by(Dimension::Time(Period::Day)),
            by_week: by(Dimension::Time(Period::Week)),
            by_month: by(Dimension::Time(Period::Month)),
            by_user: by(Dimension::User),
            by_project: by(Dimension::Project),
            by_model: by(Dimension::Model),
            budgets: Vec::new(),
            pushers: Vec::new(),
            never_called: by_tool
                .iter()
                .filter(|tool| tool.usage.calls == 0 && tool.kind == CallKind::Tool)
                .filter(|tool| !totals.undivided.by_server.contains_key(&tool.server))
                .cloned()
                .collect(),
            pruned: pruned_before.map(|cut| PrunedPart {
                before: cut.to_rfc3339(),
                turns: pruned.turns,
                cumulative: pruned.cumulative,
                undivided_turns: totals.undivided.amount.turns,
                left_out_turns,
            }),
            conversations,
            by_server,
            by_tool,
            totals,
            spending: Statement(merged.0.iter().cloned().chain(of_other_tokenizers.0).collect()),
            sums: merged,
            unbilled,
            is_whole: selection.is_whole() && selection.team.is_none(),
        }
    }
}
