//! Fitting a model's arguments to a schema that it may not have seen.
//!
//! What is unambiguous is mended, such as `"5"` for 5. A key that the schema does not have is a guess:
//! most servers would ignore it, so that a guessed `dry_run` would really write.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::mcp::protocol::Json;
use crate::mcp::results;
use crate::plumbing::text;

/// Below this, arguments go to their server as they are.
const MAX_DEPTH: usize = 32;
/// Schemas looked at for one call. A recursive schema multiplies them by the size of the arguments.
const MOST_STEPS: usize = 1_000_000;
/// Reading this much of a value counts as a step too.
const BYTES_A_STEP: usize = 1000;
/// Compiled for one call, and the bytes that each may take.
const MOST_PATTERNS: usize = 64;
const LARGEST_PATTERN: usize = 256 << 10;
/// Gemini CLI adds this to every tool, and passes it on.
pub(super) const HOSTS_OWN_KEY: &str = "wait_for_previous";
const MOST_GUESSES: usize = 5;
const LEAST_LIKENESS: f64 = 0.75;

pub struct Fitted {
    /// The same bytes, unless something was mended.
    pub arguments: Json,
    pub guesses: Vec<String>,
}

struct Fitter<'a> {
    root: &'a Value,
    guesses: Vec<String>,
    steps: usize,
    patterns: HashMap<&'a str, Option<Regex>>,
}

/// A schema that may apply to a value.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    schema: &'a Value,
    /// It is not merely one of several alternatives.
    binds: bool,
}

pub(super) fn fit(schema: &Value, arguments: &Json) -> Fitted {
    let mut fitter =
        Fitter { root: schema, guesses: Vec::new(), steps: 0, patterns: HashMap::new() };
    let mended = fitter.value(arguments, vec![Candidate { schema, binds: true }], "arguments", 0);
    Fitted { arguments: mended.unwrap_or_else(|| arguments.clone()), guesses: fitter.guesses }
}

