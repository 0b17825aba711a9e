//! How much one arm of a trial changes the bill, with an interval that may be looked at any time.
//!
//! The change is the ratio of the two arms' mean bills. Means are what is paid: a median or a mean of
//! logarithms would call it a saving if small bills shrank while the few large ones grew.
//!
//! The interval is for the ratio's logarithm. Its width is the anytime-valid bound for a t statistic of
//! Lindon, Ham, Tingley and Bojinov, "Anytime-Valid Linear Models and Regression Adjusted Causal
//! Inference in Randomized Experiments", as in their R package `avlm`. For bills that are not normal it holds approximately.

use serde::Serialize;

/// The chance that the interval ever misses, over all looks.
const ERROR_RATE: f64 = 0.05;
/// The bound is tightest at about eight times this many units.
const TUNING: f64 = 10.0;
/// In each arm. Fewer say too little of the spread.
pub const FEWEST_UNITS: usize = 5;
/// The data that is still needed is worked out for a change of at least this.
pub const SMALLEST_SOUGHT: f64 = 0.05;

/// Relative to the other arm's bill: -0.3 is 30% less.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// `None` while an arm has no bill.
    pub estimate: Option<f64>,
    pub low: f64,
    /// `None` while there is no bound.
    pub high: Option<f64>,
    /// How many more units would decide it, if the estimate is right. `None` once it is decided.
    #[serde(skip)]
    pub units_needed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Saves,
    Costs,
    Undecided,
}

/// The bills of one arm, one for each unit that was assigned.
#[derive(Clone, Copy, Default)]
pub struct Bills {
    /// The sums of their powers, from the 0th to the 4th.
    sums: [f64; 5],
}

/// Of the deviations from the mean, each as a share of that mean.
#[derive(Clone, Copy, derive_more::AddAssign)]
struct Spread {
    freedom: f64,
    squares: f64,
    fourth_powers: f64,
}

impl Bills {
    pub fn add(&mut self, bill: f64) {
        let mut power = 1.0;
        for sum in &mut self.sums {
            *sum += power;
            power *= bill;
        }
    }

    fn units(&self) -> f64 {
        self.sums[0]
    }

    fn mean(&self) -> Option<f64> {
        Some(self.sums[1] / self.units()).filter(|mean| *mean > 0.0)
    }

    fn spread(&self, mean: f64) -> Spread {
        let [second, third, fourth] =
            [2, 3, 4].map(|power| self.sums[power] / mean.powi(power as i32));
        Spread {
            freedom: (self.units() - 1.0).max(1.0),
            squares: (second - self.units()).max(0.0),
            fourth_powers: (fourth - 4.0 * third + 6.0 * second - 3.0 * self.units()).max(0.0),
        }
    }
}

impl FromIterator<f64> for Bills {
    fn from_iter<I: IntoIterator<Item = f64>>(all: I) -> Self {
        let mut bills = Self::default();
        all.into_iter().for_each(|bill| bills.add(bill));
        bills
    }
}

impl Spread {
    /// A few bills seldom show their tail. So two more are imagined, whose deviation equals their mean.
    const IMAGINED: Self = Self { freedom: 2.0, squares: 2.0, fourth_powers: 2.0 };

    /// With a standard error added. That is little for even bills, and as much again where one dwarfs the rest.
    fn cautious_variance(self) -> f64 {
        let error = (self.fourth_powers - self.squares.powi(2) / self.freedom).max(0.0).sqrt();
        (self.squares + error) / self.freedom
    }
}

