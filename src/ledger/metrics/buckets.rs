//! A histogram. Ledgers hold its counts by the place of their bucket, so the bounds are fixed.

pub const TURN_TAX_BOUNDS: [u64; 14] = [
    250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000, 256_000, 512_000, 1_024_000,
    2_048_000,
];
/// In microseconds.
pub const LATENCY_BOUNDS: [u64; 12] = [
    1000, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000,
    15_000_000, 60_000_000,
];

#[derive(Clone, Debug, Default)]
pub struct Buckets {
    /// Of the values above the bound before, up to each bound, and then of those above all.
    pub counts: Vec<u64>,
    pub sum: u64,
}

impl Buckets {
    /// `count` values that add up to `sum`.
    pub fn add(&mut self, bucket: usize, count: u64, sum: u64) {
        let bucket = bucket.min(TURN_TAX_BOUNDS.len());
        self.counts.resize(self.counts.len().max(bucket + 1), 0);
        self.counts[bucket] += count;
        self.sum = self.sum.saturating_add(sum);
    }
}
