//! [`Report`]: all the figures of a selection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::amount::{Amount, Share, Weights};
use super::budgets::{Attendance, BudgetUse};
use super::causes::Causes;
use super::conversation::{self, Comparison, ConversationReport};
use super::dearest::DearConversation;
use super::drift::Drift;
use super::filter::{Dimension, Query, UNLABELLED};
use super::open;
use super::parts::PartShare;
use super::selection::Selection;
use super::shares::{self, HostToolShare, KindShare, LostCache, ServerShare, ToolShare};
use super::totals::{ConversationKey, Group, GroupSums, Order, Row, Totals};
use crate::account::{CallKind, Cost, DefinitionsFrom, Habits, Key, TurnSource};
use crate::ledger::store::{Ledger, UnreadLogs};
use crate::plumbing::calendar::Period;
use crate::plumbing::time::Timestamp;
use crate::tools::catalog::ToolCount;

/// Hosts name themselves, so only the latest conversations of so many are listed.
const MOST_HOSTS: usize = 20;

#[derive(Serialize)]
pub struct Report {
    pub tokenizer: String,
    pub tools: ToolCount,
    pub turns: u64,
    pub cumulative: u64,
    /// What always-on would have cost (modelled), and that less `cumulative`.
    pub always_on: u64,
    pub saving: i64,
    pub cost: Cost,
    /// The whole bill of always-on, and that less the bill that was paid. Both are modelled.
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
    #[serde(flatten)]
    pub gaps: Gaps,
    /// Turns whose output was estimated from its text, as the provider's last figure is missing.
    pub estimated_outputs: u64,
    /// Compactions whose usage their host does not log, and that the bill leaves out.
    pub unbilled_compactions: u64,
    /// Logged turns whose definitions are unknown, and so left out of the tax.
    pub turns_without_definitions: u64,
    /// Oldest first.
    pub conversations: Vec<Arc<ConversationReport>>,
    /// The whole bill.
    pub by_part: Vec<PartShare>,
    pub by_server: Vec<ServerShare>,
    pub by_tool: Vec<ToolShare>,
    /// The hosts' own tools, as far as the tap or their logs show them. They are no part of the tax.
    pub by_host_tool: Vec<HostToolShare>,
    pub by_kind: Vec<KindShare>,
    /// The time zone of the days, weeks and months.
    pub timezone: String,
    #[serde(flatten)]
    pub breakdowns: Breakdowns,
    /// The commands that have settings for them fill in these two.
    pub budgets: Vec<BudgetUse>,
    pub pushers: Vec<Attendance>,
    /// Tools that turns paid for, and that nothing called.
    pub never_called: Vec<ToolShare>,
    /// Whether a tool without calls was really not called.
    #[serde(skip)]
    pub knows_calls: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned: Option<PrunedPart>,
    /// See [`Selection::most_explained`].
    #[serde(skip)]
    pub dearest: Vec<DearConversation>,
    /// The rows of [`Selection::by`].
    #[serde(skip)]
    pub rows: Vec<Row>,
    #[serde(skip)]
    pub groups: Vec<Group>,
    /// Of all the groups.
    #[serde(skip)]
    pub sums: GroupSums,
    #[serde(skip)]
    pub causes: Causes,
    /// How many conversations [`Selection::is_only_billed`] left out.
    #[serde(skip)]
    pub unbilled: u64,
    /// Whether the selection leaves out nothing of the ledger.
    #[serde(skip)]
    pub is_whole: bool,
    #[serde(skip)]
    pub is_of_one_conversation: bool,
    /// The lean modes were really run, so the headline need not model them.
    #[serde(skip)]
    pub has_real_modes: bool,
}

#[derive(Default, Serialize)]
pub struct Breakdowns {
    pub by_host: Vec<HostShare>,
    pub by_team: Vec<TeamShare>,
    pub by_day: Vec<NamedShare>,
    pub by_week: Vec<NamedShare>,
    pub by_month: Vec<NamedShare>,
    pub by_user: Vec<NamedShare>,
    pub by_project: Vec<NamedShare>,
    pub by_model: Vec<NamedShare>,
    pub by_service: Vec<NamedShare>,
}

