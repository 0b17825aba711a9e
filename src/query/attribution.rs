//! Dividing the cumulative tax among servers and tools. The shares sum to the whole.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Totals;
use super::scale::{Rounding, Scale};
use super::statement::ServerTax;
use super::totals::add_all;
use crate::account::{
    CallKind, CallRecord, Key, Observed, Route, SeenCall, SurfaceCost, Target, Turn,
};
use crate::hosts::files::HostKind;
use crate::ledger::metrics::{Buckets, LATENCY_BOUNDS};
use crate::plumbing::time::Timestamp;

/// Stands for what a host's own searches for tools add to the tax. Their calls are those of a host tool.
const HOST_LOOKUPS: &str = "(lookups)";

#[derive(Clone, Debug, Serialize)]
pub struct ToolShare {
    pub server: String,
    pub name: String,
    pub kind: CallKind,
    #[serde(flatten)]
    pub usage: ToolUsage,
    pub cumulative: u64,
    /// Here and in the other shares, `None` if no turn of the report has a price.
    pub usd: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign)]
#[serde(default)]
pub struct ToolUsage {
    pub calls: u64,
    pub errors: u64,
    /// Counted once, when they were new.
    pub argument_tokens: u64,
    pub result_tokens: u64,
    /// The results before any filter, script or cut by the host.
    pub raw_result_tokens: u64,
    /// Its definition, over all the turns that sent it.
    pub definitions: u64,
    /// Arguments and results, over all the later turns that carried them.
    pub carried: u64,
    /// Those two in dollars, over the turns that have a price.
    #[serde(skip_serializing_if = "is_zero")]
    pub definitions_usd: f64,
    #[serde(skip_serializing_if = "is_zero")]
    pub carried_usd: f64,
}

fn is_zero(usd: &f64) -> bool {
    *usd == 0.0
}

impl ToolUsage {
    pub fn usd(&self) -> f64 {
        self.definitions_usd + self.carried_usd
    }
}

/// One of the host's own tools, which is no part of the tax.
#[derive(Debug, Serialize)]
pub struct HostToolShare {
    pub name: String,
    pub calls: u64,
    pub argument_tokens: u64,
    pub result_tokens: u64,
    pub carried: u64,
}

/// An observed turn, with what it sent before its history.
pub(super) struct Sent<'a> {
    pub seen: &'a Observed,
    pub surfaces: &'a [Arc<SurfaceCost>],
    pub scale: Scale,
    /// For one of the model's tokens in its prompt. 0 without a price.
    pub usd_a_token: f64,
}

