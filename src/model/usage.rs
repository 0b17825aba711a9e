//! [`ProviderUsage`]: the tokens that a provider bills a turn for.

use serde::Serialize;

use crate::mcp::protocol::{Json, Members};

/// It keeps sums of a provider's mistakes from overflowing.
const MOST_TOKENS: u64 = 1 << 40;
/// From here on, a figure is a program's mistake, such as -1 without its sign.
const IMPOSSIBLE: u64 = i32::MAX as u64;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    serde::Deserialize,
    derive_more::AddAssign,
)]
pub struct ProviderUsage {
    /// The cached part included.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of that which is kept for an hour, and costs more.
    #[serde(skip)]
    pub cache_write_1h: u64,
    pub output: u64,
}

pub struct AdvisorUsage {
    /// Among the steps of its reply.
    pub place: usize,
    pub model: String,
    pub usage: ProviderUsage,
}

impl ProviderUsage {
    /// Twice the largest context window.
    pub const MOST_PLAUSIBLE: u64 = 20_000_000;

    /// One of a provider's `figures`, or 0.
    pub fn figure(figures: &Members, path: &[&str]) -> u64 {
        let found = path.split_first().and_then(|(first, rest)| figures.get(first)?.at(rest));
        // Some gateways write 1000.0, and some exports "1000".
        found
            .and_then(|count| {
                count.decode::<f64>().or_else(|| count.as_string()?.trim().parse().ok())
            })
            .map_or(0, |count| (count as u64).min(MOST_TOKENS))
    }

    /// Anthropic bills a compaction that it ran during the request, but lists it apart.
    pub fn of_anthropic(figures: &Members) -> Self {
        let mut usage = Self::default();
        Self::steps(figures).into_iter().for_each(|step| usage += step);
        usage
    }

    /// The largest prompt among the steps of Anthropic's reply, if it had more than one.
    pub fn largest_step(figures: &Members) -> Option<u64> {
        figures.get("iterations")?;
        let steps = Self::steps(figures);
        steps.iter().map(|step| step.input).max().filter(|_| steps.len() > 1)
    }

    /// The reply's own figures, and those of its compactions.
    fn steps(figures: &Members) -> Vec<Self> {
        let of_one = |figures: &Members| {
            let at = |path: &[&str]| Self::figure(figures, path);
            let (cache_read, cache_write) =
                (at(&["cache_read_input_tokens"]), at(&["cache_creation_input_tokens"]));
            Self {
                input: at(&["input_tokens"]) + cache_read + cache_write,
                cache_read,
                cache_write,
                cache_write_1h: at(&["cache_creation", "ephemeral_1h_input_tokens"])
                    .min(cache_write),
                output: at(&["output_tokens"]),
            }
        };
        let steps = figures.get("iterations").map(|steps| steps.elements()).unwrap_or_default();
        let compactions =
            steps.iter().filter(|it| it.string("type").as_deref() == Some("compaction"));
        compactions.take(100).map(|step| of_one(&step.members())).chain([of_one(figures)]).collect()
    }

    /// OpenAI's figure, which stands in an object of the input's details.
    pub fn written_for_12_hours(figures: &Members) -> u64 {
        let details = ["input_tokens_details", "prompt_tokens_details"]
            .iter()
            .filter_map(|key| figures.get(key));
        let objects = details.flat_map(|it| {
            [it.clone()]
                .into_iter()
                .chain(Vec::from_iter(it.members().iter().map(|(_, it)| it.clone())))
        });
        objects.map(|it| Self::figure(&it.members(), &["ttl_12h_tokens"])).max().unwrap_or(0)
    }

    /// Anthropic's advisor is another model, whose usage is not in the reply's own figures.
    pub fn of_advisors(figures: &Members) -> Vec<AdvisorUsage> {
        let steps = figures
            .get("iterations")
            .map(|steps| steps.elements())
            .unwrap_or_default()
            .into_iter()
            .enumerate();
        let steps = steps.filter(|(_, step)| {
            step.string("type").is_some_and(|kind| kind.starts_with("advisor"))
        });
        let advice = |(place, step): (usize, Json)| AdvisorUsage {
            place,
            model: step.string("model").unwrap_or_default(),
            usage: Self::of_anthropic(&step.members()),
        };
        steps.take(100).map(advice).collect()
    }

    pub fn is_possible(self) -> bool {
        self.input.max(self.output) < IMPOSSIBLE
    }

    pub fn is_plausible(self) -> bool {
        self.input.max(self.output) <= Self::MOST_PLAUSIBLE
    }

    /// An input that is smaller than its cached part was given without it.
    #[must_use]
    pub fn made_whole(self) -> Self {
        let cached = self.cache_read + self.cache_write;
        Self { input: self.input + if self.input < cached { cached } else { 0 }, ..self }
    }
}