/// Like "arguments has no `dry_run`; did you mean `dryRun`?"
pub(super) fn no_such_key<'a>(
    place: &str,
    key: &str,
    known: impl Iterator<Item = &'a str>,
) -> String {
    let letters = |name: &str| {
        name.chars().filter(|it| it.is_alphanumeric()).take(100).collect::<String>().to_lowercase()
    };
    let likeness = |name: &str| {
        let (name, key) = (letters(name), letters(key));
        let is_part = name.len().min(key.len()) > 2 && (name.contains(&key) || key.contains(&name));
        strsim::jaro_winkler(&name, &key).max(if is_part { LEAST_LIKENESS } else { 0.0 })
    };
    let nearest = known
        .map(|name| (likeness(name), name))
        .max_by(|first, second| first.0.total_cmp(&second.0));
    let nearest = nearest.filter(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    let advice =
        nearest.map_or(".".to_owned(), |(_, name)| format!("; the nearest name is `{name}`."));
    format!("{place} has no `{}`{advice}", text::clip(key, 100))
}

impl<'a> Fitter<'a> {
    /// `None` if it stays as it is.
    fn value(
        &mut self,
        value: &Json,
        schemas: Vec<Candidate<'a>>,
        place: &str,
        depth: usize,
    ) -> Option<Json> {
        if schemas.is_empty() || depth > MAX_DEPTH || self.steps > MOST_STEPS {
            return None;
        }
        let schemas = self.spread(schemas, value);
        let converted = types_of(&schemas).and_then(|types| converted(value, &types));
        let value = converted.as_ref().unwrap_or(value);
        let within = match value {
            _ if value.is_object() => self.object(value, &schemas, place, depth),
            _ if value.is_array() => self.array(value, &schemas, place, depth),
            _ => None,
        };
        within.or(converted)
    }

    /// These schemas, and all that they refer to or are made of, each once.
    fn spread(&mut self, mut open: Vec<Candidate<'a>>, value: &Json) -> Vec<Candidate<'a>> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        while let Some(Candidate { schema, binds }) = open.pop() {
            if !seen.insert(std::ptr::from_ref(schema)) {
                continue;
            }
            self.steps += 1;
            all.push(Candidate { schema, binds });
            let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
            // A reference that leads nowhere may stand for anything.
            let referred =
                schema["$ref"].as_str().map(|it| self.referred(it).unwrap_or(&Value::Bool(true)));
            open.extend(
                referred.into_iter().chain(list("allOf")).map(|schema| Candidate { schema, binds }),
            );
            let alternatives: Vec<_> = list("anyOf").chain(list("oneOf")).collect();
            self.steps += alternatives.len() * (1 + value.byte_len() / BYTES_A_STEP);
            if self.steps > MOST_STEPS {
                // What has not been looked at may allow anything.
                return vec![Candidate { schema: &Value::Bool(true), binds: false }];
            }
            let chosen: Vec<_> =
                alternatives.iter().copied().filter(|it| !self.rules_out(it, value)).collect();
            let chosen = if chosen.is_empty() { alternatives } else { chosen };
            let conditional =
                ["if", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
            let dependent =
                schema["dependentSchemas"].as_object().into_iter().flat_map(|it| it.values());
            let optional = chosen.into_iter().chain(conditional).chain(dependent);
            open.extend(optional.map(|schema| Candidate { schema, binds: false }));
        }
        all
    }

    fn referred(&self, reference: &str) -> Option<&'a Value> {
        self.root.pointer(
            &percent_encoding::percent_decode_str(reference.strip_prefix('#')?)
                .decode_utf8()
                .ok()?,
        )
    }

    /// Whether the object names another kind than this alternative is for.
    fn rules_out(&self, alternative: &'a Value, value: &Json) -> bool {
        let alternative = crate::tools::catalog::resolved(alternative, self.root);
        let properties = alternative["properties"].as_object().into_iter().flatten();
        let mut kinds = properties.filter_map(|(name, property)| {
            let only = property
                .get("const")
                .or(property["enum"].as_array().filter(|it| it.len() == 1).map(|it| &it[0]));
            Some((name, only?.as_str()?))
        });
        value.is_object()
            && kinds.any(|(name, kind)| value.string(name).is_some_and(|given| given != kind))
    }

    fn array(
        &mut self,
        array: &Json,
        schemas: &[Candidate<'a>],
        place: &str,
        depth: usize,
    ) -> Option<Json> {
        let (mut elements, mut is_changed) = (array.elements(), false);
        for (index, element) in elements.iter_mut().enumerate() {
            let of_element = |&Candidate { schema, binds }: &Candidate<'a>| {
                let by_place = schema["prefixItems"].get(index).or(schema["items"].get(index));
                Some(Candidate {
                    schema: by_place.or(schema.get("items").filter(|it| !it.is_array()))?,
                    binds,
                })
            };
            let inner = schemas.iter().filter_map(of_element).collect();
            if let Some(mended) = self.value(element, inner, &format!("{place}/{index}"), depth + 1)
            {
                (*element, is_changed) = (mended, true);
            }
        }
        is_changed.then(|| Json::array(&elements))
    }

    fn object(
        &mut self,
        object: &Json,
        schemas: &[Candidate<'a>],
        place: &str,
        depth: usize,
    ) -> Option<Json> {
        let listed = || schemas.iter().flat_map(|it| it.schema["properties"].as_object()).flatten();
        let binding = schemas.iter().filter(|it| it.binds);
        let required: IndexSet<_> = binding
            .flat_map(|it| it.schema["required"].as_array())
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        let takes_anything = listed().next().is_none() || schemas.iter().any(is_free_alternative);
        let (members, mut kept, mut is_changed) = (object.members(), Vec::new(), false);
        let unused =
            || listed().map(|(name, _)| name.as_str()).filter(|it| members.get(it).is_none());
        self.steps += required.len();
        for (key, value) in members.iter() {
            self.steps += schemas.len();
            if self.steps > MOST_STEPS {
                return None;
            }
            let inner = self.of_member(schemas, key);
            let is_guess = inner.is_empty()
                && !takes_anything
                && !required.contains(key)
                && key != HOSTS_OWN_KEY;
            if is_guess && self.guesses.len() < MOST_GUESSES {
                self.guesses.push(no_such_key(place, key, unused()));
            }
            let has_default = || inner.iter().any(|it| it.schema.get("default").is_some());
            if value.is_null()
                && (!required.contains(key) || has_default())
                && self.refuses_null(&inner)
            {
                is_changed = true;
                continue;
            }
            let mended = self.value(value, inner, &format!("{place}/{key}"), depth + 1);
            is_changed |= mended.is_some();
            kept.push((key, mended.unwrap_or_else(|| value.clone())));
        }
        for name in required {
            let default =
                schemas.iter().find_map(|it| it.schema["properties"][name].get("default"));
            if let Some(default) = default.filter(|_| kept.iter().all(|(key, _)| *key != name)) {
                kept.push((name, Json::of(default)));
                is_changed = true;
            }
        }
        is_changed.then(|| Json::object(kept))
    }

    fn refuses_null(&mut self, schemas: &[Candidate<'a>]) -> bool {
        let schemas = self.spread(schemas.to_vec(), &Json::NULL);
        // OpenAPI's keyword, which servers honour and JSON Schema does not.
        let is_nullable = schemas.iter().any(|it| it.schema["nullable"] == true);
        !is_nullable && types_of(&schemas).is_some_and(|types| !types.contains("null"))
    }

    /// The schemas of a member. Without any, the key is unknown.
    fn of_member(&mut self, schemas: &[Candidate<'a>], key: &str) -> Vec<Candidate<'a>> {
        let of_one = |&Candidate { schema, binds }: &Candidate<'a>| {
            let mut patterns = schema["patternProperties"].as_object().into_iter().flatten();
            let by_pattern =
                || patterns.find(|(pattern, _)| self.may_match(pattern, key)).map(|(_, it)| it);
            let rest = || {
                ["additionalProperties", "unevaluatedProperties"]
                    .into_iter()
                    .find_map(|it| schema.get(it))
                    .filter(|it| **it != false)
            };
            Some(Candidate {
                schema: schema["properties"].get(key).or_else(by_pattern).or_else(rest)?,
                binds,
            })
        };
        schemas.iter().filter_map(of_one).collect()
    }

    /// A pattern that cannot be compiled within the budget may match.
    fn may_match(&mut self, pattern: &'a str, key: &str) -> bool {
        self.steps += 1 + key.len() / BYTES_A_STEP;
        let has_room = self.patterns.len() < MOST_PATTERNS;
        let compile = || {
            has_room
                .then(|| RegexBuilder::new(pattern).size_limit(LARGEST_PATTERN).build().ok())
                .flatten()
        };
        self.patterns
            .entry(pattern)
            .or_insert_with(compile)
            .as_ref()
            .is_none_or(|it| it.is_match(key))
    }
}

/// Like the second of `anyOf: [{properties: …}, {type: "object"}]`.
fn is_free_alternative(&Candidate { schema, binds }: &Candidate) -> bool {
    let lists_none = schema["properties"].as_object().is_none_or(|it| it.is_empty());
    let is_object = schema["type"] == "object" && schema.get("required").is_none();
    *schema == true || (!binds && is_object && lists_none && !is_composed(schema))
}

fn is_composed(schema: &Value) -> bool {
    ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|keyword| schema.get(keyword).is_some())
}

/// `None` if the value may be of any type.
fn types_of<'a>(schemas: &[Candidate<'a>]) -> Option<HashSet<&'a str>> {
    let (mut types, mut is_open) = (HashSet::new(), false);
    for Candidate { schema, binds } in schemas {
        let named =
            schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let choices = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
        let own: Vec<_> = named
            .iter()
            .filter_map(Value::as_str)
            .chain(choices.map(|it| type_of(&Json::of(it))))
            .collect();
        is_open |= own.is_empty() && !binds && !is_composed(schema);
        types.extend(own.into_iter().map(|name| if name == "integer" { "number" } else { name }));
    }
    (!types.is_empty() && !is_open).then_some(types)
}

