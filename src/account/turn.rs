//! [`Turn`]: one request to the model, booked or priced.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::request::{Basis, ModelRequest};
use super::{
    Billed, CacheLoss, CarriedCalls, DefinitionsFrom, FixedParts, MadeCall, ReplyFacts,
    RequestFacts, SeenCall, SurfaceCost,
};
use crate::model::counting::{Family, Ratios};
use crate::model::prices::Priced;
use crate::plumbing::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnSource {
    Observed,
    Logged,
    /// By a gateway or by telemetry.
    Reported,
    Declared,
    Inferred,
    /// The calls of several conversations that a proxy could not tell apart. They have no turns and no tax.
    Interleaved,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Turn {
    pub definitions: u64,
    pub instructions: u64,
    /// Carried from earlier turns.
    pub arguments: u64,
    pub results: u64,
    /// The sum of those four.
    pub tax: u64,
    /// The part of the carried tokens that the mode caused.
    pub discovery: u64,
    /// The part of the tax that is of skills, and where it stands.
    pub skills: u64,
    #[serde(skip)]
    pub skills_in: SkillShares,
    /// What always-on would have paid instead: nothing, if the turn only used meta-tools.
    pub always_on: u64,
    /// How many calls this turn made.
    pub calls: u64,
    /// The tax's share, and the whole bill. `None` without a price, and in a priced turn.
    pub usd: Option<f64>,
    pub total_usd: Option<f64>,
    #[serde(flatten)]
    pub observed: Option<RequestFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_loss: Option<Box<CacheLoss>>,
    /// It is billed at the prices of this moment, or else at today's.
    #[serde(skip)]
    pub at: Option<Timestamp>,
    /// What our counts were multiplied by, to bring them near the provider's.
    #[serde(skip)]
    pub scale: Option<Ratios>,
    /// What the provider charges for.
    #[serde(skip)]
    pub request: ModelRequest,
    /// How the tax was billed, by its place in the request. `None` until that is worked out.
    #[serde(skip)]
    pub taxed: Option<Billed>,
    /// What an earlier turn had sent, and this one did not read from the cache.
    #[serde(skip)]
    pub sent_again: Billed,
    /// These two are empty in a priced turn.
    #[serde(skip)]
    pub surfaces: Vec<Arc<SurfaceCost>>,
    #[serde(skip)]
    pub made: Vec<MadeCall>,
    /// Only a booked turn that has the provider's figures has it.
    #[serde(skip)]
    pub of_host: Option<Box<HostsOwn>>,
    /// In a priced turn, the place of the booked one that it stands for. `None` if the plan added it.
    #[serde(skip)]
    pub booked_as: Option<usize>,
}

/// What a turn has beside MCP.
#[derive(Clone, Debug)]
pub struct HostsOwn {
    pub fixed: Arc<FixedParts>,
    pub calls: Vec<SeenCall>,
    /// The model's tokens to each of those in the calls.
    pub ratio: f64,
}

/// How a turn's figures relate to its model's own tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenCounts {
    Counted,
    /// The model is known to have another tokenizer.
    Estimated,
    /// The model has another tokenizer, and the figures were brought to the provider's total.
    Scaled,
}

/// The parts of a turn's figures that are of skills.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SkillShares {
    pub definitions: u64,
    pub arguments: u64,
    pub results: u64,
}

/// What calls add to every later turn.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub(super) struct Carried {
    pub arguments: u64,
    pub results: u64,
    pub overhead: u64,
    pub skill_arguments: u64,
    pub skill_results: u64,
}

impl TurnSource {
    pub fn parse(name: &str) -> Self {
        [Self::Observed, Self::Logged, Self::Reported, Self::Declared, Self::Interleaved]
            .into_iter()
            .find(|it| it.name() == name)
            .unwrap_or(Self::Inferred)
    }

    /// Its turns come with the provider's own figures.
    pub fn has_usage(self) -> bool {
        matches!(self, Self::Observed | Self::Logged | Self::Reported)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::Logged => "logged",
            Self::Reported => "reported",
            Self::Interleaved => "interleaved",
            Self::Declared => "declared",
            Self::Inferred => "inferred",
        }
    }
}

impl TokenCounts {
    pub fn name(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::Estimated => "estimated",
            Self::Scaled => "scaled",
        }
    }
}

impl SkillShares {
    pub fn total(self) -> u64 {
        self.definitions + self.arguments + self.results
    }
}

impl Carried {
    pub(super) fn of(call: &super::CallRecord) -> Self {
        let of_skill = |tokens| if call.kind == super::CallKind::Skill { tokens } else { 0 };
        Self {
            arguments: call.arguments,
            results: call.delivered,
            overhead: call.overhead,
            skill_arguments: of_skill(call.arguments),
            skill_results: of_skill(call.delivered),
        }
    }
}