/// How often a surface was sent, and the dollars for one of its tokens over all those turns.
struct SurfaceUse {
    surface: Arc<SurfaceCost>,
    turns: u64,
    definitions_usd: f64,
    instructions_usd: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct ServerShare {
    pub name: String,
    pub calls: u64,
    pub definitions: u64,
    pub instructions: u64,
    pub carried: u64,
    pub cumulative: u64,
    pub usd: Option<f64>,
}

/// Tools, resources, prompts, skills, and the proxy's own meta-tools.
#[derive(Debug, Serialize)]
pub struct KindShare {
    pub kind: CallKind,
    pub controlled_by: &'static str,
    pub costs: &'static str,
    pub calls: u64,
    pub definitions: u64,
    pub carried: u64,
    pub cumulative: u64,
    pub usd: Option<f64>,
}

pub(super) fn by_kind(tools: &[ToolShare]) -> Vec<KindShare> {
    let mut kinds = BTreeMap::new();
    for ToolShare { kind, usage, cumulative, usd, .. } in tools {
        let [controlled_by, costs] = kind.terms();
        let share = kinds.entry(*kind).or_insert(KindShare {
            kind: *kind,
            controlled_by,
            costs,
            calls: 0,
            definitions: 0,
            carried: 0,
            cumulative: 0,
            usd: None,
        });
        share.calls += usage.calls;
        share.definitions += usage.definitions;
        share.carried += usage.carried;
        share.cumulative += cumulative;
        share.usd = usd.map(|usd| usd + share.usd.unwrap_or(0.0));
    }
    kinds.into_values().collect()
}

#[derive(Default)]
pub(super) struct Attribution {
    surfaces: HashMap<Key, SurfaceUse>,
    /// The proxy's calls, by the key of their target.
    called: HashMap<Key, (ToolUsage, Buckets)>,
    tools: IndexMap<Target, ToolUsage>,
    instructions: IndexMap<String, u64>,
    host_definitions_usd: f64,
    /// Of observed conversations: by meta-tool, the tokens of its answers that came from each target.
    answers: BTreeMap<&'static str, BTreeMap<Key, u64>>,
}

impl Attribution {
    /// Of the turns in `span`, which may carry the calls of earlier ones.
    pub(super) fn add(&mut self, turns: &[Turn], span: &Range<Timestamp>) {
        let is_same = |turn: &Turn, next: &Turn| {
            turn.surfaces.iter().map(Arc::as_ptr).eq(next.surfaces.iter().map(Arc::as_ptr))
        };
        for run in turns.chunk_by(is_same) {
            let count = run.iter().filter(|turn| turn.is_within(span)).count() as u64;
            for surface in &run[0].surfaces {
                self.use_of(surface).turns += count;
                for (tool, tokens) in surface.loaded_tools().filter(|(_, tokens)| *tokens > 0) {
                    self.tools.entry(tool.target()).or_default().definitions += tokens * count;
                }
            }
        }
        let mut later_turns = 0;
        for turn in turns.iter().rev() {
            for call in turn.made.iter().map(|call| &call.record) {
                let carried = (call.arguments + call.delivered) * later_turns;
                self.called.entry(call.target).or_default().0.carried += carried;
                if turn.is_within(span) {
                    let usage = self.timed(call);
                    usage.calls += call.count();
                    usage.errors += u64::from(call.failed);
                    usage.argument_tokens += call.arguments;
                    usage.result_tokens += call.delivered;
                    usage.raw_result_tokens += call.raw;
                }
            }
            later_turns += u64::from(turn.is_within(span));
        }
    }

    fn use_of(&mut self, surface: &Arc<SurfaceCost>) -> &mut SurfaceUse {
        self.surfaces.entry(surface.key).or_insert_with(|| SurfaceUse {
            surface: surface.clone(),
            turns: 0,
            definitions_usd: 0.0,
            instructions_usd: 0.0,
        })
    }

    /// Gives the turn's tax, with each part scaled.
    pub(super) fn add_observed(&mut self, sent: &Sent, rounding: &mut Rounding) -> Turn {
        let (&Sent { seen, scale, usd_a_token, .. }, mut turn) = (sent, Turn::default());
        sent.surfaces
            .iter()
            .for_each(|surface| self.add_surface(surface, sent, rounding, &mut turn));
        self.host_definitions_usd +=
            seen.request.host_tools as f64 * scale.host_tools * usd_a_token;
        let ratio = if scale.applies_to_figures { scale.tax.texts } else { 1.0 };
        for carried in &seen.carried {
            let lookups = carried
                .target
                .is_hosts_lookup()
                .then(|| Target::new(Target::HOST, CallKind::Discovery, HOST_LOOKUPS));
            let usage = self.usage_of(lookups.as_ref().unwrap_or(&carried.target));
            let ours = carried.arguments + carried.results;
            if carried.target.is_hosts_own() {
                usage.carried += ours;
                usage.carried_usd += ours as f64 * scale.host_calls * usd_a_token;
                continue;
            }
            let [arguments, results] =
                [carried.arguments, carried.results].map(|it| rounding.next(it, ratio));
            usage.carried += arguments + results;
            usage.carried_usd += ours as f64 * scale.tax.texts * usd_a_token;
            (turn.arguments, turn.results) = (turn.arguments + arguments, turn.results + results);
            if carried.target.kind == CallKind::Skill {
                turn.skills_in.arguments += arguments;
                turn.skills_in.results += results;
            }
        }
        Turn {
            tax: turn.definitions + turn.instructions + turn.arguments + turn.results,
            skills: turn.skills_in.total(),
            ..turn
        }
    }

