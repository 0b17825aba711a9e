//! The Prometheus series. Labels are configured servers and listed tools, never a caller's text.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
pub const TAX_KINDS: [&str; 5] = ["definitions", "instructions", "arguments", "results", "skills"];
const TURN_TAX: &str = "ctxtax_turn_tax_tokens";

pub struct Metrics {
    registry: Registry,
    pub info: IntGaugeVec,
    pub tools: IntGaugeVec,
    pub definition_tokens: IntGaugeVec,
    pub turns: IntCounter,
    pub turn_tax: Histogram,
    pub tax_tokens: IntCounterVec,
    pub calls: IntCounterVec,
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
        let gauges = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let counters = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let counter = |name: &str, help: &str| registered(&registry, IntCounter::new(name, help));
        let buckets = (0..14).map(|power| f64::from(250 << power)).collect();
        let metrics = Self {
            info: gauges(
                "ctxtax_info",
                "Always 1; names the version and the tokenizer.",
                &["version", "tokenizer"],
            ),
            tools: gauges("ctxtax_tools", "Tools that the servers offer.", &["state"]),
            definition_tokens: gauges(
                "ctxtax_definition_tokens",
                "Tokens that a listed definition adds to each turn.",
                &["server", "tool"],
            ),
            turns: counter("ctxtax_turns_total", "Model turns, closing turns included."),
            turn_tax: registered(
                &registry,
                Histogram::with_opts(
                    HistogramOpts::new(TURN_TAX, "Tax of one turn.").buckets(buckets),
                ),
            ),
            tax_tokens: counters("ctxtax_tax_tokens_total", "Cumulative tax.", &["kind"]),
            calls: counters(
                "ctxtax_calls_total",
                "Tool calls, resource reads and prompts.",
                &["server", "tool", "outcome"],
            ),
            argument_tokens: counters(
                "ctxtax_argument_tokens_total",
                "Tokens of arguments, counted once.",
                &["server", "tool"],
            ),
            result_tokens: counters(
                "ctxtax_result_tokens_total",
                "Tokens of results, counted once.",
                &["server", "tool", "stage"],
            ),
            estimated_calls: counter(
                "ctxtax_estimated_calls_total",
                "Calls estimated from their size because the meter's queue was full.",
            ),
            sandbox_runs: counters(
                "ctxtax_sandbox_runs_total",
                "Filters, queries and scripts, by how they ended.",
                &["language", "outcome"],
            ),
            held_results: counters(
                "ctxtax_held_results_total",
                "Results stored under a handle, or delivered whole because storing failed.",
                &["outcome"],
            ),
            ledger_up: registered(
                &registry,
                IntGauge::new(
                    "ctxtax_ledger_up",
                    "Whether the last write to the ledger succeeded.",
                ),
            ),
            ledger_dropped: counter(
                "ctxtax_ledger_dropped_events_total",
                "Events given up on while the ledger was unavailable.",
            ),
            server_up: gauges(
                "ctxtax_server_up",
                "Whether a server is connected and answering.",
                &["server"],
            ),
            server_connections: gauges(
                "ctxtax_server_connections",
                "Open connections to a server, one per session.",
                &["server"],
            ),
            server_failures: counters(
                "ctxtax_server_failures_total",
                "Failed starts, lost connections and failed HTTP requests.",
                &["server"],
            ),
            registry,
        };
        for state in ["enabled", "disabled"] {
            metrics.tools.with_label_values(&[state]).set(0);
        }
        metrics
    }
}

impl Metrics {
    pub fn render(&self) -> String {
        let tax: u64 =
            TAX_KINDS.iter().map(|kind| self.tax_tokens.with_label_values(&[kind]).get()).sum();
        let mut families = self.registry.gather();
        // A closing turn grows until its conversation pauses, and buckets may never fall. So it
        // is in the count and the sum at once, and enters a finite bucket when it has settled.
        for metric in families
            .iter_mut()
            .filter(|family| family.name() == TURN_TAX)
            .flat_map(|family| family.mut_metric())
        {
            let mut histogram = metric.get_histogram().clone();
            histogram.set_sample_count(self.turns.get());
            histogram.set_sample_sum(tax as f64);
            metric.set_histogram(histogram);
        }
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}
