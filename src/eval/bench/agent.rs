//! A scripted stand-in for a model. It knows what it wants, but may use only what it has been shown.
//!
//! It cannot write a filter for a result whose shape it has not seen, so a tool's first large result
//! costs a preview, and in code mode a sample.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::account::Key;
use crate::eval::driver::Driver;
use crate::eval::scenario::{Scenario, Step, UserTurn};
use crate::mcp::protocol::{Json, meta};
use crate::mcp::results::{self, Parts};
use crate::plumbing::text;
use crate::proxy::sandbox::{Job, Program, Sandbox};
use crate::settings::config::SandboxLimits;
use crate::tools::catalog::names;
use crate::tools::surface::{MetaTool, script_path};

const SAMPLE_CHARACTERS: usize = 600;
const PAGE_CHARACTERS: usize = 4000;

pub(super) struct Agent<'a> {
    pub driver: &'a mut Driver,
    pub read_whole: u64,
    scenario: &'a Scenario,
    /// The model turn that makes the next calls.
    pub turn: u32,
    /// Served names whose whole definitions it has seen, and those whose results' shape it has.
    pub known: HashSet<String>,
    shapes: HashSet<String>,
    /// The lines of the replies to its lookups.
    pub shown: HashSet<String>,
    /// Stands for the model's own reading of a result that is in its context, which is free.
    reader: (Runtime, Sandbox),
}

/// The agent could not do its turn. The run is then wrong, but the benchmark goes on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Failed(pub String);

