//! The whole ledger as Prometheus series.

use indexmap::IndexMap;

use super::exposition::{Exposition, OTHER};
use super::snapshot::Snapshot;
use crate::account::Share;
use crate::hosts::files::HostKind;
use crate::ledger::metrics::series::{self, Series};
use crate::ledger::metrics::{LATENCY_BOUNDS, TAX_KINDS, TURN_TAX_BOUNDS};
use crate::ledger::store::Vitals;
use crate::plumbing::calendar::{Date, Period};
use crate::query::{Dimension, Excerpt, Report, Row, Statement, Totals, UNLABELLED};

/// The team of a figure that is for all of them.
const ALL_TEAMS: &str = "(all)";
const MOST_MODELS: usize = 50;
const MOST_SERVERS: usize = 500;

/// Without a snapshot, everything stays as it was.
pub(super) fn update(out: &mut Exposition, snapshot: Option<&Snapshot>) {
    if let Some(Snapshot { whole: report, contents, outlook, taken, .. }) = snapshot {
        out.forget_gauges();
        out.gauge(
            series::INFO,
            &[("version", env!("CARGO_PKG_VERSION")), ("tokenizer", &report.tokenizer)],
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
        of_turns(out, &report.totals);
        of_tools(out, &report.totals);
        of_dollars(out, &report.spending);
        of_periods(out, report, taken.day_in(&outlook.selection.zone));
        of_pushers(out, report);
        of_vitals(out, &contents.vitals);
    }
    out.gauge(series::LEDGER_UP, &[], snapshot.is_some().into());
}

fn of_turns(out: &mut Exposition, totals: &Totals) {
    let groups =
        totals.by(|group| (host_label(&group.host), group.mode.clone(), group.team.clone()));
    for ((host, mode, team), sums) in &groups {
        let labels =
            [("host", *host), ("mode", mode), ("team", team.as_deref().unwrap_or(UNLABELLED))];
        let of_kind = |kind| [&labels[..], &[("kind", kind)]].concat();
        out.counter(series::CONVERSATIONS, &labels, sums.conversations);
        out.counter(series::TURNS, &labels, sums.turns);
        out.histogram(series::TURN_TAX, &labels, &sums.turn_tax, (&TURN_TAX_BOUNDS, 1.0));
        for (kind, tokens) in TAX_KINDS.into_iter().zip(sums.by_kind()) {
            out.counter(series::TAX_TOKENS, &of_kind(kind), tokens);
        }
        out.counter(series::ALWAYS_ON_TOKENS, &labels, sums.always_on);
        out.counter(series::DISCOVERY_TOKENS, &labels, sums.discovery);
        out.counter(series::CACHE_VOIDED_TURNS, &labels, sums.cache_voided);
        for (kind, tokens) in [
            ("input", sums.input),
            ("cache_read", sums.cache_read),
            ("cache_write", sums.cache_write),
            ("output", sums.output),
        ] {
            out.counter(series::PROVIDER_TOKENS, &of_kind(kind), tokens);
        }
    }
    for (team, sums) in totals.by(|group| group.team.clone()) {
        team.iter()
            .for_each(|team| out.counter(series::TEAM_TAX_TOKENS, &[("team", team)], sums.tax()));
    }
}

/// A host names itself, and so could make up any number of labels.
fn host_label(name: &str) -> &'static str {
    HostKind::calling_itself(name).map_or(OTHER, HostKind::name)
}

fn of_dollars(out: &mut Exposition, statement: &Statement) {
    let all = Excerpt::default();
    let mut sums = IndexMap::<_, f64>::new();
    for Row { labels: [host, team], share } in
        statement.rows(&all, [Dimension::Host, Dimension::Team])
    {
        let figures = [
            (series::BILL_USD, share.total_usd.unwrap_or(0.0)),
            (series::TAX_USD, share.usd.unwrap_or(0.0)),
            (series::UNPRICED_TURNS, share.unpriced_turns as f64),
            (series::MODELLED_TURNS, share.modelled_turns as f64),
        ];
        let (host, team) =
            (host_label(host.name().unwrap_or(OTHER)), team.name().unwrap_or(UNLABELLED));
        for (series, figure) in figures {
            *sums.entry((series.name, host, team)).or_default() += figure;
            out.exact_counter(
                series,
                &[("host", host), ("team", team)],
                sums[&(series.name, host, team)],
            );
        }
    }
    let models = statement.rows(&all, [Dimension::Model]);
    let models = models.iter().filter_map(|row| row.labels[0].name().zip(row.share.total_usd));
    by_name(out, series::MODEL_BILL_USD, "model", MOST_MODELS, models);
    let servers = statement.by_server(&all);
    by_name(
        out,
        series::SERVER_TAX_USD,
        "server",
        MOST_SERVERS,
        servers.iter().map(|it| (it.name.as_str(), it.usd)),
    );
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
        let name = out.bounded(series, name, most);
        others += if name == OTHER { usd } else { 0.0 };
        out.exact_counter(series, &[(label, name)], if name == OTHER { others } else { usd });
    }
}

/// A counter rises when a turn is pushed, which may be days after it. These go by when it happened.
fn of_periods(out: &mut Exposition, report: &Report, today: Date) {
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
    let spent = |share: Share| [share.usd, share.total_usd];
    for period in Period::ALL {
        let now = Excerpt {
            days: Some(period.first_day(today)..=period.last_day(today)),
            ..Excerpt::default()
        };
        set(series::SPENT_USD, ALL_TEAMS, period, spent(report.spending.total(&now)));
        for Row { labels: [team], share } in report.spending.rows(&now, [Dimension::Team]) {
            set(series::SPENT_USD, &Dimension::Team.text(team), period, spent(share));
        }
    }
    for it in &report.budgets {
        set(
            series::BUDGET_USD,
            it.team.as_deref().unwrap_or(ALL_TEAMS),
            it.period,
            [it.budget_usd, it.budget_total_usd],
        );
    }
}

fn of_pushers(out: &mut Exposition, report: &Report) {
    let mut counts = IndexMap::<_, u64>::new();
    for it in &report.pushers {
        for (state, applies) in [("reporting", !it.silent), ("silent", it.silent)] {
            *counts.entry((it.team.as_str(), state)).or_default() += u64::from(applies);
        }
    }
    counts.into_iter().for_each(|((team, state), count)| {
        out.gauge(series::PUSHERS, &[("team", team), ("state", state)], count)
    });
}

fn of_tools(out: &mut Exposition, totals: &Totals) {
    for tool in totals.offers.current_tools().filter(|tool| tool.tokens > 0) {
        out.gauge(
            series::DEFINITION_TOKENS,
            &[("server", &tool.server), ("tool", &tool.name)],
            tool.tokens,
        );
    }
    for (target, usage) in totals.causes.tools.iter().filter(|(_, usage)| usage.calls > 0) {
        let name = target.label();
        let labels = [("server", target.server.as_str()), ("tool", &name)];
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
    for (server, latency) in &totals.causes.latency {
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
