//! Series whose values are worked out afresh for each scrape, but whose counters never fall.
//!
//! Inferred turns can merge, and the tap can take over a conversation, so a total may shrink a
//! little. Prometheus would take that for a restart, and count the whole total again.

use std::collections::{BTreeMap, HashMap, HashSet};

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use crate::ledger::metrics::Buckets;
use crate::ledger::metrics::series::Series;
use crate::plumbing::text;

/// Stands for the names that are too many, or that anyone could make up.
pub(super) const OTHER: &str = "other";
/// For one series. Those who push can name any tool.
const MOST_SAMPLES: usize = 50_000;
const LONGEST_LABEL: usize = 1000;

pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

type Samples = BTreeMap<Vec<(&'static str, String)>, Sample>;

#[derive(Default)]
pub(super) struct Exposition {
    samples: BTreeMap<&'static Series, Samples>,
    /// Those that each bounded label has had.
    values: HashMap<&'static str, HashSet<String>>,
}

enum Sample {
    Gauge(f64),
    Counter(f64),
    /// The bounds, the cumulative counts and the sum.
    Histogram(Vec<f64>, Vec<u64>, f64),
}

impl Exposition {
    /// `None` for new labels of a series that is full.
    fn sample(
        &mut self,
        series: &'static Series,
        labels: Labels,
        new: Sample,
    ) -> Option<&mut Sample> {
        let labels =
            labels.iter().map(|(name, value)| (*name, text::clip(value, LONGEST_LABEL))).collect();
        let samples = self.samples.entry(series).or_default();
        if samples.len() >= MOST_SAMPLES && !samples.contains_key(&labels) {
            static WARNING: std::sync::Once = std::sync::Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "{} has {MOST_SAMPLES} sets of labels, so more are left out",
                    series.name
                )
            });
            return None;
        }
        Some(samples.entry(labels).or_insert(new))
    }

    /// The value, or else `other` once the label has had `most` others.
    pub(super) fn bounded<'a>(
        &mut self,
        label: &'static str,
        value: &'a str,
        most: usize,
    ) -> &'a str {
        let known = self.values.entry(label).or_default();
        if known.len() < most && !known.contains(value) {
            known.insert(value.to_owned());
        }
        if known.contains(value) { value } else { OTHER }
    }

    pub(super) fn forget_gauges(&mut self) {
        self.samples
            .values_mut()
            .for_each(|samples| samples.retain(|_, sample| !matches!(sample, Sample::Gauge(_))));
    }

    pub(super) fn gauge(&mut self, series: &'static Series, labels: Labels, value: u64) {
        self.exact_gauge(series, labels, value as f64);
    }

    pub(super) fn exact_gauge(&mut self, series: &'static Series, labels: Labels, value: f64) {
        if let Some(sample) = self.sample(series, labels, Sample::Gauge(0.0)) {
            *sample = Sample::Gauge(value);
        }
    }

    pub(super) fn counter(&mut self, series: &'static Series, labels: Labels, total: u64) {
        self.exact_counter(series, labels, total as f64);
    }

    pub(super) fn exact_counter(&mut self, series: &'static Series, labels: Labels, total: f64) {
        if let Some(Sample::Counter(highest)) = self.sample(series, labels, Sample::Counter(0.0)) {
            *highest = total.max(*highest);
        }
    }

    /// `unit` is how many of the buckets' units make one of the series'.
    pub(super) fn histogram(
        &mut self,
        series: &'static Series,
        labels: Labels,
        buckets: &Buckets,
        (bounds, unit): (&[u64], f64),
    ) {
        let empty = Sample::Histogram(
            bounds.iter().map(|bound| *bound as f64 / unit).collect(),
            vec![0; bounds.len() + 1],
            0.0,
        );
        if let Some(Sample::Histogram(_, highest, sum)) = self.sample(series, labels, empty) {
            let mut so_far = 0;
            for (highest, count) in
                highest.iter_mut().zip(buckets.counts.iter().chain(std::iter::repeat(&0)))
            {
                so_far += count;
                *highest = so_far.max(*highest);
            }
            *sum = sum.max(buckets.sum as f64 / unit);
        }
    }

    pub(super) fn families(&self) -> Vec<MetricFamily> {
        let mut families = Vec::new();
        for (series, samples) in self.samples.iter().filter(|(_, samples)| !samples.is_empty()) {
            let mut family = MetricFamily::default();
            family.set_name(series.name.to_owned());
            family.set_help(series.help.to_owned());
            for (labels, sample) in samples {
                let mut metric = Metric::from_label(labels.iter().map(label).collect());
                family.set_field_type(sample.write_to(&mut metric));
                family.mut_metric().push(metric);
            }
            families.push(family);
        }
        families
    }
}

fn label((name, value): &(&str, String)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name((*name).to_owned());
    pair.set_value(value.clone());
    pair
}

impl Sample {
    fn write_to(&self, metric: &mut Metric) -> MetricType {
        match self {
            Self::Gauge(value) => {
                let mut gauge = Gauge::default();
                gauge.set_value(*value);
                metric.set_gauge(gauge);
                MetricType::GAUGE
            }
            Self::Counter(value) => {
                let mut counter = Counter::default();
                counter.set_value(*value);
                metric.set_counter(counter);
                MetricType::COUNTER
            }
            Self::Histogram(bounds, counts, sum) => {
                let bucket = |(bound, count): (&f64, &u64)| {
                    let mut bucket = Bucket::default();
                    bucket.set_upper_bound(*bound);
                    bucket.set_cumulative_count(*count);
                    bucket
                };
                let mut histogram = Histogram::default();
                histogram.set_bucket(bounds.iter().zip(counts).map(bucket).collect());
                histogram.set_sample_count(counts[bounds.len()]);
                histogram.set_sample_sum(*sum);
                metric.set_histogram(histogram);
                MetricType::HISTOGRAM
            }
        }
    }
}