impl Turn {
    pub(super) fn new(surfaces: Vec<Arc<SurfaceCost>>, carried: Carried) -> Self {
        let skills_in = SkillShares {
            definitions: surfaces.iter().map(|surface| surface.of_skills()).sum(),
            arguments: carried.skill_arguments,
            results: carried.skill_results,
        };
        let definitions = surfaces.iter().map(|surface| surface.definitions).sum();
        let instructions = surfaces.iter().map(|surface| surface.instructions).sum();
        Self {
            definitions,
            instructions,
            arguments: carried.arguments,
            results: carried.results,
            tax: definitions + instructions + carried.arguments + carried.results,
            discovery: carried.overhead,
            skills: skills_in.total(),
            skills_in,
            surfaces,
            ..Self::default()
        }
    }

    /// A request with these surfaces, whose history holds these calls of MCP's.
    pub fn carrying<'a>(
        surfaces: Vec<Arc<SurfaceCost>>,
        calls: impl Iterator<Item = &'a CarriedCalls>,
    ) -> Self {
        let mut carried = Carried::default();
        for CarriedCalls { target, arguments, results, .. } in calls {
            carried += Carried::of(&MadeCall::plain(target.clone(), *arguments, *results).record);
        }
        Self::new(surfaces, carried)
    }

    pub fn is_within(&self, span: &Range<Timestamp>) -> bool {
        self.at.is_none_or(|at| span.contains(&at))
    }

    /// Its bill is worked out from its tax, as the provider's figures are not known.
    pub fn is_modelled(&self) -> bool {
        self.request.basis != Basis::Provider
    }

    pub fn reply(&self) -> Option<&ReplyFacts> {
        self.observed.as_ref().map(|facts| &facts.reply)
    }

    pub fn billed(&self) -> Billed {
        let searches = self.reply().map_or(0, |reply| reply.searches) as f64;
        let charged = self.reply().and_then(|reply| reply.charged).unwrap_or(0) as f64;
        Billed { searches, charged, ..Billed::of(self.request.usage) }
    }

    /// `None` if its model is not known.
    pub fn priced(&self) -> Option<Priced<'_>> {
        Some(Priced {
            model: self.request.model.as_deref()?,
            alias: self.observed.as_ref().and_then(|facts| facts.alias.as_deref()),
            variant: self.reply().map_or("", |reply| &reply.variant),
            at: self.at,
            input: self.priced_input(),
        })
    }

    /// The size that decides whether it has the price of a long prompt.
    pub fn priced_input(&self) -> u64 {
        self.reply().and_then(|reply| reply.priced_input).unwrap_or(self.request.usage.input)
    }

    /// Whether the provider has said how large its request was.
    pub fn has_input(&self) -> bool {
        self.observed.as_ref().and_then(|facts| facts.usage).is_some_and(|usage| usage.input > 0)
    }

    /// `host` stands in where no model is known.
    pub fn token_counts(&self, host: &str) -> TokenCounts {
        match Family::of(self.request.model.as_deref().unwrap_or(host)).has_other_tokenizer() {
            false => TokenCounts::Counted,
            true if self.has_input() => TokenCounts::Scaled,
            true => TokenCounts::Estimated,
        }
    }

    pub fn lacks_definitions(&self) -> bool {
        self.observed.as_ref().is_some_and(|it| it.definitions_from == DefinitionsFrom::Unknown)
    }

    /// Its tax in the tokens of a model with these ratios.
    pub fn tax_at(&self, ratios: Ratios) -> u64 {
        let texts = self.instructions + self.arguments + self.results;
        (self.definitions as f64 * ratios.definitions + texts as f64 * ratios.texts).round() as u64
    }

    pub fn cumulative(turns: &[Self]) -> u64 {
        turns.iter().map(|turn| turn.tax).sum()
    }

    /// The mode of its surfaces, or `mixed`.
    pub fn mode(&self) -> &str {
        match self.surfaces.split_first() {
            Some((first, others)) if others.iter().all(|other| other.mode == first.mode) => {
                &first.mode
            }
            _ => "mixed",
        }
    }

    /// Definitions, instructions, arguments and results without skills, and then skills.
    pub fn by_kind(&self) -> [u64; 5] {
        let SkillShares { definitions, arguments, results } = self.skills_in;
        [
            self.definitions - definitions,
            self.instructions,
            self.arguments - arguments,
            self.results - results,
            self.skills,
        ]
    }
}
