//! The page's Meter: one conversation, priced under the settings that the user has switched on.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Given;
use super::export::{self, Changes};
use crate::account::{
    CallKind, Conversation, MadeCall, Plan, Target, ToolCost, ToolSet, Turn, UsualTask, price,
};
use crate::advice::advise::Setting;
use crate::mcp::protocol::Era;
use crate::model::prices::Prices;
use crate::query::Report;
use crate::settings::config::{Mode, Presentation};
use crate::tools::catalog::ToolCount;
use crate::tools::surface::{Surface, View};

const MOST_TURNS: usize = 200;
const CALLS_NAMED: usize = 4;
/// Where the ledger has no conversation, results are taken to be large enough for the filter to hold.
const ASSUMED_RESULT: u64 = 3000;
/// The arguments of `load_skill` or `run_skill_script`, and a script's output.
const SKILL_CALL: u64 = 20;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Switches {
    /// Every other tool is enabled.
    disabled: ToolSet,
    /// How many turns it has always-on. By default, as many as it had.
    turns: Option<usize>,
    names_only: bool,
    filter: bool,
    caching: bool,
    skill: Stage,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    None,
    Prompt,
    Idle,
    Loaded,
    Script,
}

/// The conversation that the Meter prices.
pub(super) struct WhatIf<'a> {
    given: &'a Given,
    setting: Setting<'a>,
    report: &'a Report,
    conversation: Cow<'a, Conversation>,
    /// Its id, unless it is assumed.
    id: Option<&'a str>,
    /// The settings as they stand: the files', or else those that served the conversation.
    standing: Plan,
    /// That of the files, if there are any and the caller may see them.
    config: Option<&'a Value>,
}

impl Switches {
    pub(super) fn parse(body: &[u8]) -> Result<Self> {
        let switches: Self = serde_json::from_slice(body)?;
        ensure!(
            switches.turns.is_none_or(|turns| (1..=MOST_TURNS).contains(&turns)),
            "`turns` must be from 1 to {MOST_TURNS}"
        );
        Ok(switches)
    }
}

impl<'a> WhatIf<'a> {
    /// The latest conversation that had the given tools, or any if none were given. Failing that, an assumed one.
    pub(super) fn new(given: &'a Given, setting: Setting<'a>, report: &'a Report) -> Self {
        let wanted: BTreeSet<_> = (setting.servers.iter())
            .flat_map(|server| server.tools().iter().map(|tool| (&server.name, &tool.key)))
            .collect();
        let fits = |it: &Conversation| {
            let names = || tools_of(it).map(|tool| (&tool.server, &tool.name)).collect();
            it.knows_its_tools() && (wanted.is_empty() || wanted == names())
        };
        let fitting = || report.conversations.iter().filter(|it| fits(&it.booked));
        let shows_much = |it: &Conversation| it.turns.len() > 1 && !it.lacks_definitions();
        let latest = fitting().rfind(|it| shows_much(&it.booked)).or_else(|| fitting().next_back());
        let conversation = match latest {
            Some(latest) => setting.tariff.with_model(&latest.booked),
            None => {
                let surface = match setting.servers {
                    [] => Arc::new(report.causes.offers.as_surface()),
                    _ => setting.surface(Some(Mode::AlwaysOn)).current_facts(),
                };
                let task = UsualTask { result: ASSUMED_RESULT, ..UsualTask::default() };
                Cow::Owned(Conversation::assumed(
                    &[surface],
                    task,
                    setting.tariff.assumptions("", None),
                ))
            }
        };
        let standing = match setting.servers {
            [] => Plan::serving(conversation.surfaces()),
            _ => Plan::serving(&[setting.surface(None).current_facts()]),
        };
        let (id, config) = (
            latest.map(|it| it.id.as_str()),
            Some(&given.config).filter(|_| !setting.servers.is_empty()),
        );
        Self { given, setting, report, conversation, id, standing, config }
    }

    pub(super) fn without_config(self) -> Self {
        Self { config: None, ..self }
    }

