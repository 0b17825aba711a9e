//! The Meter: one conversation, replayed whole under one change after another.

mod export;
mod switches;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use export::Export;
use serde::Serialize;
use switches::Stage;
pub use switches::Switches;

use super::actions::{Knob, Notch, Saving};
use super::advise::Setting;
use crate::account::{
    CallKind, Case, Conversation, ConversationKind, HostChanges, Plan, Replay, SurfaceCost,
    ToolCost, ToolSet, Turn, UsualTask, price,
};
use crate::advice::actions::Stake;
use crate::hosts::files::HostKind;
use crate::mcp::protocol::Era;
use crate::query::ConversationReport;
use crate::settings::config::{DEFAULT_BUDGET, Mode, Presentation};
use crate::tools::catalog::ToolCount;
use crate::tools::skills::Library;
use crate::tools::surface::{Surface, View};

/// The results of an assumed task are large enough for the filter to hold.
pub const ASSUMED_RESULT: u64 = 2 * DEFAULT_BUDGET;
/// The arguments of `load_skill` or `run_skill_script`, and a script's output.
const SKILL_CALL: u64 = 20;

pub struct Meter<'a> {
    setting: Setting<'a>,
    skills: &'a Arc<Library>,
    conversation: Conversation,
    kind: ConversationKind,
    host: Option<HostKind>,
    /// How its servers were served.
    served: Plan,
    /// What an assumed task is served by. A real conversation needs none.
    base: Option<Plan>,
    knobs: Vec<Knob>,
}

/// What the page needs to draw the switches.
#[derive(Serialize)]
pub struct Choices<'a> {
    pub tools: Vec<ToolChoice<'a>>,
    pub names_only: bool,
    pub filter: bool,
    /// Why each of those two cannot be priced, if it cannot.
    pub no_names_only: Option<&'static str>,
    pub no_filter: Option<&'static str>,
    pub levers: Vec<LeverChoice<'a>>,
}

#[derive(Serialize)]
pub struct ToolChoice<'a> {
    server: &'a str,
    name: &'a str,
    size: u64,
    enabled: bool,
    /// The conversation called it, so it stays on.
    is_needed: bool,
}

#[derive(Serialize)]
pub struct LeverChoice<'a> {
    label: &'a str,
    options: Vec<NotchChoice<'a>>,
}

#[derive(Serialize)]
struct NotchChoice<'a> {
    id: String,
    label: &'a str,
}

#[derive(Serialize)]
pub struct Metered {
    /// The first is the conversation as it was, and each of the others has one more change.
    pub steps: Vec<Step>,
    /// These are in no step's bill.
    pub unpriced_turns: u64,
    #[serde(flatten)]
    pub export: Export,
}

#[derive(Serialize)]
pub struct Step {
    name: String,
    assumes: Option<String>,
    tools: ToolCount,
    /// MCP's tax under the step's plan, whatever the host's settings and the procedure.
    first_turn: u64,
    cumulative: u64,
    /// `None` if no turn has a price.
    bill_usd: Option<f64>,
    /// Against the first step.
    saving: Option<Saving>,
    /// For each turn, its input and the bill so far.
    inputs: Vec<u64>,
    bills: Vec<f64>,
}

/// The changes so far.
struct Changed {
    /// It has only what differs from how the servers were served.
    plan: Plan,
    changes: HostChanges,
    stage: Stage,
}

impl<'a> Meter<'a> {
    pub fn of_conversation(
        report: &ConversationReport,
        setting: Setting<'a>,
        skills: &'a Arc<Library>,
    ) -> Self {
        let mut conversation = setting.tariff.with_model(&report.booked).into_owned();
        setting.tariff.prices.charge(&mut conversation.turns);
        let host = HostKind::calling_itself(&report.host);
        let knobs = host
            .filter(|_| report.turn_source.has_usage())
            .map(|host| Knob::all(host, &conversation, report.kind));
        let served = Plan::serving(conversation.surfaces());
        Self {
            setting,
            skills,
            conversation,
            kind: report.kind,
            host,
            served,
            base: None,
            knobs: knobs.unwrap_or_default(),
        }
    }

    /// A task on the setting's servers. If it has none, those `offered` stand in.
    pub fn of_assumed_task(
        turns: usize,
        offered: Arc<SurfaceCost>,
        setting: Setting<'a>,
        skills: &'a Arc<Library>,
    ) -> Self {
        let [plain, as_set] = match setting.servers {
            [] => [offered.clone(), offered],
            _ => [Some(Mode::AlwaysOn), None].map(|mode| setting.surface(mode).current_facts()),
        };
        let task = UsualTask { turns, result: ASSUMED_RESULT, ..UsualTask::default() };
        let mut conversation =
            Conversation::assumed(&[plain], task, setting.tariff.assumptions("", None));
        setting.tariff.prices.charge(&mut conversation.turns);
        let (served, host) = (Plan::serving(&[as_set]), setting.host);
        Self {
            setting,
            skills,
            conversation,
            kind: ConversationKind::Main,
            host,
            base: Some(served.clone()),
            served,
            knobs: Vec::new(),
        }
    }

