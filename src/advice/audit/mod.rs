//! `ctxtax audit`: what was spent, MCP's share of it, and what to do.

mod actions;
mod render;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::Serialize;

use crate::account::{CallKind, Cost, Target};
use crate::model::prices::Prices;
use crate::model::usage::ProviderUsage;
use crate::plumbing::calendar::{Date, Zone};
use crate::plumbing::time::Timestamp;
use crate::query::{LostCache, Report, Totals};
use actions::Action;

/// Every amount is in US dollars, and leaves out the turns without a price.
#[derive(Serialize)]
pub struct Audit<'a> {
    since: String,
    until: String,
    timezone: &'a str,
    #[serde(skip)]
    days: RangeInclusive<Date>,
    conversations: u64,
    turns: u64,
    /// The whole bill, and the tax's share of it. `None` if there are turns and none has a price.
    total_usd: Option<f64>,
    usd: Option<f64>,
    unpriced_turns: u64,
    unpriced_models: Vec<&'a str>,
    turns_without_definitions: u64,
    /// Those that only a proxy saw. They are left out, since their bill is not known.
    conversations_without_bill: u64,
    /// Conversations that ended before this count only in the sums.
    pruned_before: Option<&'a str>,
    prices_date: Option<&'a str>,
    /// These lists have the dearest first.
    by_host_and_model: Vec<Spending<'a>>,
    parts: Parts,
    servers: Vec<ServerSpending<'a>>,
    tools: Vec<ToolSpending<'a>>,
    cache_losses: &'a [LostCache],
    /// The servers that were paid for and never called.
    never_called: Vec<ServerSpending<'a>>,
    actions: Vec<Action>,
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
#[derive(Serialize)]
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
    /// `report` has the turns of `span` that have the provider's figures.
    pub fn new(report: &'a Report, span: Range<Timestamp>, zone: &Zone, prices: &Prices) -> Self {
        let or_nothing = |usd: Option<f64>| usd.or((report.turns == 0).then_some(0.0));
        let servers = servers(&report.totals);
        Self {
            since: span.start.to_rfc3339(),
            until: span.end.to_rfc3339(),
            timezone: &report.timezone,
            days: span.start.day_in(zone)..=Timestamp(span.end.0 - 1).day_in(zone),
            conversations: report.totals.sums().conversations,
            turns: report.turns,
            total_usd: or_nothing(report.cost.total_usd),
            usd: or_nothing(report.cost.usd),
            unpriced_turns: report.cost.unpriced_turns,
            unpriced_models: report.unpriced_models.iter().map(String::as_str).collect(),
            turns_without_definitions: report.turns_without_definitions,
            conversations_without_bill: report.unbilled,
            pruned_before: report.pruned.as_ref().map(|it| it.before.as_str()),
            prices_date: report.prices_date.as_deref(),
            by_host_and_model: by_host_and_model(report, prices),
            parts: Parts::of(&report.totals),
            tools: tools(&report.totals),
            cache_losses: &report.cache_losses,
            never_called: servers
                .iter()
                .filter(|it| {
                    it.calls == 0 && !report.totals.undivided.by_server.contains_key(it.name)
                })
                .cloned()
                .collect(),
            servers,
            actions: actions::best(report, prices),
            report,
        }
    }
}

fn by_host_and_model<'a>(report: &'a Report, prices: &Prices) -> Vec<Spending<'a>> {
    let mut sums = BTreeMap::<_, (Spending, Cost)>::new();
    for conversation in &report.conversations {
        for turns in
            conversation.booked.turns.chunk_by(|it, next| it.request.model == next.request.model)
        {
            let key =
                (conversation.host.as_str(), turns[0].request.model.as_deref().unwrap_or_default());
            let (spending, cost) = sums.entry(key).or_default();
            spending.turns += turns.len() as u64;
            turns.iter().for_each(|turn| spending.usage += turn.request.usage);
            *cost += prices.cost(turns);
        }
    }
    for bill in report.totals.statement.0.iter().filter(|bill| bill.id.is_none()) {
        for day in &bill.days {
            let (spending, cost) =
                sums.entry((&bill.host, day.model.as_deref().unwrap_or_default())).or_default();
            spending.turns += day.amount.turns;
            *cost += day.amount.cost();
        }
    }
    let spending = |((host, model), (spending, Cost { usd, total_usd, .. }))| Spending {
        host,
        model,
        usd,
        total_usd,
        ..spending
    };
    dearest_first(sums.into_iter().map(spending), |it| it.total_usd.unwrap_or(0.0))
}

impl Parts {
    fn of(totals: &Totals) -> Self {
        let of_kind = |is_lookup| {
            totals
                .causes
                .tools
                .iter()
                .filter(move |(it, _)| (it.kind == CallKind::Discovery) == is_lookup)
        };
        let undivided = totals.undivided.amount;
        let usd = (totals.cost.usd.unwrap_or(0.0) - undivided.usd).max(0.0);
        let total_usd = (totals.cost.total_usd.unwrap_or(0.0) - undivided.total_usd).max(usd);
        let definitions = sum(of_kind(false)
            .map(|(_, it)| it.definitions_usd)
            .chain(totals.causes.instructions_usd.values().copied()));
        let results = sum(of_kind(false).map(|(_, it)| it.carried_usd));
        let lookups = sum(of_kind(true).map(|(_, it)| it.usd()));
        // A turn's tax is rounded to whole tokens, and its parts are not.
        let rounding = Some(usd / (definitions + results + lookups))
            .filter(|it| it.is_finite())
            .unwrap_or(1.0);
        let host_tools = sum(totals.causes.host_tools.values().map(|it| it.usd()))
            + totals.causes.host_definitions_usd;
        let host_tools = host_tools.min(total_usd - usd);
        Self {
            definitions: definitions * rounding,
            results: results * rounding,
            lookups: lookups * rounding,
            host_tools,
            rest: total_usd - usd - host_tools,
            undivided: undivided.total_usd,
        }
    }
}

fn is_of_server(target: &Target) -> bool {
    target.kind != CallKind::Discovery
}

fn servers(totals: &Totals) -> Vec<ServerSpending<'_>> {
    let mut sums = BTreeMap::<&str, ServerSpending>::new();
    for (target, usage) in totals.causes.tools.iter().filter(|(target, _)| is_of_server(target)) {
        let server = sums.entry(&target.server).or_default();
        server.calls += usage.calls;
        server.usd += usage.usd();
    }
    totals
        .causes
        .instructions_usd
        .iter()
        .for_each(|(name, usd)| sums.entry(name).or_default().usd += usd);
    let undivided = totals
        .undivided
        .by_server
        .iter()
        .filter(|(name, _)| ![Target::PROXY, Target::HOST].contains(&name.as_str()));
    undivided.for_each(|(name, it)| sums.entry(name).or_default().usd += it.usd);
    dearest_first(sums.into_iter().map(|(name, sums)| ServerSpending { name, ..sums }), |it| it.usd)
}

fn tools(totals: &Totals) -> Vec<ToolSpending<'_>> {
    let all =
        BTreeMap::from_iter(totals.causes.tools.iter().filter(|(target, _)| is_of_server(target)));
    let all = all.into_iter().map(|(target, usage)| ToolSpending {
        server: &target.server,
        name: target.label(),
        calls: usage.calls,
        usd: usage.usd(),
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