impl Change {
    pub fn between(changed: &Bills, other: &Bills) -> Self {
        let lacking = (FEWEST_UNITS as f64 - changed.units().min(other.units())).max(0.0);
        let least_needed = (2 * lacking as u64).max(1);
        let Some((changed_mean, other_mean)) = changed.mean().zip(other.mean()) else {
            return Self {
                estimate: None,
                low: -1.0,
                high: None,
                units_needed: Some(least_needed),
            };
        };
        let (units, logarithm) =
            (changed.units() + other.units(), (changed_mean / other_mean).ln());
        let (spreads, mut pooled) =
            ([changed.spread(changed_mean), other.spread(other_mean)], Spread::IMAGINED);
        spreads.into_iter().for_each(|spread| pooled += spread);
        // An arm that has not met its large bills yet looks both cheap and steady, so it gets the spread of both.
        let [of_changed, of_other] =
            spreads.map(|own| own.cautious_variance().max(pooled.cautious_variance()));
        let variance = of_changed / changed.units() + of_other / other.units();
        let margin_at = |all: f64| bound(all) * (variance * units / all).sqrt();
        let margin = if lacking == 0.0 { margin_at(units) } else { f64::INFINITY };

        let sought = logarithm.abs().max(SMALLEST_SOUGHT.ln_1p());
        let enough = fewest_units(units, |all| margin_at(all) < sought).unwrap_or(units);
        Self {
            estimate: Some(logarithm.exp_m1()),
            low: (logarithm - margin).exp_m1(),
            high: Some((logarithm + margin).exp_m1()).filter(|high| high.is_finite()),
            units_needed: (logarithm.abs() <= margin)
                .then_some(least_needed.max((enough - units) as u64)),
        }
    }

    /// With an interval that also holds that of `other`, which is another reading of the same trial.
    pub fn or(self, other: Self) -> Self {
        let is_same_way =
            self.estimate.zip(other.estimate).is_none_or(|(one, two)| one * two > 0.0);
        let is_split = self.verdict() != Verdict::Undecided && !is_same_way;
        Self {
            low: self.low.min(other.low),
            high: self.high.zip(other.high).map(|(one, two)| one.max(two)),
            // More of the same data would only confirm that the readings disagree.
            units_needed: self.units_needed.max(other.units_needed).filter(|_| !is_split),
            ..self
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self.high {
            Some(high) if high < 0.0 => Verdict::Saves,
            _ if self.low > 0.0 => Verdict::Costs,
            _ => Verdict::Undecided,
        }
    }
}

/// About the first number above `units` that `is_enough`.
pub(super) fn fewest_units(units: f64, is_enough: impl Fn(f64) -> bool) -> Option<f64> {
    let totals = std::iter::successors(Some(units + 1.0), |all| Some((all * 1.05).ceil()));
    totals.take_while(|all| all.is_finite()).find(|all| is_enough(*all))
}

/// In standard errors. A single look would have about 2.
fn bound(units: f64) -> f64 {
    let (freedom, shrinkage) = (units - 2.0, TUNING / (TUNING + units));
    let root = (ERROR_RATE.powi(2) * shrinkage).powf(1.0 / (freedom + 1.0));
    if root > shrinkage {
        (freedom * (1.0 - root) / (root - shrinkage)).sqrt()
    } else {
        f64::INFINITY
    }
}

/// `cargo test --lib change -- --nocapture` prints the figures that the manual gives.
#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use rand_distr::{Distribution, LogNormal, Pareto};

    use super::*;

    const TRIALS: usize = 1000;

    struct Simulation<D> {
        bills: D,
        /// The changed arm's bills, to the other's.
        ratio: f64,
        share: f64,
        units_a_day: usize,
        days: usize,
    }

    #[derive(Debug, Default)]
    struct Tally {
        /// For each trial that gave a verdict at some look, how many units it had then. Sorted.
        decided_at: Vec<usize>,
        wrong_way: usize,
        /// Trials whose interval had the truth at every look.
        always_covered: usize,
    }

    impl<D: Distribution<f64>> Simulation<D> {
        fn run(&self) -> Tally {
            let (mut random, mut tally) = (SmallRng::seed_from_u64(22), Tally::default());
            for _ in 0..TRIALS {
                let (mut changed, mut other, mut first, mut is_covered) =
                    (Bills::default(), Bills::default(), None, true);
                for day in 1..=self.days {
                    for _ in 0..self.units_a_day {
                        let bill = self.bills.sample(&mut random);
                        if random.random_bool(self.share) {
                            changed.add(bill * self.ratio)
                        } else {
                            other.add(bill)
                        }
                    }
                    let change = Change::between(&changed, &other);
                    is_covered &= (change.low..=change.high.unwrap_or(f64::INFINITY))
                        .contains(&(self.ratio - 1.0));
                    assert_eq!(
                        change.units_needed.is_some(),
                        change.verdict() == Verdict::Undecided
                    );
                    if change.verdict() != Verdict::Undecided {
                        first.get_or_insert((day * self.units_a_day, change.verdict()));
                    }
                }
                tally.always_covered += usize::from(is_covered);
                tally.decided_at.extend(first.map(|(units, _)| units));
                tally.wrong_way += usize::from(
                    first.is_some_and(|(_, it)| (it == Verdict::Saves) != (self.ratio < 1.0)),
                );
            }
            tally.decided_at.sort_unstable();
            tally
        }
    }

