//! A turn as the tap saw it, a host logged it or another system reported it: counts and names, and the provider's own totals.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    CallIdentity, FixedParts, Key, PartKind, PartName, ReplyFacts, SeenPart, SurfaceCost, Target,
};
use crate::hosts::programs::Program;
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;

/// A provider's total to each token that we expected. Beyond this, it billed something that we did not see.
pub const PLAUSIBLE_RATIO: RangeInclusive<f64> = 0.5..=2.0;

#[derive(Clone, Debug)]
pub struct Observed {
    pub source: Key,
    pub conversation: Key,
    /// The host named the conversation. Otherwise the tap made up a name.
    pub is_named: bool,
    pub kind: ConversationKind,
    pub seen_by: SeenBy,
    /// A digest of the id that the provider gave its reply.
    pub reply_id: Option<Key>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub surface: Arc<SurfaceCost>,
    /// Both have the host's own tools too.
    pub carried: Vec<CarriedCalls>,
    /// The calls that no turn before it showed.
    pub calls: Vec<SeenCall>,
    pub fixed: Arc<FixedParts>,
    /// All else that its history holds, summed by name. An image is in its tool's `carried` results too.
    pub texts: Vec<SeenPart>,
    pub request: RequestFacts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SeenBy {
    Tap,
    Log,
    /// The log of another conversation, such as a fork. It counts only while the original is not booked.
    CopyInLog,
    /// A gateway or a host's telemetry. It counts only while no better source has the turn.
    Report(ReportKind),
}

/// The best comes first. Ledgers hold the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ReportKind {
    /// A whole request, from a gateway.
    GatewayRequest = 0,
    /// The same from the provider, which may know only the gateway as its caller.
    ProviderRequest = 1,
    /// A turn's usage, from a host's event.
    Event = 2,
    Span = 3,
    /// The usage of a request whose content was not logged.
    BareUsage = 4,
    /// No turn, but a call or a prompt that the next turn of its conversation carries.
    Fragment = 5,
}

/// Where the MCP definitions of a turn are known from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefinitionsFrom {
    /// The tap saw them, or the host logged them.
    #[default]
    Request,
    /// The servers' lists, as the host's profile renders them.
    Catalogue,
    /// The tax leaves them out.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenCall {
    pub target: Arc<Target>,
    pub identity: CallIdentity,
    pub made_in: MadeIn,
    pub arguments: u64,
    pub result: u64,
    pub failed: bool,
    pub program: Option<Program>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MadeIn {
    /// The tap sees a host's call in the history of the next request.
    TurnBefore,
    ThisTurn,
}

/// The calls of one tool that a request's history holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CarriedCalls {
    pub target: Arc<Target>,
    pub calls: u64,
    pub arguments: u64,
    pub results: u64,
}

/// What is known of a request beside its tax.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RequestFacts {
    pub model: Arc<str>,
    /// What the request called it, where that is a name of the user's own, such as a deployment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<Arc<str>>,
    /// The definitions of the host's own tools.
    pub host_tools: u64,
    /// The system prompt, messages, and calls of the host's own tools.
    pub rest: u64,
    pub definitions_from: DefinitionsFrom,
    /// The whole prompt by our tokenizer. `None` for a logged turn, as are `predicted` and `unread_parts`.
    pub counted: Option<u64>,
    /// The provider's input total, foretold from the request alone.
    pub predicted: Option<u64>,
    #[serde(skip)]
    pub parts: Prediction,
    /// How many parts could not be counted, such as PDFs and hidden thinking.
    pub unread_parts: Option<u64>,
    /// `None` if the reply had none.
    pub usage: Option<ProviderUsage>,
    /// The host has shortened the history since the turn before.
    pub compacted: bool,
    /// The tool list differs from that of the turn before.
    pub cache_voided: bool,
    /// Whose tools differ, with commas between. `None` if only their order does.
    #[serde(skip)]
    pub changed_servers: Option<Arc<str>>,
    #[serde(skip)]
    pub system_changed: bool,
    #[serde(flatten)]
    pub reply: ReplyFacts,
}

