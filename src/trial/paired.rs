//! How a mode changes success and the bill, where every task was run both with it and without.
//!
//! A task is one unit, however often it was repeated, since its repeats share its difficulty. The bill's change is a
//! ratio of means, as in a trial. The intervals are Student's, for one look.

use std::f64::consts::{FRAC_PI_2, PI};

use serde::Serialize;

use super::change::{Change, SMALLEST_SOUGHT, fewest_units};

/// For each end of an interval. Two ends can call a mode worse, and a little is left for bills that are not normal.
const ERROR_RATE: f64 = 0.02;

/// Tasks that all agree do not show that the next would. So these squared deviations are imagined beside theirs:
/// half a task won and half a task lost, and two bills that differ by a tenth.
const IMAGINED_OF_SUCCESS: f64 = 1.0;
const IMAGINED_OF_BILL: f64 = 0.02;

/// Beyond this many degrees of freedom, the quantile hardly changes.
const MOST_FREEDOM: f64 = 500.0;

/// The means of one task's runs in one mode.
#[derive(Clone, Copy)]
pub struct Means {
    pub success: f64,
    pub bill: f64,
}

#[derive(Clone, Copy)]
pub struct Pair {
    pub changed: Means,
    pub other: Means,
}

#[derive(Clone, Copy)]
pub struct Standard {
    /// By how much success may fall in a mode that is called better.
    pub margin: f64,
    /// How many are made at once. They share the chance of an error.
    pub comparisons: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    Undecided,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Paired {
    /// A difference of rates.
    pub success: Change,
    pub bill: Change,
    pub verdict: Verdict,
    pub tasks: u64,
    /// How many more would decide it, if the estimates are right.
    pub tasks_needed: Option<u64>,
}

/// A mean, and the variance of the tasks around it.
#[derive(Clone, Copy)]
struct Sample {
    mean: f64,
    variance: f64,
}

impl Paired {
    pub fn of(pairs: &[Pair], standard: Standard) -> Self {
        let tasks = pairs.len() as f64;
        let mean = |of: fn(&Pair) -> f64| pairs.iter().map(of).sum::<f64>() / tasks;
        let sample = |mean: f64, deviation: &dyn Fn(&Pair) -> f64| Sample {
            mean,
            variance: pairs.iter().map(|pair| deviation(pair).powi(2)).sum::<f64>()
                / (tasks - 1.0).max(1.0),
        };
        let gain = mean(|it| it.changed.success - it.other.success);
        let success = sample(gain, &|it| it.changed.success - it.other.success - gain);
        let (changed, other) = (mean(|it| it.changed.bill), mean(|it| it.other.bill));
        // A task with a large share of the bill draws the ratio towards itself. Its deviation is taken from the others' ratio.
        let deviation = |it: &Pair| {
            let (own, others) = (it.changed.bill / changed, it.other.bill / other);
            (own - others) * (tasks - 1.0) / (tasks - f64::midpoint(own, others)).max(f64::EPSILON)
        };
        let bill = sample((changed / other).ln(), &deviation);

        let now = Self::at(tasks, success, bill, standard);
        // A lower bill is no gain where nothing gets done.
        if now.verdict != Verdict::Worse && mean(|it| it.changed.success + it.other.success) == 0.0
        {
            return Self { verdict: Verdict::Undecided, ..now };
        }
        let sought = Sample {
            mean: bill.mean.abs().max(SMALLEST_SOUGHT.ln_1p()).copysign(bill.mean),
            ..bill
        };
        let decides = |all| Self::at(all, success, sought, standard).verdict != Verdict::Undecided;
        let enough = (now.verdict == Verdict::Undecided && bill.mean.is_finite())
            .then(|| fewest_units(tasks, decides));
        Self { tasks_needed: enough.flatten().map(|all| (all - tasks) as u64), ..now }
    }

    fn at(tasks: f64, success: Sample, bill: Sample, standard: Standard) -> Self {
        let tail = ERROR_RATE / standard.comparisons.max(1) as f64;
        let reach = |sample: Sample, imagined: f64, freedom: f64| {
            quantile(tail, freedom) * ((sample.variance + imagined / tasks) / tasks).sqrt()
        };
        let (of_success, of_bill) = (
            reach(success, IMAGINED_OF_SUCCESS * tasks / (tasks + 2.0), tasks),
            reach(bill, IMAGINED_OF_BILL, tasks - 1.0),
        );
        let known = |figure: f64| Some(figure).filter(|it| it.is_finite());
        let success = Change {
            estimate: known(success.mean),
            low: (success.mean - of_success).max(-1.0),
            high: Some((success.mean + of_success).min(1.0)),
            units_needed: None,
        };
        let bill = Change {
            estimate: known(bill.mean).map(f64::exp_m1),
            low: (bill.mean - of_bill).exp_m1().max(-1.0),
            high: known(bill.mean + of_bill).map(f64::exp_m1).and_then(known),
            units_needed: None,
        };
        let is_below_zero = |change: Change| change.high.is_some_and(|high| high < 0.0);
        let verdict = match () {
            () if is_below_zero(success) || bill.low > 0.0 => Verdict::Worse,
            () if is_below_zero(bill) && success.low >= -standard.margin => Verdict::Better,
            () => Verdict::Undecided,
        };
        Self { success, bill, verdict, tasks: tasks as u64, tasks_needed: None }
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::Undecided => "undecided",
        }
    }
}

