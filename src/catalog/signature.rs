//! A tool in a line or two: enough to call it, at a fraction of its definition's cost.

use serde_json::Value;

use crate::protocol::Json;
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Every parameter with its type, and what the required ones mean.
    Full,
    /// The required parameters only.
    Brief,
}

const NESTING_SHOWN: usize = 2;
const MEMBERS_SHOWN: usize = 40;
const CHOICES_SHOWN: usize = 20;

/// Like `name(path: string, limit?: integer)`, then what it does.
pub fn signature(name: &str, definition: &Json, detail: Detail) -> String {
    let root: Value =
        definition.get("inputSchema").and_then(|schema| schema.decode()).unwrap_or_default();
    let description = definition.string("description").unwrap_or_default();
    if detail == Detail::Brief {
        let (required, optional): (Vec<_>, Vec<_>) =
            properties(&root, &root).partition(|(_, _, is_required)| *is_required);
        let required = required.iter().take(MEMBERS_SHOWN).map(|(name, ..)| (*name).to_owned());
        let shown: Vec<_> =
            required.chain((!optional.is_empty()).then(|| "…".to_owned())).collect();
        return format!("{name}({}) {}", shown.join(", "), opening(&description, 100));
    }
    let explained =
        properties(&root, &root).filter(|(.., is_required)| *is_required).take(MEMBERS_SHOWN);
    let notes = explained.filter_map(|(name, schema, _)| {
        Some(format!("\n  {name}: {}", opening(schema["description"].as_str()?, 90)))
    });
    format!(
        "{name}({}) {}{}",
        members(&root, &root, NESTING_SHOWN),
        opening(&description, 240),
        notes.collect::<String>()
    )
}

/// The whole sentences that fit, on one line.
fn opening(text: &str, limit: usize) -> String {
    let clipped =
        text::clip(&text.split_whitespace().take(limit).collect::<Vec<_>>().join(" "), limit);
    match clipped.rfind(". ").filter(|_| clipped.ends_with('…')) {
        Some(end) => clipped[..=end].to_owned(),
        None => clipped,
    }
}

fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    schema["$ref"]
        .as_str()
        .and_then(|reference| root.pointer(reference.strip_prefix('#')?))
        .unwrap_or(schema)
}

fn properties<'a>(
    schema: &'a Value,
    root: &'a Value,
) -> impl Iterator<Item = (&'a str, &'a Value, bool)> {
    let schema = resolved(schema, root);
    let is_required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name))
    };
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(move |(name, property)| (name.as_str(), property, is_required(name)))
}

fn members(schema: &Value, root: &Value, depth: usize) -> String {
    let mut all: Vec<_> = properties(schema, root).collect();
    all.sort_by_key(|(.., is_required)| !is_required);
    let member = |(name, property, is_required): &(&str, &Value, bool)| {
        format!("{name}{}: {}", if *is_required { "" } else { "?" }, type_of(property, root, depth))
    };
    all.iter()
        .take(MEMBERS_SHOWN)
        .map(member)
        .chain((all.len() > MEMBERS_SHOWN).then(|| "…".to_owned()))
        .collect::<Vec<_>>()
        .join(", ")
}

fn type_of(schema: &Value, root: &Value, depth: usize) -> String {
    let schema = resolved(schema, root);
    let either = |all: &[Value], show: &dyn Fn(&Value) -> String| {
        let shown: indexmap::IndexSet<_> = all
            .iter()
            .take(CHOICES_SHOWN)
            .map(show)
            .chain((all.len() > CHOICES_SHOWN).then(|| "…".to_owned()))
            .collect();
        Vec::from_iter(shown).join("|")
    };
    let variants = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    match (&schema["enum"], variants, &schema["type"]) {
        (Value::Array(choices), ..) => either(choices, &Value::to_string),
        _ if schema.get("const").is_some() => schema["const"].to_string(),
        (_, Some(variants), _) if depth > 0 => {
            either(variants, &|variant| type_of(variant, root, depth - 1))
        }
        _ if depth > 0 && schema["items"].is_object() => {
            format!("[{}]", type_of(&schema["items"], root, depth - 1))
        }
        _ if depth > 0 && properties(schema, root).next().is_some() => {
            format!("{{{}}}", members(schema, root, depth - 1))
        }
        (.., Value::String(name)) => name.clone(),
        (.., Value::Array(names)) => {
            either(names, &|name| name.as_str().unwrap_or("any").to_owned())
        }
        _ => "any".to_owned(),
    }
}