/// Parts of a request in its model's tokens, by the counting model.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Prediction {
    /// These two are the tax. `texts` are instructions, arguments and results.
    pub definitions: u64,
    pub texts: u64,
    pub host_tools: u64,
    /// The arguments and results of the host's own tools.
    pub host_calls: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConversationKind {
    #[default]
    Main,
    SubAgent,
    /// Requests without tools, such as for a title.
    Side,
}

impl ConversationKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::SubAgent => "sub-agent",
            Self::Side => "side",
        }
    }

    pub fn parse(name: &str) -> Self {
        [Self::SubAgent, Self::Side]
            .into_iter()
            .find(|kind| kind.name() == name)
            .unwrap_or_default()
    }
}

impl DefinitionsFrom {
    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Catalogue => "catalogue",
            Self::Unknown => "unknown",
        }
    }

    pub fn parse(name: &str) -> Self {
        [Self::Catalogue, Self::Unknown]
            .into_iter()
            .find(|it| it.name() == name)
            .unwrap_or_default()
    }
}

impl SeenCall {
    pub fn new(target: Arc<Target>, arguments: u64, result: u64) -> Self {
        let (identity, made_in) = (CallIdentity::default(), MadeIn::ThisTurn);
        Self { target, identity, made_in, arguments, result, failed: false, program: None }
    }
}

impl CarriedCalls {
    pub fn none_of(target: &Arc<Target>) -> Self {
        Self { target: target.clone(), calls: 0, arguments: 0, results: 0 }
    }

    pub fn add(&mut self, call: &SeenCall) {
        self.calls += 1;
        self.arguments += call.arguments;
        self.results += call.result;
    }

    /// One for each tool.
    pub fn sums<'a>(calls: impl Iterator<Item = &'a SeenCall>) -> Vec<Self> {
        let mut sums = BTreeMap::new();
        for call in calls {
            sums.entry(&call.target).or_insert_with(|| Self::none_of(&call.target)).add(call);
        }
        sums.into_values().collect()
    }
}

impl Observed {
    /// A session has one turn of unlogged requests for each model and each such time.
    pub const DAY_OF_UNLOGGED: Duration = Duration::from_secs(86_400);

    /// No turn takes longer, so a report of a period need not read what ended much later.
    pub const LONGEST: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

    /// With nothing in its history, and of no source, conversation or time yet.
    pub fn new(surface: Arc<SurfaceCost>, request: RequestFacts) -> Self {
        let (source, conversation, started, ended, kind, carried, calls, fixed, texts) =
            Default::default();
        let (is_named, seen_by, reply_id) = (false, SeenBy::Tap, None);
        Self {
            source,
            conversation,
            is_named,
            kind,
            seen_by,
            reply_id,
            started,
            ended,
            surface,
            carried,
            calls,
            fixed,
            texts,
            request,
        }
    }

    pub fn is_turn(&self) -> bool {
        self.seen_by != SeenBy::Report(ReportKind::Fragment)
    }

    pub fn has_system_prompt(&self) -> bool {
        self.fixed
            .parts
            .iter()
            .any(|part| part.kind == PartKind::System && part.name != PartName::TOOL_USE)
    }

    pub fn carried_of_mcp(&self) -> impl Iterator<Item = &CarriedCalls> + Clone {
        self.carried.iter().filter(|calls| !calls.target.is_hosts_own())
    }

    /// The calls that it made, as far as it and the `next` turn tell.
    pub fn made(&self, next: Option<&Self>) -> Vec<SeenCall> {
        let own = self.calls.iter().filter(|call| call.made_in == MadeIn::ThisTurn);
        let later = next.iter().flat_map(|next| &next.calls);
        let later = later.filter(|call| call.made_in == MadeIn::TurnBefore);
        own.chain(later).cloned().collect()
    }
}

impl SeenBy {
    pub fn shows_whole_request(self) -> bool {
        matches!(
            self,
            Self::Tap | Self::Report(ReportKind::GatewayRequest | ReportKind::ProviderRequest)
        )
    }

    pub fn is_report(self) -> bool {
        matches!(self, Self::Report(_))
    }
}

impl ReportKind {
    pub fn of_number(number: u64) -> Self {
        [Self::GatewayRequest, Self::ProviderRequest, Self::Event, Self::Span, Self::BareUsage]
            .into_iter()
            .find(|it| *it as u64 == number)
            .unwrap_or(Self::Fragment)
    }
}