    fn is_lean(&self) -> bool {
        self.standing.modes.values().any(|mode| *mode != Mode::AlwaysOn)
    }

    /// How the switches differ from the settings as they stand.
    fn changes(&self, switches: &Switches) -> Changes {
        let mode = if switches.names_only { Mode::Deferred } else { Mode::AlwaysOn };
        let mut disabled = ToolSet::default();
        let known = tools_of(&self.conversation).filter(|tool| switches.disabled.has(tool));
        known.for_each(|tool| disabled.insert(&tool.server, &tool.name));
        Changes {
            mode: Some(mode).filter(|_| switches.names_only != self.is_lean()),
            filter: Some(switches.filter).filter(|it| *it != self.standing.filter.unwrap_or(false)),
            enabled: self.standing.disabled.clone().without(&disabled),
            disabled: disabled.without(&self.standing.disabled),
            skills_in_prompt: (switches.skill > Stage::None)
                .then_some(switches.skill == Stage::Prompt),
        }
    }

    /// What the page needs to draw its switches.
    pub(super) fn choices(&self) -> Value {
        let calls = BTreeMap::from_iter(
            self.report.by_tool.iter().map(|it| ((&it.server, &it.name), it.usage.calls)),
        );
        let choice = |tool: &ToolCost| {
            let calls = calls.get(&(&tool.server, &tool.name)).copied().unwrap_or(0);
            json!({"server": tool.server, "name": tool.name, "size": tool.size, "enabled": !self.standing.disabled.has(tool), "calls": calls})
        };
        json!({
            "tools": tools_of(&self.conversation).map(choice).collect::<Value>(),
            "turns": self.turns_always_on().min(MOST_TURNS),
            "most_turns": MOST_TURNS,
            "names_only": self.is_lean(),
            "filter": self.standing.filter.unwrap_or(false),
            "has_own_skills": self.given.example_skill.is_none(),
            "host_defers": self.conversation.host_defers(),
        })
    }

    /// Starts from the settings as they stand, with any procedure in the prompt, and makes one change after another.
    pub(super) fn run(&self, switches: &Switches) -> Result<Value> {
        let changes = self.changes(switches);
        let first = Switches {
            skill: if switches.skill > Stage::Prompt { Stage::Prompt } else { switches.skill },
            ..switches.clone()
        };
        let mut plan = self.standing.clone();
        let switched_on = tools_of(&self.conversation).filter(|tool| !tool.enabled);
        // A plan's disabled tools win over its enabled ones.
        switched_on.for_each(|tool| plan.enabled.insert(&tool.server, &tool.name));
        let mut steps = vec![self.step("As it stands", &plan, &first)];
        if changes.enabled.count() + changes.disabled.count() > 0 {
            plan.disabled = switches.disabled.clone();
            steps.push(self.step("These tools", &plan, &first));
        }
        if let Some(mode) = changes.mode {
            plan = Plan { mode: Some(mode), modes: BTreeMap::new(), ..plan };
            steps.push(self.step(
                if switches.names_only { "Names only" } else { "Always-on" },
                &plan,
                &first,
            ));
        }
        if let Some(filter) = changes.filter {
            plan.filter = Some(filter);
            steps.push(self.step(
                if filter { "Sandbox filtering" } else { "No filtering" },
                &plan,
                &first,
            ));
        }
        if switches.skill != first.skill {
            steps.push(self.step("Procedure as a skill", &plan, switches));
        }
        let mut calls: Vec<_> = self
            .conversation
            .calls()
            .filter(|it| it.target.kind == CallKind::Tool && !it.record.is_answer())
            .collect();
        calls.sort_by_key(|call| std::cmp::Reverse(call.record.unfiltered));
        let task = calls.iter().take(CALLS_NAMED).map(|call| {
            json!({"name": call.target.name, "result": call.record.unfiltered, "is_assumed": self.id.is_none()})
        });
        let standing = self.config.cloned().unwrap_or_else(|| export::config_of(&self.standing));
        Ok(json!({
            "tokenizer": self.setting.tokenizer,
            "conversation": self.id,
            "steps": steps,
            "task": task.collect::<Value>(),
            "config": export::changed(standing, &changes, &self.standing.disabled, tools_of(&self.conversation))?,
        }))
    }

