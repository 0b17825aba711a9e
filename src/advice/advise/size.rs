//! Definitions that are larger than they need be. The thresholds leave ordinary ones alone.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Finding, Subject};
use crate::mcp::schema::compacted;
use crate::model::tokens::DefinitionCost;
use crate::plumbing::text::{self, counted, grouped};
use crate::tools::catalog::Item;

const LONGEST_DESCRIPTION: u64 = 400;
const LARGEST_SCHEMA: u64 = 1000;
const LARGEST_ENUM: u64 = 250;
const SHORTEST_REPEAT: u64 = 15;
const FEWEST_REPEATS: usize = 5;
/// On a turn, for the whole server.
const SMALLEST_WASTE: u64 = 400;

pub(super) const UNREFERENCED: &str = "unreferenced-defs";

const LARGEST_SHOWN: usize = 5;

/// So many tokens must go on one definition's own repeats for that to be told.
const SMALLEST_ECHO: u64 = 40;

#[derive(Debug, serde::Serialize)]
pub struct LargeTool {
    pub server: String,
    pub tool: String,
    #[serde(flatten)]
    pub cost: DefinitionCost,
}

/// Adds the subject's tools, and keeps the largest.
pub(super) fn note_largest(subject: &Subject, largest: &mut Vec<LargeTool>) {
    let sized = |tool: &&Item| LargeTool {
        server: subject.name.to_owned(),
        tool: tool.key.clone(),
        cost: subject.tokenizer.split_definition(&tool.raw),
    };
    largest.extend(subject.tools.iter().map(sized));
    largest.sort_by_key(|it| std::cmp::Reverse(it.cost.tokens));
    largest.truncate(LARGEST_SHOWN);
}

pub(super) fn findings(subject: &Subject) -> impl Iterator<Item = Finding> {
    [
        unreferenced(subject),
        descriptions(subject),
        schemas(subject),
        enums(subject),
        echoes(subject),
        repeats(subject),
    ]
    .into_iter()
    .flatten()
}

fn unreferenced(subject: &Subject) -> Option<Finding> {
    let count = |tool: &crate::mcp::protocol::Json| subject.tokenizer.count_definition(tool);
    let wasted = subject
        .tools
        .iter()
        .map(|tool| (*tool, count(&tool.raw).saturating_sub(count(&compacted(&tool.raw)))));
    let faults: Vec<_> = wasted
        .filter(|(_, wasted)| *wasted > 0)
        .map(|(tool, wasted)| (tool, wasted, String::new()))
        .collect();
    let total: u64 = faults.iter().map(|(_, wasted, _)| wasted).sum();
    let finding = subject.finding(
        UNREFERENCED,
        "Set compact = true, which removes $defs that nothing refers to",
        faults,
    )?;
    Some(Finding {
        fixed_in: "config",
        evidence: format!("{} tokens in {}", grouped(total), finding.evidence),
        ..finding
    })
}

fn descriptions(subject: &Subject) -> Option<Finding> {
    let sizes = subject.tools.iter().map(|tool| {
        (*tool, subject.tokenizer.count(&tool.raw.string("description").unwrap_or_default()))
    });
    let faults = sizes.filter(|(_, size)| *size > LONGEST_DESCRIPTION).map(|(tool, size)| {
        (tool, size - LONGEST_DESCRIPTION, format!(" ({} tokens)", grouped(size)))
    });
    subject.finding("oversized-description", &format!("Shorten descriptions to {LONGEST_DESCRIPTION} tokens; reference material can be a resource"), faults.collect())
}

fn schemas(subject: &Subject) -> Option<Finding> {
    let sizes = subject
        .tools
        .iter()
        .map(|tool| (*tool, subject.tokenizer.split_definition(&compacted(&tool.raw)).schema));
    let faults = sizes
        .filter(|(_, size)| *size > LARGEST_SCHEMA)
        .map(|(tool, size)| (tool, size - LARGEST_SCHEMA, format!(" ({} tokens)", grouped(size))));
    subject.finding(
        "oversized-schema",
        &format!(
            "Cut schemas to {} tokens: drop rare parameters, and shorten their descriptions",
            grouped(LARGEST_SCHEMA)
        ),
        faults.collect(),
    )
}

