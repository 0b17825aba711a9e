//! How a plan changes what every turn pays for definitions and instructions.
//!
//! What the plan leaves as it was keeps the tokens that were counted. Only the rest is modelled.

use std::collections::HashSet;
use std::sync::Arc;

use super::directory::{self, Form, Widths};
use super::plan::Reach;
use super::{Holding, Plan, SurfaceCost, Target, ToolCost, typical};
use crate::settings::config::Mode;

#[derive(Debug, Default)]
pub(super) struct ListChange {
    /// Tokens more than were served; negative for fewer.
    pub more_definitions: i64,
    pub more_instructions: i64,
    /// How many tools a search chooses from.
    pub searchable: usize,
    pub has_lookups: bool,
    pub has_scripts: bool,
    /// The servers whose tools' required arguments stand beside their names.
    pub with_arguments: HashSet<String>,
    /// The servers with so few tools that a search which finds one shows them all.
    pub small_servers: HashSet<String>,
}

/// What decides which meta-tools there are, and what their descriptions list.
#[derive(Default)]
struct MetaTools {
    is_changed: bool,
    servers: usize,
    has_lookups: bool,
    has_call_tool: bool,
    has_read_only: bool,
    has_scripts: bool,
    has_filter: bool,
    /// A tool's own rule, a skill or a resource can be held even without filtering.
    holds_anyway: bool,
    lines: Vec<Line>,
}

/// A server's line in the list of deferred tools.
struct Line {
    server: String,
    widths: Widths,
    tokens_of_names: u64,
    tokens_of_calls: u64,
}

impl ListChange {
    pub(super) fn of(surfaces: &[Arc<SurfaceCost>], plan: &Plan) -> Self {
        let mut listing = Self::default();
        if plan.is_direct {
            for surface in surfaces {
                listing.more_definitions +=
                    more(surface.always_on, surface.definitions + surface.instructions);
            }
            return listing;
        }
        let together = if plan.keeps_proxies_apart { 1 } else { surfaces.len().max(1) };
        surfaces.chunks(together).for_each(|of_proxy| listing.add_proxy(of_proxy, plan));
        listing
    }

    /// One proxy is to serve these, with one set of meta-tools.
    fn add_proxy(&mut self, surfaces: &[Arc<SurfaceCost>], plan: &Plan) {
        let mut meta_tools = MetaTools::default();
        for surface in surfaces {
            meta_tools.add_settings(surface, plan);
            surface
                .by_server()
                .for_each(|tools| self.add_server(surface, tools, plan, &mut meta_tools));
        }
        if meta_tools.is_changed {
            let served = surfaces.iter().map(|surface| served_meta_tools(surface)).sum();
            let mut with_arguments = HashSet::new();
            let lines = meta_tools.lay_out(&mut with_arguments);
            self.with_arguments.extend(with_arguments);
            self.more_definitions += more(meta_tools.tokens() + lines, served);
        }
        self.has_lookups |= meta_tools.has_lookups;
        self.has_scripts |= meta_tools.has_scripts;
    }

    fn add_server(
        &mut self,
        surface: &SurfaceCost,
        tools: &[ToolCost],
        plan: &Plan,
        meta_tools: &mut MetaTools,
    ) {
        let (name, as_served) = (&tools[0].server, Plan::default());
        let (mode, served_mode) = (plan.mode_of(surface, name), surface.mode_of(name));
        let (compact, was_compact) = (plan.compacts(surface), as_served.compacts(surface));
        let mut deferred = Vec::new();
        for tool in tools {
            let reach = plan.reach_in(mode, served_mode, tool);
            let served = as_served.reach_in(served_mode, served_mode, tool);
            self.searchable += usize::from(reach != Reach::Disabled);
            if reach != served || compact != was_compact {
                let cost = |reach, compact| match reach {
                    Reach::Listed => listed_cost(surface, tool, compact),
                    _ => 0,
                };
                self.more_definitions += more(cost(reach, compact), cost(served, was_compact));
            }
            meta_tools.is_changed |=
                reach != served && (reach.needs_lookup() || served.needs_lookup());
            meta_tools.holds_anyway |=
                tool.facts.is_some_and(|facts| matches!(facts.holding, Holding::Above(_)));
            deferred.extend(reach.needs_lookup().then_some(tool));
        }
        self.small_servers.extend((deferred.len() <= typical::SMALL_SERVER).then(|| name.clone()));
        meta_tools.is_changed |= mode != served_mode;
        meta_tools.add_server(name, mode, &deferred);
        if let Some(server) = surface.servers.iter().find(|it| it.name == *name)
            && mode != served_mode
        {
            let planned = if mode == Some(Mode::AlwaysOn) { server.when_listed } else { 0 };
            self.more_instructions += more(planned, server.instructions);
        }
    }
}

/// What a turn pays for definitions and instructions under `plan`, before any call.
pub(super) fn per_turn(surfaces: &[Arc<SurfaceCost>], plan: &Plan) -> u64 {
    let ListChange { more_definitions, more_instructions, .. } = ListChange::of(surfaces, plan);
    let served: u64 = surfaces.iter().map(|it| it.definitions + it.instructions).sum();
    served.saturating_add_signed(more_definitions + more_instructions)
}

