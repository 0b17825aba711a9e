//! A proxy's own Prometheus series. Labels are configured servers and listed tools, never a caller's text.

mod buckets;
pub mod series;

use std::collections::BTreeMap;

pub use buckets::{Buckets, LATENCY_BOUNDS, TURN_TAX_BOUNDS};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder,
};
use series::Series;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
pub const TAX_KINDS: [&str; 5] = ["definitions", "instructions", "arguments", "results", "skills"];

pub struct Metrics {
    registry: Registry,
    pub info: IntGaugeVec,
    pub tools: IntGaugeVec,
    pub definition_tokens: IntGaugeVec,
    pub turns: IntCounter,
    pub turn_tax: Histogram,
    pub tax_tokens: IntCounterVec,
    pub team_tax_tokens: IntCounterVec,
    pub calls: IntCounterVec,
    pub call_duration: HistogramVec,
    pub argument_tokens: IntCounterVec,
    pub result_tokens: IntCounterVec,
    pub estimated_calls: IntCounter,
    pub sandbox_runs: IntCounterVec,
    pub held_results: IntCounterVec,
    pub ledger_up: IntGauge,
    pub ledger_dropped: IntCounter,
    pub server_up: IntGaugeVec,
    pub server_connections: IntGaugeVec,
    pub server_failures: IntCounterVec,
}

/// One counter of [`series::TALLIED`], with its labels' values.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tally {
    pub name: String,
    pub subject: String,
    pub outcome: String,
    pub amount: u64,
}

fn registered<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let metric = metric.expect("names and labels are valid");
    registry.register(Box::new(metric.clone())).expect("names are distinct");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let options = |series: &Series| Opts::new(series.name, series.help);
        let gauges = |series, labels: &[&str]| {
            registered(&registry, IntGaugeVec::new(options(series), labels))
        };
        let counters = |series, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(options(series), labels))
        };
        let counter = |series| registered(&registry, IntCounter::with_opts(options(series)));
        let histogram = |series, bounds: &[u64], unit: f64| {
            HistogramOpts::from(options(series))
                .buckets(bounds.iter().map(|bound| *bound as f64 / unit).collect())
        };
        let metrics = Self {
            info: gauges(series::INFO, &["version", "tokenizer"]),
            tools: gauges(series::TOOLS, &["state"]),
            definition_tokens: gauges(series::DEFINITION_TOKENS, &["server", "tool"]),
            turns: counter(series::TURNS),
            turn_tax: registered(
                &registry,
                Histogram::with_opts(histogram(series::TURN_TAX, &TURN_TAX_BOUNDS, 1.0)),
            ),
            tax_tokens: counters(series::TAX_TOKENS, &["kind"]),
            team_tax_tokens: counters(series::TEAM_TAX_TOKENS, &["team"]),
            calls: counters(series::CALLS, &["server", "tool", "outcome"]),
            call_duration: registered(
                &registry,
                HistogramVec::new(
                    histogram(series::CALL_DURATION, &LATENCY_BOUNDS, 1e6),
                    &["server"],
                ),
            ),
            argument_tokens: counters(series::ARGUMENT_TOKENS, &["server", "tool"]),
            result_tokens: counters(series::RESULT_TOKENS, &["server", "tool", "stage"]),
            estimated_calls: counter(series::ESTIMATED_CALLS),
            sandbox_runs: counters(series::SANDBOX_RUNS, &["language", "outcome"]),
            held_results: counters(series::HELD_RESULTS, &["outcome"]),
            ledger_up: registered(&registry, IntGauge::with_opts(options(series::LEDGER_UP))),
            ledger_dropped: counter(series::LEDGER_DROPPED),
            server_up: gauges(series::SERVER_UP, &["server"]),
            server_connections: gauges(series::SERVER_CONNECTIONS, &["server"]),
            server_failures: counters(series::SERVER_FAILURES, &["server"]),
            registry,
        };
        for state in ["enabled", "disabled"] {
            metrics.tools.with_label_values(&[state]).set(0);
        }
        metrics
    }
}

impl Metrics {
    pub fn gather(&self) -> Vec<MetricFamily> {
        let tax: u64 =
            TAX_KINDS.iter().map(|kind| self.tax_tokens.with_label_values(&[kind]).get()).sum();
        let mut families = self.registry.gather();
        // A closing turn grows until its conversation pauses, and buckets may never fall. So it
        // is in the count and the sum at once, and enters a finite bucket when it has settled.
        for metric in families
            .iter_mut()
            .filter(|family| family.name() == series::TURN_TAX.name)
            .flat_map(|family| family.mut_metric())
        {
            let mut histogram = metric.get_histogram().clone();
            histogram.set_sample_count(self.turns.get());
            histogram.set_sample_sum(tax as f64);
            metric.set_histogram(histogram);
        }
        families
    }

    pub fn tallies(&self) -> Vec<Tally> {
        let tallied: [&dyn Collector; 4] =
            [&self.sandbox_runs, &self.held_results, &self.server_failures, &self.ledger_dropped];
        let mut tallies = Vec::new();
        for family in tallied.iter().flat_map(|counter| counter.collect()) {
            for metric in family.get_metric() {
                let [subject, outcome] = [0, 1].map(|place| {
                    metric.get_label().get(place).map_or("", |label| label.value()).to_owned()
                });
                tallies.push(Tally {
                    name: family.name().to_owned(),
                    subject,
                    outcome,
                    amount: metric.get_counter().get_value() as u64,
                });
            }
        }
        tallies.retain(|tally| tally.amount > 0);
        tallies.sort();
        tallies
    }

    /// Whether each server is up. One that is still on its first start is left out.
    pub fn servers(&self) -> BTreeMap<String, bool> {
        let families = self.server_up.collect();
        let states = families.iter().flat_map(|family| family.get_metric()).map(|metric| {
            (metric.get_label()[0].value().to_owned(), metric.get_gauge().get_value() > 0.0)
        });
        states
            .filter(|(server, is_up)| {
                *is_up || self.server_failures.with_label_values(&[server]).get() > 0
            })
            .collect()
    }
}

pub fn render(families: &[MetricFamily]) -> String {
    TextEncoder::new().encode_to_string(families).unwrap_or_default()
}
