//! `ctxtax audit`: what was spent, where it went, and what to do.

mod render;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Serialize;

use crate::account::{CallKind, PartKind, Target};
use crate::advice::actions::{Action, Actions, Outcome};
use crate::model::usage::ProviderUsage;
use crate::plumbing::calendar::Date;
use crate::plumbing::time::Timestamp;
use crate::query::{DearConversation, GroupSums, LostCache, PartShare, Report, Selection};

const ACTIONS_SHOWN: usize = 3;

/// Every amount is in US dollars, and leaves out the turns without a price.
#[derive(Serialize)]
pub struct Audit<'a> {
    since: String,
    until: String,
    timezone: &'a str,
    #[serde(skip)]
    days: RangeInclusive<Date>,
    /// The first and the last day of all that the ledger has, whatever the period.
    #[serde(skip)]
    logged_days: Option<RangeInclusive<Date>>,
    conversations: u64,
    turns: u64,
    /// The whole bill, and the tax's share of it. `None` if there are turns and none has a price.
    total_usd: Option<f64>,
    usd: Option<f64>,
    unpriced_turns: u64,
    unpriced_models: Vec<&'a str>,
    estimated_outputs: u64,
    turns_without_definitions: u64,
    /// Those that only a proxy saw. They are left out, since their bill is not known.
    conversations_without_bill: u64,
    /// Conversations that ended before this count only in the sums.
    pruned_before: Option<&'a str>,
    prices_date: Option<&'a str>,
    /// These lists have the dearest first.
    by_host_and_model: Vec<Spending<'a>>,
    by_part: &'a [PartShare],
    dearest_conversations: &'a [DearConversation],
    parts: Parts,
    servers: Vec<ServerSpending<'a>>,
    tools: Vec<ToolSpending<'a>>,
    cache_losses: &'a [LostCache],
    /// The servers that were paid for and never called.
    never_called: Vec<ServerSpending<'a>>,
    /// The first of `advice`.
    actions: Vec<Action>,
    applied: Vec<Outcome>,
    #[serde(skip)]
    advice: Actions,
    #[serde(skip)]
    report: &'a Report,
}

#[derive(Default, Serialize)]
struct Spending<'a> {
    host: &'a str,
    model: &'a str,
    turns: u64,
    usage: ProviderUsage,
    usd: Option<f64>,
    total_usd: Option<f64>,
}

/// They add up to the whole bill, and the first three to the tax.
#[derive(Default, Serialize)]
struct Parts {
    /// With the servers' instructions.
    definitions: f64,
    /// With the calls' arguments.
    results: f64,
    /// Searches for tools, and the meta-tools.
    lookups: f64,
    /// Their calls and results, and their definitions where a log has them.
    host_tools: f64,
    /// Prompts, messages and all output.
    rest: f64,
    /// The whole bill of pruned turns that cannot be divided. The other parts leave those out.
    undivided: f64,
}

#[derive(Clone, Default, Serialize)]
struct ServerSpending<'a> {
    name: &'a str,
    calls: u64,
    usd: f64,
}

#[derive(Serialize)]
struct ToolSpending<'a> {
    server: &'a str,
    name: String,
    calls: u64,
    usd: f64,
}

