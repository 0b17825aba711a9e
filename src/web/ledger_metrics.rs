//! The whole ledger as Prometheus series.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::exposition::{Exposition, OTHER};
use super::keeper::{Keeper, Visit};
use super::views;
use crate::account::PICOS_A_DOLLAR;
use crate::hosts::files::HostKind;
use crate::hosts::frameworks;
use crate::ledger::metrics;
use crate::ledger::metrics::series::{self, Series};
use crate::ledger::metrics::{Buckets, LATENCY_BOUNDS, TAX_KINDS, TURN_TAX_BOUNDS};
use crate::ledger::sql::Line;
use crate::ledger::store::settled::TurnSums;
use crate::ledger::store::{Ledger, Vitals};
use crate::model::usage::ProviderUsage;
use crate::plumbing::calendar::{Date, Period};
use crate::plumbing::sums::{Summed, add_all};
use crate::plumbing::time::Timestamp;
use crate::query::{
    Amount, Attendance, BudgetUse, Dimension, Group, GroupSums, Query, Report, Totals, UNLABELLED,
};

/// The team of a figure that is for all of them.
const ALL_TEAMS: &str = "(all)";
const MOST_MODELS: usize = 50;
const MOST_SERVICES: usize = 200;
const MOST_SERVERS: usize = 500;

pub(super) fn routes<S: Clone + Send + Sync + 'static>(keeper: Arc<Keeper>) -> Router<S> {
    let exposition = Arc::new(Mutex::new(Exposition::default()));
    let serve = async move || {
        let text = tokio::task::spawn_blocking(move || {
            let mut exposition = exposition.lock();
            let updated = keeper.visit(|visit| update(&mut exposition, visit));
            exposition.gauge(series::LEDGER_UP, &[], updated.is_ok().into());
            metrics::render(&exposition.families())
        });
        ([(http::header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text.await.unwrap_or_default())
    };
    Router::new().route("/metrics", axum::routing::get(serve))
}

/// Counters leave out the conversations that may yet change their labels, since a counter cannot be taken back.
fn update(out: &mut Exposition, visit: &mut Visit) -> Result<()> {
    let (outlook, selection) = (visit.outlook, visit.selection(None));
    let (tokenizer, pushers, vitals) =
        (visit.tokenizer()?, visit.fact(Ledger::pushers)?, views::vitals(visit)?);
    let today = Timestamp::now().day_in(&selection.zone);
    visit.totals(None, |totals| {
        totals.query.is_only_firm = true;
        let mut report = Report::outline(totals, &selection)?;
        report.groups.iter_mut().for_each(|group| bound(&mut group.key.service, out));
        out.forget_gauges();
        out.gauge(
            series::INFO,
            &[("version", env!("CARGO_PKG_VERSION")), ("tokenizer", &tokenizer)],
            1,
        );
        out.gauge(series::TOOLS, &[("state", "enabled")], report.tools.enabled);
        out.gauge(
            series::TOOLS,
            &[("state", "disabled")],
            report.tools.total - report.tools.enabled,
        );
        out.counter(series::CACHE_WEIGHTED_TOKENS, &[], report.cost.weighted);
        out.counter(series::ESTIMATED_CALLS, &[], report.estimated_calls);
        of_turns(out, &report.groups, totals)?;
        of_tools(out, &report);
        of_dollars(out, &report);
        of_parts(out, totals)?;
        of_periods(out, &outlook.budgets(None, totals, &(today..=today))?, totals, today)?;
        of_pushers(out, &outlook.attendance(&pushers, totals)?);
        of_vitals(out, &vitals);
        Ok(())
    })
}

/// A group that has only doubtful turns has no series yet.
fn summed_by<'a, K: Eq + std::hash::Hash>(
    groups: &'a [Group],
    key: impl Fn(&'a Group) -> K,
) -> IndexMap<K, GroupSums> {
    let mut sums = IndexMap::new();
    add_all(&mut sums, groups.iter().map(|group| (key(group), group.sums)));
    sums.retain(|_, sums| sums.amount.turns > 0.0);
    sums
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Any caller can make up a service's name.
fn bound(service: &mut Option<String>, out: &mut Exposition) {
    *service =
        service.as_deref().map(|name| out.bounded("service", name, MOST_SERVICES).to_owned());
}

/// Work that is of no service has no such label.
fn whose<'a>(
    host: &Option<String>,
    team: &'a Option<String>,
    service: &'a Option<String>,
) -> Labels<'a> {
    let service = service.as_deref().map(|name| ("service", name));
    let host = ("host", host_label(host.as_deref().unwrap_or(OTHER)));
    [host]
        .into_iter()
        .chain(service)
        .chain([("team", team.as_deref().unwrap_or(UNLABELLED))])
        .collect()
}

/// The labels stay in the order of their names.
fn with<'a>(mut labels: Labels<'a>, name: &'static str, value: &'a str) -> Labels<'a> {
    labels.insert(1, (name, value));
    labels
}