/// What a ledger knows that it lacks.
#[derive(Default, Serialize)]
pub struct Gaps {
    /// Events of any time that never reached the ledger, and so are in no figure.
    pub lost_events: u64,
    /// Hosts' logs whose turns may be missing.
    pub unread_logs: Vec<UnreadLogs>,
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
    /// The user's prices change at a size of prompt that pruned turns may not be told apart by.
    #[serde(skip)]
    pub may_lack_tiers: bool,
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

impl Gaps {
    pub fn read(ledger: &mut Ledger, selection: &Selection) -> Result<Self> {
        let mut unread_logs = ledger.unread_logs()?;
        unread_logs.retain(|it| selection.may_lack(it));
        Ok(Self { lost_events: ledger.lost_events()?, unread_logs })
    }
}

impl Report {
    /// `None` stands for a ledger that is not there yet.
    pub fn read(mut ledger: Option<&mut Ledger>, selection: &Selection) -> Result<Self> {
        let (report, latest) = open::read(ledger.as_deref_mut(), selection, |totals| {
            let report = Self::outline(totals, selection)?.with_breakdowns(totals, selection)?;
            let latest = report.latest(totals, selection)?;
            Ok((report, latest))
        })?;
        let Some(ledger) = ledger else { return Ok(report) };
        report.with_gaps(ledger, selection)?.with_conversations(ledger, selection, latest)
    }

    /// Without its conversations, which take longest. The key changes whenever they would.
    pub fn read_unlisted(
        mut ledger: Option<&mut Ledger>,
        selection: &Selection,
    ) -> Result<(Self, Key)> {
        let (report, digest) = open::read(ledger.as_deref_mut(), selection, |totals| {
            let report = Self::outline(totals, selection)?.with_dearest(totals, selection)?;
            Ok((report, totals.digest(selection)?))
        })?;
        let Some(ledger) = ledger else { return Ok((report, digest)) };
        Ok((report.with_gaps(ledger, selection)?, digest))
    }

    /// Without its conversations, its gaps, and its rows by period and label.
    pub fn outline(totals: &mut Totals, selection: &Selection) -> Result<Self> {
        let query = totals.query.clone();
        let (groups, causes) = (totals.groups(&query)?, totals.causes(&query)?);
        let sums = sum(groups.iter());
        let (cost, share) = (sums.amount.cost(sums.weights), sums.amount.share());
        let (by_tool, without_ctxtax) = (causes.by_tool(cost.usd.is_some()), without_ctxtax(sums));
        let undivided = BTreeSet::from_iter(causes.undivided().map(|(server, _)| server));
        let knows_calls = !groups.iter().any(hides_calls);
        let is_never_called = |tool: &&ToolShare| {
            knows_calls
                && tool.usage.calls == 0
                && tool.kind == CallKind::Tool
                && !undivided.contains(&tool.server)
        };
        let unpriced = groups.iter().filter(|group| group.sums.amount.unpriced_turns > 0.0);
        let unbilled = Query { is_billed: Some(false), ..query.clone() };
        Ok(Self {
            tokenizer: selection.tokenizer.unwrap_or_default().into(),
            tools: causes
                .offers
                .current_tools()
                .filter(|tool| tool.is_offered_by_server())
                .map(|tool| tool.enabled)
                .collect(),
            turns: share.turns,
            cumulative: share.cumulative,
            always_on: share.always_on,
            saving: share.always_on.cast_signed().saturating_sub_unsigned(share.cumulative),
            cost,
            always_on_usd: without_ctxtax.otherwise.complete_usd(),
            saving_usd: without_ctxtax.saving_usd(),
            assumed: selection.tariff.habits,
            prices_date: selection.tariff.prices.date(),
            unpriced_models: unpriced
                .filter_map(|it| {
                    Some(selection.tariff.prices.label(it.key.model.as_ref()?, &it.key.variant))
                })
                .collect(),
            cache_losses: causes.lost_caches(),
            drift: Drift::all(&groups),
            estimated_calls: sums.turns.estimated_calls as u64,
            estimated_outputs: sums.turns.estimated_outputs as u64,
            unbilled_compactions: sums.turns.unbilled_compactions as u64,
            gaps: Gaps::default(),
            turns_without_definitions: turns_by_host(&groups, DefinitionsFrom::Unknown)
                .into_values()
                .sum(),
            conversations: Vec::new(),
            by_part: causes.by_part(),
            by_server: causes.by_server(cost.usd.is_some()),
            by_host_tool: causes.by_host_tool(),
            by_kind: shares::by_kind(&by_tool),
            never_called: by_tool.iter().filter(is_never_called).cloned().collect(),
            knows_calls,
            by_tool,
            timezone: selection.zone.name.clone(),
            breakdowns: Breakdowns::default(),
            budgets: Vec::new(),
            pushers: Vec::new(),
            pruned: PrunedPart::of(
                &groups,
                totals.left_out_turns(&query)?,
                totals.pruned_before()?,
                selection,
            ),
            dearest: Vec::new(),
            rows: Vec::new(),
            unbilled: if selection.is_only_billed {
                totals.total(&unbilled)?.conversations
            } else {
                0
            },
            is_whole: selection.is_whole() && selection.team.is_none(),
            is_of_one_conversation: selection.conversation.is_some(),
            has_real_modes: false,
            groups,
            sums,
            causes,
        })
    }

