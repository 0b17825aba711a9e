//! Dividing the cumulative tax among servers and tools. The shares sum to the whole.

use std::collections::{BTreeMap, HashMap};
use std::ops::AddAssign;
use std::sync::Arc;

use indexmap::IndexMap;

use super::causes::{Causes, ToolUsage};
use super::scale::{Rounding, Scale};
use crate::account::{
    CallKind, CallRecord, Key, Observed, Route, SeenCall, SurfaceCost, Target, Turn,
};
use crate::ledger::metrics::{Buckets, LATENCY_BOUNDS};
use crate::plumbing::sums::add_all;

/// Stands for what a host's own searches for tools add to the tax. Their calls are those of a host tool.
const HOST_LOOKUPS: &str = "(lookups)";

/// An observed turn, with what it sent before its history.
pub(super) struct Sent<'a> {
    pub seen: &'a Observed,
    pub surfaces: &'a [Arc<SurfaceCost>],
    pub scale: Scale,
    /// For one of the model's tokens in its prompt. 0 without a price.
    pub usd_a_token: f64,
}

/// How often a surface was sent, and the dollars for one of its tokens over all those turns.
#[derive(Clone)]
struct SurfaceUse {
    surface: Arc<SurfaceCost>,
    turns: u64,
    definitions_usd: f64,
    instructions_usd: f64,
}

#[derive(Clone, Default)]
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
    /// Turns that only a proxy saw. `earlier` has, by target, the tokens of the calls before the first.
    pub(super) fn add(&mut self, turns: &[Turn], earlier: &HashMap<Key, u64>) {
        for (&target, tokens) in earlier {
            self.called.entry(target).or_default().0.carried += tokens * turns.len() as u64;
        }
        let is_same = |turn: &Turn, next: &Turn| {
            turn.surfaces.iter().map(Arc::as_ptr).eq(next.surfaces.iter().map(Arc::as_ptr))
        };
        for run in turns.chunk_by(is_same) {
            let count = run.len() as u64;
            for surface in &run[0].surfaces {
                self.use_of(surface).turns += count;
                for (tool, tokens) in surface.loaded_tools().filter(|(_, tokens)| *tokens > 0) {
                    self.tools.entry(tool.target()).or_default().definitions += tokens * count;
                }
            }
        }
        for (later_turns, turn) in (0..).zip(turns.iter().rev()) {
            for call in turn.made.iter().map(|call| &call.record) {
                let usage = self.timed(call);
                usage.carried += (call.arguments + call.delivered) * later_turns;
                usage.calls += call.count();
                usage.errors += u64::from(call.failed);
                usage.argument_tokens += call.arguments;
                usage.result_tokens += call.delivered;
                usage.raw_result_tokens += call.raw;
            }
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

    pub(super) fn finish(mut self, names: &HashMap<Key, Arc<Target>>, tax_usd: f64) -> Causes {
        self.move_answers(names);
        let (host_tools, tools) =
            self.tools.into_iter().partition(|(target, _)| target.is_hosts_own());
        let Self { instructions, host_definitions_usd, .. } = self;
        let mut causes =
            Causes { tools, host_tools, instructions, host_definitions_usd, ..Causes::default() };
        for SurfaceUse { surface, turns, definitions_usd, instructions_usd } in
            self.surfaces.values().filter(|it| it.turns > 0 || it.definitions_usd > 0.0)
        {
            for tool in surface.tools.iter().filter(|tool| tool.tokens > 0) {
                let usage = causes.tools.entry(tool.target()).or_default();
                usage.definitions += tool.tokens * turns;
                usage.definitions_usd += tool.tokens as f64 * definitions_usd;
            }
            for server in surface.servers.iter().filter(|server| server.instructions > 0) {
                *causes.instructions.entry(server.name.clone()).or_default() +=
                    server.instructions * turns;
                *causes.instructions_usd.entry(server.name.clone()).or_default() +=
                    server.instructions as f64 * instructions_usd;
            }
        }
        for (target, (usage, latency)) in
            self.called.into_iter().filter_map(|(key, used)| Some((names.get(&key)?, used)))
        {
            add_all(&mut causes.latency, [(target.server.clone(), latency)]);
            add_all(
                &mut causes.tools,
                (usage.calls
                    + usage.errors
                    + usage.raw_result_tokens
                    + usage.result_tokens
                    + usage.carried
                    > 0)
                .then(|| (Target::clone(target), usage)),
            );
        }
        causes.spread_dollars(tax_usd);
        causes
    }
}

impl AddAssign for Attribution {
    fn add_assign(&mut self, more: Self) {
        for added in more.surfaces.into_values() {
            let used = self.use_of(&added.surface);
            used.turns += added.turns;
            used.definitions_usd += added.definitions_usd;
            used.instructions_usd += added.instructions_usd;
        }
        for (target, (usage, latency)) in more.called {
            let (known_usage, known_latency) = self.called.entry(target).or_default();
            *known_usage += usage;
            *known_latency += latency;
        }
        add_all(&mut self.tools, more.tools);
        add_all(&mut self.instructions, more.instructions);
        self.host_definitions_usd += more.host_definitions_usd;
        for (meta_tool, origins) in more.answers {
            let known = self.answers.entry(meta_tool).or_default();
            origins
                .into_iter()
                .for_each(|(origin, tokens)| *known.entry(origin).or_default() += tokens);
        }
    }
}
