//! Definitions that are larger than they need be. The thresholds leave ordinary ones alone.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Finding, Subject};
use crate::mcp::schema::compacted;
use crate::plumbing::text::{self, counted, grouped};
use crate::tools::catalog::Item;

const LONGEST_DESCRIPTION: u64 = 400;
const LARGEST_ENUM: u64 = 250;
const SHORTEST_REPEAT: u64 = 15;
const FEWEST_REPEATS: usize = 5;
/// On a turn, for the whole server.
const SMALLEST_WASTE: u64 = 400;

pub(super) fn findings(subject: &Subject) -> impl Iterator<Item = Finding> {
    [unreferenced(subject), descriptions(subject), enums(subject), repeats(subject)]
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
        "unreferenced-defs",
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
        for description in values_of(tool, "description").iter().filter_map(Value::as_str) {
            for sentence in
                description.lines().flat_map(|line| line.split_inclusive(". ")).map(str::trim)
            {
                tools_with.entry(sentence.to_owned()).or_default().insert(&tool.key);
            }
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