pub(super) fn more(planned: u64, served: u64) -> i64 {
    planned.cast_signed() - served.cast_signed()
}

fn listed_cost(surface: &SurfaceCost, tool: &ToolCost, compact: bool) -> u64 {
    let sizes = tool.sizes();
    let is_loaded = || surface.loaded_tools().any(|(loaded, _)| std::ptr::eq(loaded, tool));
    match sizes.stub {
        Some(stub) => stub + if is_loaded() { sizes.definition(compact) } else { 0 },
        None if tool.facts.is_none() && (tool.tokens > 0 || surface.host_defers) => tool.tokens,
        None => sizes.definition(compact),
    }
}

/// The tokens of those that a plan decides on.
fn served_meta_tools(surface: &SurfaceCost) -> u64 {
    let idle = surface.own_tools().iter().map(|tool| (tool, tool.tokens));
    let all = idle.chain(surface.loaded_tools());
    all.filter(|(tool, _)| tool.server == Target::PROXY && !is_for_resources(tool))
        .map(|(_, tokens)| tokens)
        .sum()
}

fn is_for_resources(tool: &ToolCost) -> bool {
    [Target::LIST_RESOURCES, Target::READ_RESOURCE].contains(&tool.name.as_str())
}

impl MetaTools {
    fn add_settings(&mut self, surface: &SurfaceCost, plan: &Plan) {
        let was_filtered = match surface.serving {
            Some(serving) => Some(serving.filter),
            None => (!surface.has_meta_tool(Target::QUERY)).then_some(false),
        };
        self.has_filter |= plan.filters(surface);
        self.is_changed |= plan.filter.is_some() && plan.filter != was_filtered;
        self.holds_anyway |= surface.own_tools().iter().any(|tool| {
            is_for_resources(tool) || (tool.server == Target::SKILLS && surface.serving.is_some())
        });
    }

    fn add_server(&mut self, name: &str, mode: Option<Mode>, deferred: &[&ToolCost]) {
        let mode = mode.unwrap_or(Mode::Deferred);
        self.servers += 1;
        self.has_lookups |= mode != Mode::AlwaysOn;
        self.has_call_tool |= matches!(mode, Mode::Deferred | Mode::Search);
        self.has_scripts |= mode == Mode::Code;
        self.has_read_only |= deferred.iter().any(|it| it.facts.is_some_and(|it| it.is_read_only));
        if !deferred.is_empty() {
            let names: usize = deferred.iter().map(|tool| tool.name.len() + 1).sum();
            let sizes = || deferred.iter().map(|tool| tool.sizes());
            self.lines.push(Line {
                server: name.to_owned(),
                widths: Widths {
                    names: (mode == Mode::Deferred).then_some(name.len() + 1 + names),
                    calls: name.len() + 1 + sizes().map(|it| it.call_bytes as usize).sum::<usize>(),
                    folded: typical::FOLDED_LINE_BYTES,
                },
                tokens_of_names: typical::LINE_OPENING + sizes().map(|it| it.name).sum::<u64>(),
                tokens_of_calls: typical::LINE_OPENING + sizes().map(|it| it.call).sum::<u64>(),
            });
        }
    }

    fn tokens(&self) -> u64 {
        let has_read_only_tool = self.has_call_tool && self.has_read_only;
        let definitions = [
            (self.has_lookups, typical::SEARCH_AND_DESCRIBE),
            (self.has_call_tool, typical::CALL_TOOL),
            (self.has_call_tool && self.servers > 1, typical::NAMING),
            (has_read_only_tool, typical::CALL_READ_ONLY_TOOL),
            (self.has_scripts, typical::RUN_CODE),
            (self.has_filter, typical::QUERY_RESULT),
            (self.has_filter && self.has_call_tool, typical::FILTERS_OF_CALL_TOOL),
            (self.has_filter && has_read_only_tool, typical::FILTERS_OF_READ_ONLY_TOOL),
            (!self.has_filter && self.holds_anyway, typical::SHORT_QUERY_RESULT),
        ];
        definitions.into_iter().filter_map(|(is_in, size)| is_in.then_some(size)).sum()
    }

    /// Gives the tokens of the servers' lines, and notes which of them show arguments.
    fn lay_out(&self, with_arguments: &mut HashSet<String>) -> u64 {
        let widths: Vec<_> = self.lines.iter().map(|line| line.widths).collect();
        let placements = directory::lay_out(&widths, directory::page_count(self.has_call_tool));
        let mut tokens = 0;
        for (line, placement) in self.lines.iter().zip(placements) {
            tokens += match placement.map(|it| it.form) {
                None => 0,
                Some(Form::Folded) => typical::FOLDED_LINE,
                Some(Form::Calls) if line.tokens_of_calls > line.tokens_of_names => {
                    with_arguments.insert(line.server.clone());
                    line.tokens_of_calls
                }
                Some(_) => line.tokens_of_names,
            };
        }
        tokens + if with_arguments.is_empty() { 0 } else { typical::ARGUMENTS_EXPLAINED }
    }
}