    fn log_normal(spread: f64) -> LogNormal<f64> {
        LogNormal::new(0.0, spread).unwrap()
    }

    #[test]
    fn equal_arms_seldom_give_a_verdict_however_often_one_looks() {
        let mut tallies = Vec::new();
        for (spread, share, units_a_day) in [
            (1.0, 0.5, 10),
            (1.5, 0.5, 20),
            (2.0, 0.5, 20),
            (2.5, 0.5, 20),
            (1.5, 0.2, 20),
            (0.1, 0.5, 5),
        ] {
            let simulation =
                Simulation { bills: log_normal(spread), ratio: 1.0, share, units_a_day, days: 30 };
            tallies.push((format!("log-normal {spread}, share {share}"), simulation.run()));
        }
        let bills = Pareto::new(1.0, 1.5).unwrap();
        tallies.push((
            "Pareto 1.5".to_owned(),
            Simulation { bills, ratio: 1.0, share: 0.5, units_a_day: 20, days: 30 }.run(),
        ));
        for (name, tally) in &tallies {
            println!(
                "{name}: {} verdicts, {} always covered",
                tally.decided_at.len(),
                tally.always_covered
            );
        }
        assert!(
            tallies.iter().all(|(_, it)| it.decided_at.len() <= TRIALS / 20
                && it.always_covered >= TRIALS * 19 / 20)
        );
    }

    #[test]
    fn a_doubled_bill_is_found_in_one_day_of_a_hundred() {
        let tally = Simulation {
            bills: log_normal(0.5),
            ratio: 2.0,
            share: 0.5,
            units_a_day: 100,
            days: 1,
        }
        .run();
        println!("doubled: found in {}", tally.decided_at.len());
        assert!(tally.decided_at.len() >= TRIALS * 99 / 100 && tally.wrong_way == 0);
    }

    #[test]
    fn a_saving_of_a_fifth_is_found_and_covered() {
        for (spread, units_a_day) in [(0.5, 40), (1.0, 200), (1.5, 1000)] {
            let tally = Simulation {
                bills: log_normal(spread),
                ratio: 0.8,
                share: 0.5,
                units_a_day,
                days: 20,
            }
            .run();
            let [half, most] = [500, 900].map(|trials| tally.decided_at.get(trials));
            println!(
                "spread {spread}: half by {half:?}, nine in ten by {most:?}, {} always covered",
                tally.always_covered
            );
            assert!(
                most.is_some() && tally.wrong_way <= 5 && tally.always_covered >= TRIALS * 19 / 20
            );
        }
    }

    #[test]
    fn the_data_that_it_asks_for_decides_it() {
        let bills = |units: usize, ratio: f64| {
            Bills::from_iter((0..units).map(|it| ratio * [1.0, 2.0, 9.0, 4.0][it % 4]))
        };
        let needed =
            Change::between(&bills(40, 0.8), &bills(40, 1.0)).units_needed.unwrap() as usize;
        let verdict_after = |more: usize| {
            Change::between(&bills(40 + more / 2, 0.8), &bills(40 + more / 2, 1.0)).verdict()
        };
        assert_eq!(
            [verdict_after(needed * 3 / 4), verdict_after(needed + 8)],
            [Verdict::Undecided, Verdict::Saves]
        );
    }

    #[test]
    fn few_or_equal_bills_decide_nothing() {
        for (changed, other) in [
            (&[][..], &[1.0][..]),
            (&[9.0], &[1.0]),
            (&[9.0; 4], &[1.0; 99]),
            (&[0.0; 9], &[1.0; 9]),
            (&[0.1 + 0.2; 99], &[0.3; 99]),
        ] {
            let [changed, other] = [changed, other].map(|bills| bills.iter().copied().collect());
            assert_eq!(Change::between(&changed, &other).verdict(), Verdict::Undecided);
        }
    }
}