    /// Whether the conversation had just the tools of these servers.
    pub fn fits(conversation: &Conversation, setting: &Setting) -> bool {
        let given = setting
            .servers
            .iter()
            .flat_map(|server| server.tools().iter().map(|tool| (&server.name, &tool.key)));
        let had = tools_of(conversation).map(|tool| (&tool.server, &tool.name));
        conversation.knows_its_tools() && BTreeSet::from_iter(given) == had.collect()
    }

    fn is_lean(&self) -> bool {
        self.served.modes.values().any(|mode| *mode != Mode::AlwaysOn)
    }

    fn called(&self) -> ToolSet {
        let mut called = ToolSet::default();
        let targets = self.conversation.calls().map(|call| &call.target);
        targets
            .filter(|it| it.kind == CallKind::Tool)
            .for_each(|it| called.insert(&it.server, &it.name));
        called
    }

    pub fn choices(&self) -> Choices<'_> {
        let (conversation, called) = (&self.conversation, self.called());
        let tools = tools_of(conversation).map(|tool| {
            let enabled = !self.served.disabled.has(tool);
            ToolChoice {
                server: &tool.server,
                name: &tool.name,
                size: tool.size,
                enabled,
                is_needed: enabled && called.has(tool),
            }
        });
        let levers = self.knobs.iter().map(|knob| LeverChoice {
            label: &knob.label,
            options: knob
                .notches
                .iter()
                .map(|it| NotchChoice { id: it.change.id(), label: &it.label })
                .collect(),
        });
        Choices {
            tools: tools.collect(),
            names_only: self.is_lean(),
            filter: self.served.filter.unwrap_or(false),
            no_names_only: match () {
                () if conversation.host_defers() => Some("This host deferred its tools itself"),
                () if !conversation.knows_its_tools() => {
                    Some("No MCP definitions are known of this conversation")
                }
                () => None,
            },
            no_filter: (called.count() == 0 && !conversation.knows_its_tools())
                .then_some("This conversation called no MCP tool"),
            levers: levers.collect(),
        }
    }

    pub fn run(&self, switches: &Switches) -> Result<Metered> {
        let notches = self.notches(&switches.levers)?;
        let compaction_costs =
            self.host.and_then(HostKind::levers).and_then(|levers| levers.compaction_costs);
        let changes = HostChanges { compaction_costs, ..HostChanges::default() };
        let mut changed = Changed { plan: Plan::default(), changes, stage: Stage::None };
        let real = self.replay(&changed).bill(&changed.changes, Case::Middle);
        let mut steps = Vec::new();
        let mut take = |name: &str, assumes: Option<&str>, changed: &Changed| {
            steps.push(Step {
                name: name.to_owned(),
                assumes: assumes.map(str::to_owned),
                ..self.step(changed, real)
            });
        };
        take(if self.base.is_some() { "As it is set" } else { "As it was" }, None, &changed);
        for notch in &notches {
            changed.changes = changed.changes.and(&notch.changes);
            take(&notch.title, Some(&notch.assumes), &changed);
        }
        let (choices, mut off) = (self.choices(), ToolSet::default());
        for (tool, choice) in tools_of(&self.conversation).zip(&choices.tools) {
            if switches.disabled.has(tool) && !choice.is_needed {
                off.insert(&tool.server, &tool.name);
            }
        }
        (changed.plan.enabled, changed.plan.disabled) =
            (self.served.disabled.clone().without(&off), off.without(&self.served.disabled));
        if changed.plan != Plan::default() {
            take("These tools", Some("the work needs no tool that it did not call"), &changed);
        }
        if switches.names_only != choices.names_only && choices.no_names_only.is_none() {
            let (name, mode) = if switches.names_only {
                ("Names only", Mode::Deferred)
            } else {
                ("Always-on", Mode::AlwaysOn)
            };
            changed.plan.mode = Some(mode);
            take(
                name,
                switches.names_only.then_some("the work is done as well through lookups"),
                &changed,
            );
        }
        if switches.filter != choices.filter && choices.no_filter.is_none() {
            changed.plan.filter = Some(switches.filter);
            let name = if switches.filter { "Sandbox filtering" } else { "No filtering" };
            take(
                name,
                switches.filter.then_some("the work needs a small part of each large result"),
                &changed,
            );
        }
        if switches.skill > Stage::None {
            changed.stage = Stage::Prompt;
            take("A procedure, pasted into the prompt", None, &changed);
        }
        if switches.skill > Stage::Prompt {
            changed.stage = switches.skill;
            take(
                "That procedure as a skill instead",
                (switches.skill > Stage::Idle).then_some("the skill is used once, halfway"),
                &changed,
            );
        }
        let unpriced_turns =
            self.conversation.turns.iter().filter(|turn| turn.total_usd.is_none()).count() as u64;
        Ok(Metered {
            steps,
            unpriced_turns,
            export: Export::new(&changed.plan, &notches, self.host)?,
        })
    }

    /// One of each knob at most.
    fn notches(&self, ids: &[String]) -> Result<Vec<&Notch>> {
        for id in ids {
            let mut all = self.knobs.iter().flat_map(|knob| &knob.notches);
            all.find(|it| it.change.id() == *id)
                .with_context(|| format!("{id:?} is no setting for this conversation"))?;
        }
        Ok(self
            .knobs
            .iter()
            .filter_map(|knob| knob.notches.iter().find(|it| ids.contains(&it.change.id())))
            .collect())
    }

    /// `None` leaves the turns as they were booked.
    fn plan_of(&self, Changed { plan: change, .. }: &Changed) -> Option<Plan> {
        let Some(mut plan) = self.base.clone() else {
            return Some(change.clone()).filter(|it| *it != Plan::default());
        };
        if change.mode.is_some() {
            plan.modes.clear();
        }
        plan.disabled = plan.disabled.without(&change.enabled);
        tools_of(&self.conversation)
            .filter(|it| change.disabled.has(it))
            .for_each(|it| plan.disabled.insert(&it.server, &it.name));
        Some(Plan {
            mode: change.mode,
            filter: change.filter.or(plan.filter),
            enabled: change.enabled.clone(),
            ..plan
        })
    }

    fn replay(&self, changed: &Changed) -> Replay<'_> {
        let (skills, tokenizer) = (self.skills, self.setting.tokenizer);
        let mut replay = Replay::new(
            &self.conversation,
            self.kind,
            true,
            self.plan_of(changed).as_ref(),
            &self.setting.tariff.prices,
        );
        if changed.stage > Stage::None {
            let presentation = Presentation {
                skills_in_prompt: changed.stage == Stage::Prompt,
                ..Presentation::default()
            };
            let listed = Surface::with_skills(
                Vec::new(),
                skills.clone(),
                View::new(presentation, Era::Legacy, tokenizer),
            )
            .per_turn();
            replay.add_to_prompt(listed.saturating_sub(
                self.conversation.turns.first().map_or(0, |turn| turn.skills_in.definitions),
            ));
        }
        if changed.stage >= Stage::Loaded {
            replay.add_call(
                SKILL_CALL,
                skills.skills.values().next().map_or(0, |skill| tokenizer.count(&skill.body)),
            );
        }
        if changed.stage >= Stage::Script {
            replay.add_call(SKILL_CALL, SKILL_CALL);
        }
        replay
    }

    /// Without its words. `real` is the bill of the first step.
    fn step(&self, changed: &Changed, real: f64) -> Step {
        let (replay, booked) = (self.replay(changed), &self.conversation.turns);
        let planned =
            self.plan_of(changed).map(|plan| price(&self.conversation.with_called_tools(), &plan));
        let taxed = planned.as_ref().unwrap_or(booked);
        let is_priced = booked.iter().any(|turn| turn.total_usd.is_some());
        let bills = Case::ALL.map(|case| replay.bill(&changed.changes, case));
        let (inputs, so_far) =
            replay.course(&changed.changes, Case::Middle).map(|it| (it.input, it.usd)).unzip();
        let is_on = |tool: &ToolCost| {
            changed.plan.enabled.has(tool)
                || !(self.served.disabled.has(tool) || changed.plan.disabled.has(tool))
        };
        let plan = Some(&changed.plan).filter(|it| **it != Plan::default());
        Step {
            name: String::new(),
            assumes: None,
            tools: tools_of(&self.conversation).map(is_on).collect(),
            first_turn: taxed.first().map_or(0, |turn| turn.tax),
            cumulative: Turn::cumulative(taxed),
            bill_usd: is_priced.then_some(Case::Middle.of(bills)),
            saving: is_priced.then(|| {
                Saving::around(bills.map(|bill| real - bill), plan, Stake::of(booked.iter()))
            }),
            inputs,
            bills: so_far,
        }
    }
}

fn tools_of(conversation: &Conversation) -> impl Iterator<Item = &ToolCost> {
    conversation.surfaces().iter().flat_map(|surface| surface.offered_tools())
}