fn labels_of(Group { key, .. }: &Group) -> Labels<'_> {
    with(whose(&key.host, &key.team, &key.service), "mode", &key.mode)
}

fn of_turns(out: &mut Exposition, groups: &[Group], totals: &mut Totals) -> Result<()> {
    let mut lines = totals.turn_taxes(&totals.query.clone())?;
    lines.iter_mut().for_each(|line| bound(&mut line.key.service, out));
    let mut taxes = IndexMap::<_, Buckets>::new();
    for line in &lines {
        let buckets = taxes
            .entry(with(
                whose(&line.key.host, &line.key.team, &line.key.service),
                "mode",
                &line.key.mode,
            ))
            .or_default();
        buckets.add(line.key.bucket.parse()?, line.sums.count as u64, line.sums.sum as u64);
    }
    for (labels, GroupSums { amount, turns, .. }) in summed_by(groups, labels_of) {
        let of_kind = |kind| [&labels[..], &[("kind", kind)]].concat();
        out.exact_counter(series::CONVERSATIONS, &labels, amount.conversations);
        out.exact_counter(series::TURNS, &labels, amount.turns);
        out.histogram(
            series::TURN_TAX,
            &labels,
            taxes.entry(labels.clone()).or_default(),
            (&TURN_TAX_BOUNDS, 1.0),
        );
        let TurnSums { definitions, instructions, arguments, results, skills, .. } = turns;
        for (kind, tokens) in
            TAX_KINDS.into_iter().zip([definitions, instructions, arguments, results, skills])
        {
            out.exact_counter(series::TAX_TOKENS, &of_kind(kind), tokens);
        }
        out.exact_counter(series::ALWAYS_ON_TOKENS, &labels, turns.always_on);
        out.exact_counter(series::DISCOVERY_TOKENS, &labels, turns.discovery);
        out.exact_counter(series::CACHE_VOIDED_TURNS, &labels, turns.cache_voided);
        let mut usage = ProviderUsage::default();
        groups
            .iter()
            .filter(|it| !it.key.is_modelled && labels_of(it) == labels)
            .for_each(|it| usage += it.sums.turns.bill.usage());
        for (kind, tokens) in [
            ("input", usage.input),
            ("cache_read", usage.cache_read),
            ("cache_write", usage.cache_write),
            ("output", usage.output),
        ] {
            out.counter(series::PROVIDER_TOKENS, &of_kind(kind), tokens);
        }
    }
    for (team, sums) in summed_by(groups, |group| &group.key.team) {
        team.iter().for_each(|team| {
            out.exact_counter(series::TEAM_TAX_TOKENS, &[("team", team)], sums.amount.cumulative)
        });
    }
    Ok(())
}

/// A host names itself, and so could make up any number of labels.
fn host_label(name: &str) -> &'static str {
    HostKind::calling_itself(name)
        .map(HostKind::name)
        .or_else(|| frameworks::calling_itself(name))
        .unwrap_or(OTHER)
}

fn of_dollars(out: &mut Exposition, report: &Report) {
    for (labels, GroupSums { amount, .. }) in
        summed_by(&report.groups, |it| whose(&it.key.host, &it.key.team, &it.key.service))
    {
        let Amount { bill_picos, tax_picos, unpriced_turns, modelled_turns, .. } = amount;
        out.exact_counter(series::BILL_USD, &labels, bill_picos / PICOS_A_DOLLAR);
        out.exact_counter(series::TAX_USD, &labels, tax_picos / PICOS_A_DOLLAR);
        out.exact_counter(series::UNPRICED_TURNS, &labels, unpriced_turns);
        out.exact_counter(series::MODELLED_TURNS, &labels, modelled_turns);
    }
    let mut models = summed_by(&report.groups, |group| group.key.model.as_deref());
    models.sort_by(|_, one, _, other| other.amount.bill_picos.total_cmp(&one.amount.bill_picos));
    let models = models.iter().filter_map(|(model, sums)| model.zip(sums.amount.share().bill_usd));
    by_name(out, series::MODEL_BILL_USD, "model", MOST_MODELS, models);
    let servers = report
        .by_server
        .iter()
        .filter(|it| it.cumulative > 0)
        .map(|it| (it.name.as_str(), it.usd.unwrap_or(0.0)));
    by_name(out, series::SERVER_TAX_USD, "server", MOST_SERVERS, servers);
}