/// The value of Student's t that has `tail` of the chance above it.
fn quantile(tail: f64, freedom: f64) -> f64 {
    let freedom = freedom.clamp(1.0, MOST_FREEDOM) as u32;
    let mut angles = 0.0..FRAC_PI_2;
    for _ in 0..40 {
        let middle = f64::midpoint(angles.start, angles.end);
        *if within(middle, freedom) < 1.0 - 2.0 * tail {
            &mut angles.start
        } else {
            &mut angles.end
        } = middle;
    }
    f64::from(freedom).sqrt() * angles.end.tan()
}

/// The chance that |t| is below `√freedom × tan(angle)`, by Abramowitz and Stegun, 26.7.3 and 26.7.4.
fn within(angle: f64, freedom: u32) -> f64 {
    let (sine, cosine) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut sum, mut term) = (0.0, if is_odd { cosine } else { 1.0 });
    for power in (freedom % 2..freedom - 1).step_by(2).map(f64::from) {
        sum += term;
        term *= cosine * cosine * (power + 1.0) / (power + 2.0);
    }
    if is_odd { 2.0 / PI * (angle + sine * sum) } else { sine * sum }
}

/// `cargo test --lib paired -- --nocapture` prints the figures that the manual gives.
#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use rand_distr::{Beta, Distribution, LogNormal};

    use super::*;

    const ONE: Standard = Standard { margin: 0.1, comparisons: 1 };

    /// The share of benchmarks that call one of `modes` worse. Tasks differ in difficulty and tenfold in their bills.
    fn called_worse(tasks: usize, modes: usize, kept: f64) -> f64 {
        let mut random = SmallRng::seed_from_u64(32);
        let (ease, size, noise) = (
            Beta::new(0.9, 0.1).unwrap(),
            LogNormal::new(0.0, 1.0).unwrap(),
            LogNormal::new(0.0, 0.5).unwrap(),
        );
        let is_worse = |_: &u32| {
            let suite = Vec::from_iter(
                (0..tasks).map(|_| (ease.sample(&mut random), size.sample(&mut random))),
            );
            let mut run = |kept: f64| {
                Vec::from_iter(suite.iter().map(|(ease, size)| Means {
                    success: (0..3).filter(|_| random.random_bool(ease * kept)).count() as f64
                        / 3.0,
                    bill: (0..3).map(|_| size * noise.sample(&mut random)).sum(),
                }))
            };
            let plain = run(1.0);
            (0..modes).any(|mode| {
                let changed = run(if mode == 0 { kept } else { 1.0 });
                let pairs = Vec::from_iter(
                    changed
                        .into_iter()
                        .zip(&plain)
                        .map(|(changed, &other)| Pair { changed, other }),
                );
                Paired::of(&pairs, Standard { comparisons: modes, ..ONE }).verdict == Verdict::Worse
            })
        };
        (0..1000).filter(is_worse).count() as f64 / 1000.0
    }

    #[test]
    fn equal_modes_are_seldom_called_worse_and_a_fall_to_60_percent_is_found() {
        for (tasks, modes) in [(5, 1), (30, 1), (30, 9)] {
            let (wrongly, found) =
                (called_worse(tasks, modes, 1.0), called_worse(tasks, modes, 2.0 / 3.0));
            println!("{tasks} tasks, {modes} modes: {wrongly} called worse wrongly, {found} found");
            assert!(wrongly <= 0.05 && (found >= 0.8 || tasks < 30));
        }
    }

    #[test]
    fn equal_outcomes_have_an_interval_and_a_cheaper_mode_needs_enough_of_them() {
        let pair = |bill| Pair {
            changed: Means { success: 1.0, bill },
            other: Means { success: 1.0, bill: 1.0 },
        };
        let same = Paired::of(&[pair(1.0); 30], ONE);
        assert!(
            same.success.low < 0.0
                && same.bill.low < 0.0
                && same.bill.high > Some(0.0)
                && same.verdict == Verdict::Undecided
        );
        let few = Paired::of(&[pair(0.5); 5], ONE);
        let enough = Paired::of(&vec![pair(0.5); 5 + few.tasks_needed.unwrap() as usize], ONE);
        assert_eq!([few.verdict, enough.verdict], [Verdict::Undecided, Verdict::Better]);
        assert_eq!(Paired::of(&[pair(2.0); 5], ONE).verdict, Verdict::Worse);
        assert_eq!(Paired::of(&[], ONE).verdict, Verdict::Undecided);
    }

    #[test]
    fn the_quantiles_are_those_of_the_tables() {
        for (freedom, expected) in [(1.0, 12.706), (2.0, 4.303), (5.0, 2.571), (30.0, 2.042)] {
            assert!((quantile(0.025, freedom) - expected).abs() < 1e-3);
        }
    }
}
