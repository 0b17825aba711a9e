//! [`Job`]: the work of one conversation, whether a scenario gives it as a task or as turns.

use anyhow::{Result, ensure};

use crate::account::{CallKind, Target};
use crate::eval::bench::answer::{mentions, states};
use crate::eval::scenario::{AgentSettings, CallRules, Scenario, Task};
use crate::plumbing::text;
use crate::tools::catalog::search::terms;

/// The words by which a tool's name says that it changes something.
const CHANGING: &str = "add archive assign cancel close create delete drop edit insert merge move post push refund remove rename \
    reopen reply reset send set update upload write";
const READING: [&str; 6] = ["get", "list", "search", "read", "find", "count"];

pub(super) struct Job<'a> {
    pub name: &'a str,
    pub setup: &'a [String],
    pub check: &'a [String],
    pub prompts: Vec<Prompt<'a>>,
}

pub(super) struct Prompt<'a> {
    pub text: &'a str,
    /// The name that its outcome has. `None` if it is not judged.
    pub task: Option<String>,
    /// The place of the scenario's turn, by which a replayed server answers.
    pub turn: Option<usize>,
    pub expected: Option<String>,
    pub rules: CallRules,
    /// If set, no other tool may change anything.
    scripted: Option<Vec<&'a str>>,
}

impl<'a> Job<'a> {
    pub(super) fn all_of(scenario: &'a Scenario, agent: &AgentSettings) -> Result<Vec<Self>> {
        if !scenario.tasks.is_empty() {
            return Ok(scenario.tasks.iter().map(|task| Self::of_task(task.get_ref())).collect());
        }
        let name = &scenario.name;
        ensure!(
            agent.command.is_empty(),
            "scenario {name:?} has [[turns]], which only the built-in agent can take; write them as [[tasks]]"
        );
        ensure!(
            scenario.turns().any(|(_, turn)| turn.expect.is_some()),
            "scenario {name:?} expects no answer, so a model cannot be judged by it; add `user` and `expect` to its turns"
        );
        let steps = scenario.turns().flat_map(|(_, turn)| &turn.steps);
        let scripted = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(
            steps.map(|step| step.get_ref().tool.as_str()),
        ));
        let mut prompts = Vec::new();
        for (place, turn) in scenario.turns() {
            // An answer that the user has given already proves nothing without the call.
            let is_given_away = turn.expected().is_some_and(|expected| {
                scenario.turns().take(place + 1).any(|(_, it)| mentions(&it.user, &expected))
            });
            let owed =
                turn.steps.last().filter(|_| is_given_away).map(|step| step.get_ref().tool.clone());
            prompts.push(Prompt {
                text: &turn.user,
                task: turn
                    .expect
                    .as_ref()
                    .map(|_| format!("{}. {}", place + 1, text::clip(&turn.user, 60))),
                turn: Some(place),
                expected: turn.expected(),
                rules: CallRules {
                    requires: turn.requires.iter().cloned().chain(owed).collect(),
                    forbids: turn.forbids.clone().unwrap_or_default(),
                },
                scripted: turn.forbids.is_none().then(|| scripted.clone()),
            });
        }
        Ok(vec![Self { name, setup: &[], check: &[], prompts }])
    }

    fn of_task(task: &'a Task) -> Self {
        let prompt = Prompt {
            text: &task.prompt,
            task: Some(task.name.clone()),
            turn: None,
            expected: task.expected(),
            rules: task.rules(),
            scripted: None,
        };
        Self { name: &task.name, setup: &task.setup, check: &task.check, prompts: vec![prompt] }
    }
}

impl Prompt<'_> {
    /// What is wrong with this answer and these calls, if anything.
    pub(super) fn fault(&self, answer: &str, called: &[&Target]) -> Option<String> {
        let is_unasked = |it: &&&Target| {
            self.scripted.as_ref().is_some_and(|all| !all.contains(&it.name.as_str()))
                && changes_something(it)
        };
        let unasked = called
            .iter()
            .find(is_unasked)
            .map(|it| format!("it called {}/{}, which no step does", it.server, it.name));
        let wrong = self.expected.as_ref().filter(|expected| !states(answer, expected));
        self.rules.breach(called).or(unasked).or(wrong
            .map(|expected| format!("its answer does not state {}", text::clip(expected, 100))))
    }
}

fn changes_something(tool: &Target) -> bool {
    let words = terms::words(&tool.name);
    tool.kind == CallKind::Tool
        && !words.iter().any(|word| READING.contains(&word.as_str()))
        && words.iter().any(|word| CHANGING.split_whitespace().any(|it| it == word))
}