impl<'a> Audit<'a> {
    /// `report` has the selection's turns that have the provider's figures. `logged` is the time of all such turns.
    pub fn new(
        report: &'a Report,
        selection: &Selection,
        logged: Option<RangeInclusive<Timestamp>>,
        mut advice: Actions,
    ) -> Self {
        let (span, zone) = (selection.span(), &selection.zone);
        let or_nothing = |usd: Option<f64>| usd.or((report.turns == 0).then_some(0.0));
        let servers = servers(report);
        Self {
            since: span.start.to_rfc3339(),
            until: span.end.to_rfc3339(),
            timezone: &report.timezone,
            days: span.start.day_in(zone)..=Timestamp(span.end.0 - 1).day_in(zone),
            logged_days: logged.map(|it| it.start().day_in(zone)..=it.end().day_in(zone)),
            conversations: report.conversation_count(),
            turns: report.turns,
            total_usd: or_nothing(report.cost.total_usd),
            usd: or_nothing(report.cost.usd),
            unpriced_turns: report.cost.unpriced_turns,
            unpriced_models: report.unpriced_models.iter().map(String::as_str).collect(),
            estimated_outputs: report.estimated_outputs,
            turns_without_definitions: report.turns_without_definitions,
            conversations_without_bill: report.unbilled,
            pruned_before: report.pruned.as_ref().map(|it| it.before.as_str()),
            prices_date: report.prices_date.as_deref(),
            by_host_and_model: by_host_and_model(report),
            by_part: &report.by_part,
            dearest_conversations: &report.dearest,
            parts: Parts::of(report),
            tools: tools(report),
            cache_losses: &report.cache_losses,
            never_called: servers
                .iter()
                .filter(|_| report.knows_calls)
                .filter(|it| {
                    it.calls == 0 && report.causes.undivided().all(|(server, _)| server != it.name)
                })
                .cloned()
                .collect(),
            servers,
            actions: advice.actions.iter().take(ACTIONS_SHOWN).cloned().collect(),
            applied: std::mem::take(&mut advice.applied),
            advice,
            report,
        }
    }
}

fn by_host_and_model(report: &Report) -> Vec<Spending<'_>> {
    let mut sums = BTreeMap::<_, GroupSums>::new();
    for group in &report.groups {
        let [host, model] =
            [&group.key.host, &group.key.model].map(|it| it.as_deref().unwrap_or_default());
        *sums.entry((host, model)).or_default() += group.sums;
    }
    let spending = |((host, model), sums): (_, GroupSums)| {
        let share = sums.amount.share();
        Spending {
            host,
            model,
            turns: share.turns,
            usage: sums.turns.bill.usage(),
            usd: share.tax_usd,
            total_usd: share.bill_usd,
        }
    };
    dearest_first(sums.into_iter().map(spending).filter(|it| it.turns > 0), |it| {
        it.total_usd.unwrap_or(0.0)
    })
}

impl Parts {
    fn of(report: &Report) -> Self {
        let mut parts = Self {
            undivided: sum(report.causes.undivided().map(|(_, it)| it.usd())),
            ..Self::default()
        };
        for (part, figures) in report.causes.parts() {
            let is_of_tool = matches!(
                part.kind,
                PartKind::Definition | PartKind::Arguments | PartKind::Result | PartKind::Image
            );
            *match part.kind {
                _ if part.of.kind == CallKind::Discovery => &mut parts.lookups,
                PartKind::Definition | PartKind::Instructions if part.is_tax() => {
                    &mut parts.definitions
                }
                _ if part.is_tax() => &mut parts.results,
                _ if is_of_tool && !part.is_unseen_in_prompt() => &mut parts.host_tools,
                PartKind::Unexplained
                    if part.of.name == "pruned" && report.sums.turns.undivided > 0.0 =>
                {
                    &mut parts.undivided
                }
                _ => &mut parts.rest,
            } += figures.usd();
        }
        parts
    }
}

fn servers(report: &Report) -> Vec<ServerSpending<'_>> {
    let real = report
        .by_server
        .iter()
        .filter(|it| ![Target::PROXY, Target::HOST].contains(&it.name.as_str()));
    dearest_first(
        real.map(|it| ServerSpending {
            name: &it.name,
            calls: it.calls,
            usd: it.usd.unwrap_or(0.0),
        }),
        |it| it.usd,
    )
}

fn tools(report: &Report) -> Vec<ToolSpending<'_>> {
    let real = report.by_tool.iter().filter(|it| it.kind != CallKind::Discovery);
    let all = real.map(|it| ToolSpending {
        server: &it.server,
        name: it.name.clone(),
        calls: it.usage.calls,
        usd: it.usage.usd(),
    });
    dearest_first(all, |it| it.usd)
}

fn dearest_first<T>(all: impl Iterator<Item = T>, usd: fn(&T) -> f64) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|one, other| usd(other).total_cmp(&usd(one)));
    all
}

/// Unlike `Iterator::sum`, it gives 0 and not -0 for nothing.
fn sum(amounts: impl Iterator<Item = f64>) -> f64 {
    amounts.fold(0.0, |sum, more| sum + more)
}