    fn add_surface(
        &mut self,
        surface: &Arc<SurfaceCost>,
        sent: &Sent,
        rounding: &mut Rounding,
        turn: &mut Turn,
    ) {
        let (Scale { tax: ratios, applies_to_figures, .. }, used) =
            (sent.scale, self.use_of(surface));
        used.definitions_usd += ratios.definitions * sent.usd_a_token;
        used.instructions_usd += ratios.texts * sent.usd_a_token;
        if !applies_to_figures {
            used.turns += 1;
            turn.definitions += surface.definitions;
            turn.instructions += surface.instructions;
            turn.skills_in.definitions += surface.of_skills();
            for (tool, tokens) in surface.loaded_tools() {
                let usage = self.usage_of(&tool.target());
                usage.definitions += tokens;
                usage.definitions_usd += tokens as f64 * ratios.definitions * sent.usd_a_token;
            }
            return;
        }
        for tool in surface.tools.iter().filter(|tool| tool.tokens > 0) {
            let tokens = rounding.next(tool.tokens, ratios.definitions);
            self.usage_of(&tool.target()).definitions += tokens;
            turn.definitions += tokens;
            turn.skills_in.definitions += if tool.kind() == CallKind::Skill { tokens } else { 0 };
        }
        for server in surface.servers.iter() {
            let tokens = rounding.next(server.instructions, ratios.texts);
            *self.instructions.entry(server.name.clone()).or_default() += tokens;
            turn.instructions += tokens;
        }
    }

    pub(super) fn add_made(&mut self, calls: &[SeenCall]) {
        for call in calls {
            let search = call
                .target
                .is_hosts_lookup()
                .then(|| Target { kind: CallKind::Tool, ..Target::clone(&call.target) });
            let usage = self.usage_of(search.as_ref().unwrap_or(&call.target));
            usage.calls += 1;
            usage.errors += u64::from(call.failed);
            usage.argument_tokens += call.arguments;
            usage.result_tokens += call.result;
            usage.raw_result_tokens += call.result;
        }
    }

    fn usage_of(&mut self, target: &Target) -> &mut ToolUsage {
        let place = self.tools.get_index_of(target);
        let place =
            place.unwrap_or_else(|| self.tools.insert_full(target.clone(), ToolUsage::default()).0);
        &mut self.tools[place]
    }

    /// What the proxy knows of an observed conversation's call that the tap cannot.
    pub(super) fn add_hidden(&mut self, call: &CallRecord, was_seen: bool) {
        if call.is_answer() {
            let is_query = call.route == Some(Route::QueryAnswer);
            let answers =
                self.answers.entry(if is_query { Target::QUERY } else { Target::RUN_CODE });
            return *answers.or_default().entry(call.target).or_default() += call.delivered;
        }
        let is_in_script = call.is_from_script();
        let usage = self.timed(call);
        if was_seen || is_in_script {
            usage.calls += u64::from(is_in_script);
            usage.errors += u64::from(call.failed);
            usage.raw_result_tokens += call.raw.saturating_sub(call.delivered);
        }
    }

    fn timed(&mut self, call: &CallRecord) -> &mut ToolUsage {
        let (usage, latency) = self.called.entry(call.target).or_default();
        if call.count() > 0 {
            latency.observe(&LATENCY_BOUNDS, call.ended.0.abs_diff(call.started.0));
        }
        usage
    }