fn of_parts(out: &mut Exposition, totals: &mut Totals) -> Result<()> {
    let mut lines = totals.kinds(&totals.query.clone())?;
    lines.iter_mut().for_each(|line| bound(&mut line.key.service, out));
    let mut kinds = IndexMap::new();
    add_all(
        &mut kinds,
        lines.iter().map(|Line { key, sums }| {
            (with(whose(&key.host, &key.team, &key.service), "kind", &key.kind), *sums)
        }),
    );
    for (labels, sums) in kinds.into_iter().filter(|(_, sums)| !sums.is_zero()) {
        out.exact_counter(series::PART_TOKENS, &labels, sums.tokens);
        out.exact_counter(series::PART_USD, &labels, sums.picos / PICOS_A_DOLLAR);
        out.exact_counter(series::PART_LOST_USD, &labels, sums.lost_picos / PICOS_A_DOLLAR);
    }
    Ok(())
}

/// The first `most` names that are seen keep their own label.
fn by_name<'a>(
    out: &mut Exposition,
    series: &'static Series,
    label: &'static str,
    most: usize,
    all: impl Iterator<Item = (&'a str, f64)>,
) {
    let mut others = 0.0;
    for (name, usd) in all {
        let name = out.bounded(label, name, most);
        others += if name == OTHER { usd } else { 0.0 };
        out.exact_counter(series, &[(label, name)], if name == OTHER { others } else { usd });
    }
}

/// A counter rises when a turn is pushed, which may be days after it. These go by when it happened.
fn of_periods(
    out: &mut Exposition,
    budgets: &[BudgetUse],
    totals: &mut Totals,
    today: Date,
) -> Result<()> {
    let mut set = |series, team: &str, period: Period, [tax, bill]: [Option<f64>; 2]| {
        for (part, usd) in
            [("tax", tax), ("bill", bill)].into_iter().filter_map(|(part, usd)| Some((part, usd?)))
        {
            out.exact_gauge(
                series,
                &[("team", team), ("period", period.name()), ("part", part)],
                usd,
            );
        }
    };
    for period in Period::ALL {
        let now = Query::default()
            .in_days(&(period.first_day(today)..=period.last_day(today)), &totals.zone);
        let all = totals.total(&now)?;
        set(series::SPENT_USD, ALL_TEAMS, period, [all.tax_usd, all.bill_usd]);
        for row in totals.rows(&now, &[Dimension::Team])? {
            set(series::SPENT_USD, row.name(0), period, [row.share.tax_usd, row.share.bill_usd]);
        }
    }
    for it in budgets {
        set(
            series::BUDGET_USD,
            it.team.as_deref().unwrap_or(ALL_TEAMS),
            it.period,
            [it.budget_usd, it.budget_total_usd],
        );
    }
    Ok(())
}

fn of_pushers(out: &mut Exposition, pushers: &[Attendance]) {
    let mut counts = IndexMap::<_, u64>::new();
    for it in pushers {
        for (state, applies) in [("reporting", !it.silent), ("silent", it.silent)] {
            *counts.entry((it.team.as_str(), state)).or_default() += u64::from(applies);
        }
    }
    counts.into_iter().for_each(|((team, state), count)| {
        out.gauge(series::PUSHERS, &[("team", team), ("state", state)], count)
    });
}

fn of_tools(out: &mut Exposition, report: &Report) {
    for tool in report.causes.offers.current_tools().filter(|tool| tool.tokens > 0) {
        out.gauge(
            series::DEFINITION_TOKENS,
            &[("server", &tool.server), ("tool", &tool.name)],
            tool.tokens,
        );
    }
    for tool in report.by_tool.iter().filter(|tool| tool.usage.calls > 0) {
        let (labels, usage) =
            ([("server", tool.server.as_str()), ("tool", &tool.name)], tool.usage);
        let with = |key, value| [labels[0], labels[1], (key, value)];
        out.counter(
            series::CALLS,
            &with("outcome", "ok"),
            usage.calls.saturating_sub(usage.errors),
        );
        out.counter(series::CALLS, &with("outcome", "error"), usage.errors);
        out.counter(series::ARGUMENT_TOKENS, &labels, usage.argument_tokens);
        out.counter(series::RESULT_TOKENS, &with("stage", "raw"), usage.raw_result_tokens);
        out.counter(series::RESULT_TOKENS, &with("stage", "delivered"), usage.result_tokens);
    }
    for (server, latency) in &report.causes.latency() {
        out.histogram(
            series::CALL_DURATION,
            &[("server", server)],
            latency,
            (&LATENCY_BOUNDS, 1e6),
        );
    }
}

fn of_vitals(out: &mut Exposition, vitals: &Vitals) {
    out.counter(series::LEDGER_DROPPED, &[], 0);
    for (server, health) in &vitals.servers {
        out.gauge(series::SERVER_UP, &[("server", server)], health.is_up.into());
        out.counter(series::SERVER_FAILURES, &[("server", server)], 0);
    }
    for (series, names) in series::TALLIED {
        for tally in vitals.tallies.iter().filter(|tally| tally.name == series.name) {
            let labels: Vec<_> =
                names.iter().copied().zip([tally.subject.as_str(), &tally.outcome]).collect();
            out.counter(series, &labels, tally.amount);
        }
    }
}