fn type_of(value: &Json) -> &'static str {
    match value.as_bytes()[0] {
        b'{' => "object",
        b'[' => "array",
        b'"' => "string",
        b'n' => "null",
        b't' | b'f' => "boolean",
        _ => "number",
    }
}

/// The value as one of `types`, if it is not one and there is only one way to read it so.
fn converted(value: &Json, types: &HashSet<&str>) -> Option<Json> {
    if types.contains(type_of(value)) {
        return None;
    }
    let Some(text) = value.as_string() else {
        // A fraction may have lost digits, as the version 1.10 does.
        let is_exact = value.as_text().parse::<i128>().is_ok() || type_of(value) == "boolean";
        return (is_exact && types.contains("string")).then(|| Json::of(value.as_text()));
    };
    let text = text.trim();
    let literal = match text {
        "True" | "False" => Json::parse(text.to_lowercase()).ok(),
        _ => Json::parse(text.to_owned()).ok().or_else(|| Json::parse(results::python(text)?).ok()),
    };
    let literal = literal.filter(|it| !it.is_null() && types.contains(type_of(it)));
    // With a separator in it, it may be one element or several.
    let is_one_element = !text.is_empty() && !text.contains([',', ';', ' ', '\n', '[', '{']);
    literal.or_else(|| (is_one_element && types.contains("array")).then(|| Json::array([value])))
}