impl<'a> Agent<'a> {
    pub(super) fn new(driver: &'a mut Driver, scenario: &'a Scenario) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let limits = SandboxLimits {
            time: crate::settings::config::Span::seconds(60),
            ..SandboxLimits::default()
        };
        let known = driver.link.tools.iter().filter_map(|tool| tool.string("name")).collect();
        Ok(Self {
            driver,
            scenario,
            turn: 1,
            read_whole: 0,
            known,
            shapes: HashSet::new(),
            shown: HashSet::new(),
            reader: (runtime, Sandbox::new(limits, Arc::default())),
        })
    }

    /// With every tool listed, one that is missing is the file's mistake.
    pub(super) fn check_tools(&self) -> Result<()> {
        let mut steps = self.scenario.turns().flat_map(|(_, turn)| &turn.steps);
        steps.find(|step| !self.is_listed(&self.name(step.get_ref()))).map_or(Ok(()), |step| {
            let Step { server, tool, .. } = step.get_ref();
            Err(self.scenario.mistake(
                step,
                format_args!("server {server:?} did not start, or has no enabled tool {tool:?}"),
            ))
        })
    }

    /// Gives the turns in which it answered its user, and its first failure.
    pub(super) fn perform(&mut self) -> Result<(Vec<u32>, Option<String>)> {
        let (mut answers, mut failure) = (Vec::new(), None);
        for (place, turn) in self.scenario.turns() {
            self.driver.task = Some(place);
            if let Err(error) = self.answer(turn) {
                let Failed(reason) = error.downcast()?;
                failure.get_or_insert(format!(
                    "{} ({}): {}",
                    text::clip(&turn.user, 60),
                    self.scenario.place_of(place),
                    text::clip(&reason, 300)
                ));
                self.turn += 1;
            }
            answers.push(self.turn);
            self.turn += 1;
        }
        Ok((answers, failure))
    }

    pub(super) fn name(&self, step: &Step) -> String {
        if self.scenario.servers.len() == 1 {
            step.tool.clone()
        } else {
            names::qualified(&self.label(step), &step.tool)
        }
    }

    pub(super) fn label(&self, step: &Step) -> String {
        match self
            .scenario
            .servers
            .get_index_of(&step.server)
            .filter(|_| self.scenario.servers.len() > 1)
        {
            Some(place) => {
                names::prefixes(self.scenario.servers.keys().map(String::as_str)).swap_remove(place)
            }
            None => step.server.clone(),
        }
    }

    fn is_listed(&self, name: &str) -> bool {
        self.driver.link.tools.iter().any(|tool| tool.string("name").as_deref() == Some(name))
    }

    /// A JSON-RPC error reaches a model as an error result.
    pub(super) fn call(&mut self, name: &str, arguments: impl Into<Json>) -> Result<Json> {
        Ok(self
            .driver
            .call(self.turn, name, arguments)?
            .unwrap_or_else(|error| crate::tools::surface::Answer::error(&error.message())))
    }

    fn answer(&mut self, turn: &UserTurn) -> Result<()> {
        let (steps, mut values): (Vec<_>, _) =
            (turn.steps.iter().map(|step| step.get_ref()).collect(), Vec::new());
        if let Some(skill) = turn.skill.as_ref().filter(|skill| {
            self.is_listed(MetaTool::LoadSkill.name())
                && self.known.insert(format!("skill {skill}"))
        }) {
            succeeded(self.call(MetaTool::LoadSkill.name(), json!({"name": skill}))?, false)?;
            self.turn += 1;
        }
        let mut combine = turn.js.as_deref();
        if self.is_listed(MetaTool::RunCode.name()) {
            // A step whose whole result is needed has to be read before the next.
            for group in steps.chunk_by(|before, step| step.parallel || before.js.is_some()) {
                values.extend(
                    self.run_script(group, combine.take_if(|_| group.len() == steps.len()))?,
                );
            }
        } else {
            for group in steps.chunk_by(|_, step| step.parallel) {
                values.extend(self.call_together(group)?);
            }
        }
        let answer = match combine {
            Some(js) => self.read(
                js,
                &values.iter().map(|value| as_value(value)).collect::<Value>().to_string(),
            )?,
            None => values.pop().unwrap_or_default(),
        };
        let is_exact = turn.js.is_some() || steps.last().is_some_and(|step| step.js.is_some());
        match turn.expected() {
            Some(expected)
                if if is_exact {
                    as_value(&answer) != as_value(&expected)
                } else {
                    !super::answer::mentions(&answer, &expected)
                } =>
            {
                bail!(Failed(format!("expected {expected}, got {answer}")))
            }
            _ => Ok(()),
        }
    }

    fn call_together(&mut self, steps: &[&Step]) -> Result<Vec<String>> {
        self.look_up(steps)?;
        let mut outcomes = Vec::new();
        for step in steps {
            let (name, arguments) = (self.name(step), step.arguments()?);
            let filter =
                step.js.as_ref().filter(|_| self.shapes.contains(&name) && !self.is_listed(&name));
            let result = if self.is_listed(&name) {
                self.call(&name, arguments)?
            } else {
                let call = Json::object([("name", Json::of(&name)), ("arguments", arguments)]);
                self.call(
                    MetaTool::Call.name(),
                    filter.map_or(call.clone(), |js| call.with_string("js", js)),
                )?
            };
            outcomes.push((
                succeeded(result, step.fails)?,
                step.js.as_deref().filter(|_| filter.is_none()),
                name,
            ));
        }
        self.turn += 1;
        let mut values = Vec::new();
        let has_held = outcomes.iter().any(|(result, ..)| held_handle(result).is_some());
        for (result, js, name) in outcomes {
            self.shapes.extend(held_handle(&result).map(|_| name));
            values.push(self.take(&result, js)?);
        }
        self.turn += u32::from(has_held);
        Ok(values)
    }

    fn run_script(&mut self, steps: &[&Step], combine: Option<&str>) -> Result<Vec<String>> {
        self.look_up(steps)?;
        let mut calls = Vec::new();
        for step in steps {
            let call = format!(
                "await {}({})",
                script_path(&self.label(step), &step.tool),
                step.arguments()?.compact()
            );
            calls.push(call + if step.fails { ".catch(String)" } else { "" });
        }
        let unseen: Vec<_> = steps
            .iter()
            .zip(&calls)
            .filter(|(step, _)| step.js.is_some() && self.shapes.insert(self.name(step)))
            .collect();
        if !unseen.is_empty() {
            let samples = unseen.iter().map(|(_, call)| {
                format!("console.log(JSON.stringify({call}).slice(0, {SAMPLE_CHARACTERS}));")
            });
            let code = samples.collect::<Vec<_>>().join("\n");
            succeeded(self.call(MetaTool::RunCode.name(), json!({"code": code}))?, false)?;
            self.turn += 1;
        }
        let applied = |js: Option<&str>, input: &str| {
            js.map_or(input.to_owned(), |js| format!("(data => ({js}))({input})"))
        };
        let values: Vec<_> = steps
            .iter()
            .zip(&calls)
            .map(|(step, call)| applied(step.js.as_deref(), call))
            .collect();
        let is_one = values.len() == 1 && combine.is_none();
        let code = if is_one {
            values.concat()
        } else {
            applied(combine, &format!("[{}]", values.join(", ")))
        };
        let result = succeeded(self.call(MetaTool::RunCode.name(), json!({"code": code}))?, false)?;
        self.turn += 1;
        // The value is the first block, and notes follow it.
        let value = result.get("content").and_then(|it| it.elements().first()?.string("text"));
        let text = match value.filter(|_| held_handle(&result).is_none()) {
            Some(value) => value,
            None => self.take(&result, None)?,
        };
        self.turn += u32::from(held_handle(&result).is_some());
        let each = |value: Json| value.as_string().unwrap_or_else(|| value.compact());
        Ok(if is_one || combine.is_some() {
            vec![text]
        } else {
            Json::parse(text)?.elements().into_iter().map(each).collect()
        })
    }

    /// What it needs of a result. Of a held one without `js`, that is all of it.
    fn take(&mut self, result: &Json, js: Option<&str>) -> Result<String> {
        let Some(handle) = held_handle(result) else {
            let text = first_text(result);
            return js.map_or_else(|| Ok(text.clone()), |js| self.read(js, &text));
        };
        if let Some(js) = js {
            let answer = self.query(&handle, js)?;
            return self.take(&answer, None);
        }
        self.read_whole += 1;
        if first_text(result).contains("gives all of it") {
            let whole =
                self.call(MetaTool::QueryResult.name(), json!({"handle": handle, "whole": true}))?;
            return Ok(first_text(&succeeded(whole, false)?));
        }
        let (mut whole, mut read, mut length) = (String::new(), 0, PAGE_CHARACTERS);
        loop {
            let page = self.query(&handle, &format!("text.slice({read}, {})", read + length))?;
            if held_handle(&page).is_some() && length > 1 {
                length /= 2;
                continue;
            }
            let page = first_text(&page);
            whole += page.strip_prefix("\"\"").filter(|rest| rest.is_empty()).unwrap_or(&page);
            if page.encode_utf16().count() < length {
                return Ok(whole);
            }
            read += length;
        }
    }

    fn query(&mut self, handle: &str, js: &str) -> Result<Json> {
        succeeded(
            self.call(MetaTool::QueryResult.name(), json!({"handle": handle, "js": js}))?,
            false,
        )
    }

    fn read(&self, js: &str, input: &str) -> Result<String> {
        let (runtime, sandbox) = &self.reader;
        let run = runtime
            .block_on(sandbox.run(Key::default(), Job::on_text(Program::Js(js.to_owned()), input)));
        Ok(run.outcome.map_err(|failure| Failed(failure.to_string()))?.answer.unwrap_or_default())
    }
}

fn succeeded(result: Json, may_fail: bool) -> Result<Json> {
    if results::is_error(&result) && !may_fail {
        Err(Failed(first_text(&result)).into())
    } else {
        Ok(result)
    }
}

/// A filtered result's answer is in its first block. Any other is read whole.
pub(super) fn first_text(result: &Json) -> String {
    let first = || result.get("content")?.elements().first()?.string("text");
    result
        .at(&[meta::KEY, meta::HANDLE])
        .and_then(|_| first())
        .unwrap_or_else(|| Parts::of(result).input().to_owned())
}

/// If the result is a preview.
fn held_handle(result: &Json) -> Option<String> {
    result
        .at(&[meta::KEY, meta::HANDLE])?
        .as_string()
        .filter(|handle| first_text(result).contains(handle))
}

fn as_value(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.trim().into())
}