    pub(super) fn with_breakdowns(
        self,
        totals: &mut Totals,
        selection: &Selection,
    ) -> Result<Self> {
        let query = totals.query.clone();
        let rows = if selection.by.is_empty() {
            Vec::new()
        } else {
            totals.rows(&query, &selection.by)?
        };
        let mut by = |dimension: Dimension| -> Result<Vec<_>> {
            let rows = totals.rows(&query, &[dimension])?;
            Ok(rows
                .iter()
                .map(|row| NamedShare { name: row.name(0).to_owned(), share: row.share })
                .collect())
        };
        let heaviest_first = |mut all: Vec<NamedShare>| {
            all.sort_by_cached_key(|it| (std::cmp::Reverse(it.share.cumulative), it.name.clone()));
            all.into_iter()
        };
        let of_team = |named: NamedShare| TeamShare {
            team: Some(named.name.clone()).filter(|it| it != UNLABELLED),
            named,
        };
        let breakdowns = Breakdowns {
            by_host: heaviest_first(by(Dimension::Host)?)
                .map(|named| HostShare { host: named.name.clone(), named })
                .collect(),
            by_team: heaviest_first(by(Dimension::Team)?).map(of_team).collect(),
            by_day: by(Dimension::Time(Period::Day))?,
            by_week: by(Dimension::Time(Period::Week))?,
            by_month: by(Dimension::Time(Period::Month))?,
            by_user: by(Dimension::User)?,
            by_project: by(Dimension::Project)?,
            by_model: by(Dimension::Model)?,
            by_service: by(Dimension::Service)?,
        };
        Self { breakdowns, rows, ..self }.with_dearest(totals, selection)
    }

    fn with_dearest(self, totals: &mut Totals, selection: &Selection) -> Result<Self> {
        let dearest = match selection.most_explained {
            0 => Vec::new(),
            most => totals.dearest_conversations(&totals.query.clone(), most)?,
        };
        Ok(Self { dearest, ..self })
    }

