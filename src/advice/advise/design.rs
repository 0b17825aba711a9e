//! Names, and tools that would be better as another primitive.
//!
//! What decides the primitive is who starts the use: the model (a tool), the application (a
//! resource) or the user (a prompt). A catalogue can only hint at that, so these are suggestions.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;

use super::{Finding, Subject};
use crate::tools::catalog::Item;
use crate::tools::catalog::search::terms;

pub(super) const PROCEDURE: &str = "procedure";
const READING: [&str; 6] = ["get", "fetch", "read", "retrieve", "find", "lookup"];
const VAGUE: [&str; 12] = [
    "do", "run", "execute", "exec", "process", "handle", "action", "tool", "data", "helper",
    "manage", "call",
];
const FEWEST_STEPS: usize = 3;
const SHORTEST_PROCEDURE: u64 = 40;

pub(super) fn findings(subject: &Subject) -> impl Iterator<Item = Finding> {
    let suggestions =
        [overlapping(subject), vague(subject), reads_by_id(subject), procedures(subject)];
    let suggestions =
        suggestions.into_iter().flatten().map(|finding| Finding { suggestion: true, ..finding });
    [invalid(subject), undescribed(subject)].into_iter().flatten().chain(suggestions)
}

fn each_that(
    subject: &Subject,
    kind: &'static str,
    change: &str,
    has_fault: impl Fn(&Item) -> bool,
) -> Option<Finding> {
    subject.finding(
        kind,
        change,
        subject
            .tools
            .iter()
            .filter(|tool| has_fault(tool))
            .map(|tool| (*tool, 0, String::new()))
            .collect(),
    )
}

fn invalid(subject: &Subject) -> Option<Finding> {
    let is_invalid = |tool: &Item| {
        !(1..=64).contains(&tool.key.len())
            || crate::plumbing::text::plain_name(&tool.key) != tool.key
    };
    each_that(
        subject,
        "invalid-name",
        "Rename to 1 to 64 letters, digits, _ and -, or hosts will rewrite or drop it",
        is_invalid,
    )
}

fn undescribed(subject: &Subject) -> Option<Finding> {
    let is_undescribed =
        |tool: &Item| tool.raw.string("description").is_none_or(|text| text.trim().is_empty());
    each_that(
        subject,
        "missing-description",
        "Add a description; models and search have only the name to go by",
        is_undescribed,
    )
}

fn vague(subject: &Subject) -> Option<Finding> {
    let is_vague = |tool: &Item| {
        terms::words(&tool.key)
            .iter()
            .all(|word| VAGUE.contains(&word.as_str()) || word.parse::<u64>().is_ok())
    };
    each_that(subject, "vague-name", "Name it after what it acts on", is_vague)
}

/// Names that differ only in their word for reading. Singular and plural are different jobs.
fn overlapping(subject: &Subject) -> Option<Finding> {
    let mut alike = IndexMap::<Vec<String>, Vec<&Item>>::new();
    for tool in &subject.tools {
        let (verbs, rest): (Vec<_>, Vec<_>) =
            terms::words(&tool.key).into_iter().partition(|word| READING.contains(&word.as_str()));
        if verbs.len() == 1 && !rest.is_empty() {
            alike.entry(rest).or_default().push(tool);
        }
    }
    let spare = alike.values().flat_map(|tools| {
        tools[1..].iter().map(|tool| {
            (
                *tool,
                subject.tokenizer.count_definition(&tool.raw),
                format!(" (beside {})", tools[0].key),
            )
        })
    });
    subject.finding(
        "overlapping",
        "Merge tools that a model cannot tell apart by name, or name the difference",
        spare.collect(),
    )
}

/// A search, or a read with options, stays a tool: the model has to choose its arguments.
fn reads_by_id(subject: &Subject) -> Option<Finding> {
    let is_candidate = |tool: &Item| {
        let schema: Value =
            tool.raw.get("inputSchema").and_then(|schema| schema.decode()).unwrap_or_default();
        let parameters: Vec<_> = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| terms::words(name))
            .collect();
        let words = terms::words(&tool.key);
        // The id has to be that of the thing read, not of something that it belongs to.
        let is_id = |parameter: &Vec<String>| {
            parameter.split_last().is_some_and(|(last, of)| {
                ["id", "key", "slug", "uuid"].contains(&last.as_str())
                    && of.iter().all(|word| words.contains(word))
            })
        };
        let is_one_thing = words.last().is_some_and(|last| !last.ends_with('s'))
            && !words.iter().any(|word| word == "for");
        let is_read = words.iter().any(|word| READING[..4].contains(&word.as_str()))
            && tool.raw.at(&["annotations", "readOnlyHint"]).is_none_or(|hint| hint.is_true());
        is_read
            && is_one_thing
            && parameters.len() == 1
            && parameters.iter().all(is_id)
            && schema["required"].as_array().is_some_and(|it| it.len() == 1)
    };
    let change = "Consider a resource template, if it is the application or the user who picks the id; if the model does, it stays a tool";
    each_that(subject, "resource-candidate", change, is_candidate)
}

/// Numbered steps, which lead from one to the next. A numbered list of parameters or features does not.
fn procedures(subject: &Subject) -> Option<Finding> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?im)(?:^\s*|[.:]\s+)(?:step\s+)?\d{1,2}[.):]\s+\S")
            .expect("the pattern is valid")
    });
    static ORDER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\b(steps?|workflow|procedure|first|then|finally|before|after)\b")
            .expect("the pattern is valid")
    });
    let faults = subject.tools.iter().filter_map(|tool| {
        let description = tool.raw.string("description")?;
        let steps: Vec<_> = STEP.find_iter(&description).collect();
        let last = steps.last()?.start();
        let end = description[last..]
            .match_indices('\n')
            .find(|(place, _)| *place > 1)
            .map_or(description.len(), |(place, _)| last + place);
        let size = subject.tokenizer.count(&description[steps[0].start()..end]);
        let is_procedure = steps.len() >= FEWEST_STEPS
            && size >= SHORTEST_PROCEDURE
            && ORDER.is_match(&description);
        is_procedure.then(|| (*tool, size, format!(" ({} steps)", steps.len())))
    });
    subject.finding(PROCEDURE, "Consider moving the procedure into a prompt or a skill, which costs nothing until it is used", faults.collect())
}