    fn step(&self, name: &str, plan: &Plan, switches: &Switches) -> Value {
        let turns = price(&self.reshaped(switches), plan);
        let per_turn = match switches.caching {
            true => Prices::none().weights(&turns),
            false => turns.iter().map(|turn| turn.tax).collect(),
        };
        let tools: ToolCount =
            tools_of(&self.conversation).map(|it| !plan.disabled.has(it)).collect();
        let cost = self.setting.tariff.prices.cost(&turns);
        json!({
            "name": name,
            "tools": tools,
            "first_turn": turns.first().map_or(0, |turn| turn.tax),
            "cumulative": per_turn.iter().sum::<u64>(),
            "per_turn": per_turn,
            "bill_usd": cost.complete_usd(),
            "weighted_bill": cost.weighted_bill,
        })
    }

    fn turns_always_on(&self) -> usize {
        price(&self.conversation, &Plan::direct()).len()
    }

    /// Cut short or drawn out with quiet turns, and with the skill. Loading that, and running its
    /// script, each take a turn, halfway.
    fn reshaped(&self, switches: &Switches) -> Cow<'_, Conversation> {
        let always_on = price(&self.conversation, &Plan::direct());
        let wanted = switches.turns.unwrap_or(always_on.len());
        let mut turns = self.conversation.turns.clone();
        if wanted == always_on.len() && switches.skill == Stage::None {
            return Cow::Borrowed(&self.conversation);
        }
        match (always_on.get(wanted - 1), turns.last().cloned()) {
            (Some(last), _) => turns.truncate(last.booked_as.map_or(wanted, |place| place + 1)),
            (None, last) => {
                turns.extend(std::iter::repeat_n(last, wanted - always_on.len()).flatten())
            }
        }
        if let Some(last) = turns.last_mut() {
            last.made.clear();
        }
        if switches.skill > Stage::None {
            self.add_skill(&mut turns, switches.skill);
        }
        // The provider's figures are those of the conversation as it was.
        turns
            .iter_mut()
            .filter_map(|turn| turn.observed.as_mut())
            .for_each(|facts| facts.usage = None);
        Cow::Owned(Conversation::new(turns, self.conversation.assumptions.clone()))
    }

    fn add_skill(&self, turns: &mut Vec<Turn>, stage: Stage) {
        let (skills, tokenizer) = (&self.given.skills, self.setting.tokenizer);
        let presentation =
            Presentation { skills_in_prompt: stage == Stage::Prompt, ..Presentation::default() };
        let idle = Surface::with_skills(
            Vec::new(),
            skills.clone(),
            View::new(presentation, Era::Legacy, tokenizer),
        );
        let idle = idle.per_turn();
        for turn in turns.iter_mut() {
            let more = idle.saturating_sub(turn.skills_in.definitions);
            turn.definitions += more;
            turn.tax += more;
        }
        let body = skills.skills.values().next().map_or(0, |skill| tokenizer.count(&skill.body));
        let (halfway, target) =
            (turns.len() / 2, Arc::new(Target::new(Target::SKILLS, CallKind::Skill, "")));
        for (_, result) in [(Stage::Script, SKILL_CALL), (Stage::Loaded, body)]
            .into_iter()
            .filter(|(it, _)| stage >= *it)
        {
            let made = vec![MadeCall::plain(target.clone(), SKILL_CALL, result)];
            turns.insert(halfway, Turn { made, ..turns[halfway].clone() });
            for later in &mut turns[halfway + 1..] {
                later.arguments += SKILL_CALL;
                later.results += result;
                later.tax += SKILL_CALL + result;
            }
        }
    }
}

fn tools_of(conversation: &Conversation) -> impl Iterator<Item = &ToolCost> {
    conversation.surfaces().iter().flat_map(|surface| surface.offered_tools())
}