    /// The conversations to list, or `None` for all.
    pub fn latest(
        &self,
        totals: &mut Totals,
        selection: &Selection,
    ) -> Result<Option<Vec<ConversationKey>>> {
        let Some(most) =
            selection.most_listed.filter(|most| *most < self.conversation_count() as usize)
        else {
            return Ok(None);
        };
        let mut latest = Vec::new();
        let hosts =
            BTreeSet::from_iter(self.groups.iter().filter_map(|group| group.key.host.as_deref()));
        for host in hosts.into_iter().take(if most == 0 { 0 } else { MOST_HOSTS }) {
            let query = totals.query.clone().with(Dimension::Host, Some(host));
            latest.extend(
                totals.conversations(&query, Order::Latest, most)?.into_iter().map(|line| line.key),
            );
        }
        Ok(Some(latest))
    }

    pub fn with_gaps(self, ledger: &mut Ledger, selection: &Selection) -> Result<Self> {
        Ok(Self {
            gaps: Gaps::read(ledger, selection)?,
            tokenizer: selection.tokenizer_in(ledger)?,
            ..self
        })
    }

    pub fn with_conversations(
        self,
        ledger: &mut Ledger,
        selection: &Selection,
        latest: Option<Vec<ConversationKey>>,
    ) -> Result<Self> {
        let conversations = conversation::list(ledger, selection, latest)?;
        let of_one = conversations.last().filter(|_| selection.conversation.is_some());
        Ok(Self { tools: of_one.map_or(self.tools, |it| it.tools), conversations, ..self })
    }

    pub fn conversation_count(&self) -> u64 {
        self.sums.amount.conversations as u64
    }

    pub fn turn_sources(&self) -> BTreeSet<TurnSource> {
        self.groups.iter().map(|group| TurnSource::parse(&group.key.turn_source)).collect()
    }
}

impl PrunedPart {
    fn of(
        groups: &[Group],
        left_out_turns: u64,
        latest_cut: Option<Timestamp>,
        selection: &Selection,
    ) -> Option<Self> {
        let pruned = || groups.iter().filter(|group| group.key.pruned_before.is_some());
        let cut = pruned()
            .filter_map(|group| group.key.pruned_before)
            .max()
            .or(latest_cut.filter(|_| left_out_turns > 0))?;
        let GroupSums { amount, turns, .. } = sum(pruned());
        let (cumulative, undivided_turns) = (amount.cumulative as u64, turns.undivided as u64);
        Some(Self {
            before: cut.to_rfc3339(),
            turns: amount.turns as u64,
            cumulative,
            undivided_turns,
            left_out_turns,
            may_lack_tiers: !selection.tariff.prices.own_tiers().is_empty(),
        })
    }
}

fn sum<'a>(groups: impl Iterator<Item = &'a Group>) -> GroupSums {
    let mut sum = GroupSums::default();
    groups.for_each(|group| sum += group.sums);
    sum
}

/// A redacted log has the definitions and no calls, which does not show that there were none.
pub(super) fn hides_calls(group: &Group) -> bool {
    let sums = group.sums.turns;
    group.key.turn_source == TurnSource::Reported.name()
        && sums.whole_requests < sums.turns
        && sums.definitions > 0.0
        && sums.arguments + sums.results == 0.0
}

/// The turns whose definitions are known from there.
pub(super) fn turns_by_host<'a>(
    groups: impl IntoIterator<Item = &'a Group>,
    from: DefinitionsFrom,
) -> BTreeMap<&'a str, u64> {
    let mut all = BTreeMap::new();
    for group in groups
        .into_iter()
        .filter(|it| it.key.definitions_from == from.name() && it.sums.amount.turns > 0.0)
    {
        *all.entry(group.key.host.as_deref().unwrap_or(UNLABELLED)).or_default() +=
            group.sums.amount.turns as u64;
    }
    all
}

pub(super) fn without_ctxtax(GroupSums { amount, weights, turns }: GroupSums) -> Comparison {
    // What another plan would have cost is not known of undivided turns.
    let direct = Amount {
        bill_picos: weights.direct_picos,
        unpriced_turns: amount.unpriced_turns + turns.undivided,
        ..amount
    };
    Comparison {
        paid: amount.cost(weights),
        otherwise: direct.cost(Weights { bill: weights.direct, ..weights }),
    }
}