    /// A request shows only the meta-tool. What it carried moves to the tools in proportion.
    fn move_answers(&mut self, names: &HashMap<Key, Arc<Target>>) {
        for (meta_tool, origins) in std::mem::take(&mut self.answers) {
            let meta_tool = Target::new(Target::PROXY, CallKind::Discovery, meta_tool);
            for (origin, tokens) in
                origins.iter().filter_map(|(key, it)| Some((names.get(key)?, *it)))
            {
                let Some(own) = self.tools.get_mut(&meta_tool) else { continue };
                let result_tokens = tokens.min(own.result_tokens);
                let share =
                    result_tokens as f64 / (own.argument_tokens + own.result_tokens).max(1) as f64;
                let (carried, carried_usd) =
                    ((own.carried as f64 * share) as u64, own.carried_usd * share);
                own.result_tokens -= result_tokens;
                own.raw_result_tokens = own.raw_result_tokens.saturating_sub(result_tokens);
                own.carried -= carried;
                own.carried_usd -= carried_usd;
                *self.usage_of(origin) +=
                    ToolUsage { result_tokens, carried, carried_usd, ..ToolUsage::default() };
            }
        }
    }

    pub(super) fn finish(mut self, names: &HashMap<Key, Arc<Target>>) -> Totals {
        self.move_answers(names);
        let (host_tools, tools) =
            self.tools.into_iter().partition(|(target, _)| target.is_hosts_own());
        let Self { instructions, host_definitions_usd, .. } = self;
        let mut totals =
            Totals { tools, host_tools, instructions, host_definitions_usd, ..Totals::default() };
        for SurfaceUse { surface, turns, definitions_usd, instructions_usd } in
            self.surfaces.values().filter(|it| it.turns > 0 || it.definitions_usd > 0.0)
        {
            for tool in surface.tools.iter().filter(|tool| tool.tokens > 0) {
                let usage = totals.tools.entry(tool.target()).or_default();
                usage.definitions += tool.tokens * turns;
                usage.definitions_usd += tool.tokens as f64 * definitions_usd;
            }
            for server in surface.servers.iter().filter(|server| server.instructions > 0) {
                *totals.instructions.entry(server.name.clone()).or_default() +=
                    server.instructions * turns;
                *totals.instructions_usd.entry(server.name.clone()).or_default() +=
                    server.instructions as f64 * instructions_usd;
            }
        }
        for (target, (usage, latency)) in
            self.called.into_iter().filter_map(|(key, used)| Some((names.get(&key)?, used)))
        {
            add_all(&mut totals.latency, [(target.server.clone(), latency)]);
            add_all(
                &mut totals.tools,
                (usage.calls
                    + usage.errors
                    + usage.raw_result_tokens
                    + usage.result_tokens
                    + usage.carried
                    > 0)
                .then(|| (Target::clone(target), usage)),
            );
        }
        totals
    }
}

/// Makes the dollars of one conversation's causes add up to the `usd` of its tax. Where its bill is
/// modelled they have none yet, and each token is worth the conversation's mean.
pub(super) fn spread_dollars(causes: &mut Totals, usd: f64) {
    let sum = |causes: &Totals| {
        causes.tools.values().map(ToolUsage::usd).sum::<f64>()
            + causes.instructions_usd.values().sum::<f64>()
    };
    if sum(causes) == 0.0 {
        for usage in causes.tools.values_mut() {
            (usage.definitions_usd, usage.carried_usd) =
                (usage.definitions as f64, usage.carried as f64);
        }
        causes.instructions_usd =
            causes.instructions.iter().map(|(name, it)| (name.clone(), *it as f64)).collect();
    }
    let factor = Some(usd / sum(causes)).filter(|it| it.is_finite()).unwrap_or(0.0);
    let of_tools =
        causes.tools.values_mut().flat_map(|it| [&mut it.definitions_usd, &mut it.carried_usd]);
    of_tools.chain(causes.instructions_usd.values_mut()).for_each(|usd| *usd *= factor);
}

pub(super) fn of_servers(causes: &Totals) -> Vec<ServerTax> {
    let mut sums = IndexMap::<&str, ServerTax>::new();
    for (target, usage) in &causes.tools {
        let sum = sums.entry(&target.server).or_default();
        sum.cumulative += usage.definitions + usage.carried;
        sum.usd += usage.usd();
    }
    causes
        .instructions
        .iter()
        .for_each(|(name, it)| sums.entry(name).or_default().cumulative += it);
    causes.instructions_usd.iter().for_each(|(name, it)| sums.entry(name).or_default().usd += it);
    sums.retain(|_, sum| sum.cumulative > 0);
    sums.into_iter().map(|(name, sum)| ServerTax { name: name.to_owned(), ..sum }).collect()
}

/// A host's log may have a tool's real name for its calls, and the name that the model got for its
/// definition. This gives the second the first's spelling.
pub(super) fn restore_names(totals: &mut Totals) {
    let written = |target: &Target| {
        Target::new(
            &HostKind::as_written(&target.server),
            target.kind,
            &HostKind::as_written(&target.name),
        )
    };
    let called = totals
        .tools
        .iter()
        .filter(|(_, usage)| usage.calls > 0 && usage.definitions == 0)
        .map(|(it, _)| it);
    let tools: HashMap<_, _> = called.map(|it| (written(it), it.clone())).collect();
    let servers: HashMap<_, _> =
        tools.iter().map(|(written, it)| (written.server.clone(), it.server.clone())).collect();
    let server = |name: String| servers.get(&name).cloned().unwrap_or(name);
    for (target, usage) in std::mem::take(&mut totals.tools) {
        let real = tools.get(&written(&target)).filter(|_| usage.calls == 0).cloned();
        let real = real.unwrap_or_else(|| Target { server: server(target.server), ..target });
        *totals.tools.entry(real).or_default() += usage;
    }
    let (tokens, usd) =
        (std::mem::take(&mut totals.instructions), std::mem::take(&mut totals.instructions_usd));
    add_all(&mut totals.instructions, tokens.into_iter().map(|(name, it)| (server(name), it)));
    add_all(&mut totals.instructions_usd, usd.into_iter().map(|(name, it)| (server(name), it)));
}

/// Heaviest first.
pub(super) fn of_host_tools(totals: &Totals) -> Vec<HostToolShare> {
    let share = |(target, &ToolUsage { calls, argument_tokens, result_tokens, carried, .. }): (
        &Target,
        _,
    )| {
        HostToolShare { name: target.name.clone(), calls, argument_tokens, result_tokens, carried }
    };
    let mut all: Vec<_> = totals.host_tools.iter().map(share).collect();
    all.sort_by(|one, other| (other.carried, &one.name).cmp(&(one.carried, &other.name)));
    all
}

/// Heaviest first.
pub(super) fn shares(totals: &Totals) -> (Vec<ServerShare>, Vec<ToolShare>) {
    let priced = |usd: f64| totals.cost.usd.map(|_| usd);
    let with_instructions = |(name, &instructions): (&String, _)| {
        let usd = priced(totals.instructions_usd.get(name).copied().unwrap_or(0.0));
        (name.clone(), ServerShare { instructions, usd, ..ServerShare::default() })
    };
    let mut servers: BTreeMap<_, _> = totals.instructions.iter().map(with_instructions).collect();
    let share = |(target, &usage): (&Target, &ToolUsage)| {
        let server = servers.entry(target.server.clone()).or_default();
        server.calls += usage.calls;
        server.definitions += usage.definitions;
        server.carried += usage.carried;
        server.usd = priced(server.usd.unwrap_or(0.0) + usage.usd());
        ToolShare {
            name: target.label(),
            server: target.server.clone(),
            kind: target.kind,
            usage,
            cumulative: usage.definitions + usage.carried,
            usd: priced(usage.usd()),
        }
    };
    let mut tools: Vec<_> = BTreeMap::from_iter(&totals.tools).into_iter().map(share).collect();
    let total = |(name, server): (String, ServerShare)| ServerShare {
        name,
        cumulative: server.definitions + server.instructions + server.carried,
        ..server
    };
    let mut servers: Vec<_> = servers.into_iter().map(total).collect();
    tools.sort_by_key(|tool| Reverse(tool.cumulative));
    servers.sort_by_key(|server| Reverse(server.cumulative));
    (servers, tools)
}