/// Of its description and those of its parameters.
fn sentences(tool: &Item) -> Vec<String> {
    let descriptions = values_of(tool, "description");
    let lines = descriptions.iter().filter_map(Value::as_str).flat_map(str::lines);
    lines
        .flat_map(|line| line.split_inclusive(". "))
        .map(|it| it.trim().to_owned())
        .filter(|it| !it.is_empty())
        .collect()
}

/// Sentences that one definition has several times.
fn echoes(subject: &Subject) -> Option<Finding> {
    let faults = subject.tools.iter().filter_map(|tool| {
        let mut counts = IndexMap::<String, u64>::new();
        sentences(tool).into_iter().for_each(|it| *counts.entry(it).or_default() += 1);
        let wasted =
            |(sentence, count): (&String, &u64)| subject.tokenizer.count(sentence) * (count - 1);
        let (worst, count) =
            counts.iter().filter(|(_, count)| **count > 2).max_by_key(|it| wasted(*it))?;
        let all: u64 = counts.iter().filter(|(_, count)| **count > 2).map(wasted).sum();
        (all >= SMALLEST_ECHO)
            .then(|| (*tool, all, format!(" (\"{}\" {count} times)", text::clip(worst, 60))))
    });
    subject.finding("repeated-sentence", "Say it once in each definition", faults.collect())
}

/// Every value under `key`, anywhere in a tool's compacted definition.
fn values_of(tool: &Item, key: &str) -> Vec<Value> {
    let mut unvisited: Vec<Value> = compacted(&tool.raw)
        .without(&["outputSchema", "annotations", "_meta"])
        .decode()
        .into_iter()
        .collect();
    let mut found = Vec::new();
    while let Some(value) = unvisited.pop() {
        match value {
            Value::Array(elements) => unvisited.extend(elements),
            Value::Object(members) => {
                found.extend(members.get(key).cloned());
                unvisited.extend(members.into_values());
            }
            _ => {}
        }
    }
    found
}

fn enums(subject: &Subject) -> Option<Finding> {
    let faults = subject.tools.iter().filter_map(|tool| {
        let sized = values_of(tool, "enum").into_iter().filter_map(|all| {
            Some((subject.tokenizer.count(&all.to_string()), all.as_array()?.len()))
        });
        let (size, values) = sized.max().filter(|(size, _)| *size > LARGEST_ENUM)?;
        Some((*tool, size, format!(" ({values} values, {} tokens)", grouped(size))))
    });
    subject.finding(
        "oversized-enum",
        "Take a string instead of a long enum, and list the values in the error for a wrong one",
        faults.collect(),
    )
}

/// Whole sentences, in descriptions of tools and of parameters.
fn repeats(subject: &Subject) -> Option<Finding> {
    let mut tools_with = IndexMap::<String, BTreeSet<&str>>::new();
    for tool in &subject.tools {
        for sentence in sentences(tool) {
            tools_with.entry(sentence).or_default().insert(&tool.key);
        }
    }
    let common = tools_with.iter().filter(|(_, tools)| tools.len() >= FEWEST_REPEATS);
    let sized = common
        .map(|(sentence, tools)| (subject.tokenizer.count(sentence), sentence, tools))
        .filter(|(size, ..)| *size >= SHORTEST_REPEAT);
    let wasted: Vec<_> = sized
        .map(|(size, sentence, tools)| (size * (tools.len() as u64 - 1), sentence, tools))
        .collect();
    let total: u64 = wasted.iter().map(|(tokens, ..)| tokens).sum();
    let (_, worst, its_tools) =
        wasted.iter().max_by_key(|(tokens, ..)| *tokens).filter(|_| total >= SMALLEST_WASTE)?;
    let evidence = format!(
        "{} tokens in {}; {} have \"{}\"",
        grouped(total),
        counted(wasted.len() as u64, "sentence"),
        counted(its_tools.len() as u64, "tool"),
        text::clip(worst, 120)
    );
    let tools: BTreeSet<_> =
        wasted.iter().flat_map(|(.., tools)| tools.iter().map(|&tool| tool.to_owned())).collect();
    let finding = Finding::new(
        "repeated-text",
        "Say shared rules once, in the server's instructions".to_owned(),
        evidence,
    );
    let saving = total * subject.turns;
    Some(
        Finding { saving, fixed_in: "server", ..finding }
            .about(subject.name, tools.into_iter().collect()),
    )
}
