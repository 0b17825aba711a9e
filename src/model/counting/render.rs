//! How providers write definitions and arguments for their models. None of them passes JSON on as it came.
//!
//! Only the length matters, so these are as near as recorded totals could tell and no nearer.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Rendered, TextSize};
use crate::mcp::protocol::Json;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;

/// How deep a schema is followed, and how many bytes its `$ref`s may add.
const DEEPEST: usize = 64;
const ROOM_FOR_REFERENCES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// Compact JSON, as we count it ourselves.
    Json,
    /// With a space after each `:` and `,`.
    SpacedJson,
    /// A function type, with descriptions as comments.
    Typescript,
    /// A function with a docstring, and a class for each inner object.
    Python,
    /// JSON without quotes or empty members.
    Unquoted,
    /// Only the names and strings.
    Strings,
}

impl Style {
    /// Of `{name, description, inputSchema}`.
    pub fn definition(self, tool: &Json, tokenizer: Tokenizer) -> Rendered {
        let string = |key| tool.string(key).unwrap_or_default();
        let (name, description) = (string("name"), string("description"));
        let schema: Value = tool.get("inputSchema").and_then(|it| it.decode()).unwrap_or_default();
        let whole = || {
            References { root: &schema, open: Vec::new(), room: ROOM_FOR_REFERENCES }
                .inlined(&schema, 0)
        };
        let pieces = match self {
            Self::Json => vec![tool.compact()],
            Self::SpacedJson => {
                vec![spaced(
                    &json!({"description": description, "name": name, "parameters": schema}),
                )]
            }
            Self::Typescript => vec![typescript_function(&name, &description, &whole())],
            Self::Python => vec![python_function(&name, &description, &whole())],
            Self::Unquoted => {
                let declared = json!({"description": description, "parameters": schema});
                let size = TextSize::of(&(name + &unquoted(&declared)), tokenizer);
                return Rendered { size, parts: count_strings(&declared) };
            }
            Self::Strings => {
                [name, description].into_iter().chain(schema_strings(&whole())).collect()
            }
        };
        Rendered { size: size_of(&pieces, tokenizer), parts: 0 }
    }

    /// Of compact JSON, or of a custom tool's free text.
    pub fn arguments(self, arguments: &str, tokenizer: Tokenizer) -> Rendered {
        let by_name = Some(arguments)
            .filter(|_| !matches!(self, Self::Json | Self::Typescript))
            .and_then(|text| serde_json::from_str::<Map<String, Value>>(text).ok());
        let Some(by_name) = by_name else {
            return Rendered { size: TextSize::of(arguments, tokenizer), parts: 0 };
        };
        let parts = by_name.len() as u32;
        let pieces = by_name.into_iter().flat_map(|(name, value)| match value {
            Value::String(text) => [name, text],
            other if matches!(self, Self::Unquoted | Self::Strings) => [name, unquoted(&other)],
            other => [name, spaced(&other)],
        });
        Rendered { size: size_of(&pieces.collect::<Vec<_>>(), tokenizer), parts }
    }

    /// Of the schema that an answer must fit.
    pub fn output_schema(self, schema: &Json, tokenizer: Tokenizer) -> TextSize {
        let text = match self {
            Self::SpacedJson => spaced(&schema.decode().unwrap_or_default()),
            _ => schema.compact(),
        };
        TextSize::of(&text, tokenizer)
    }
}

fn size_of(pieces: &[String], tokenizer: Tokenizer) -> TextSize {
    let mut size = TextSize::default();
    pieces.iter().for_each(|piece| size += TextSize::of(piece, tokenizer));
    size
}

/// Puts each `$ref`'s target in its place, unless that would go on for ever.
struct References<'a> {
    root: &'a Value,
    open: Vec<&'a str>,
    room: usize,
}

impl<'a> References<'a> {
    fn inlined(&mut self, schema: &'a Value, depth: usize) -> Value {
        match (schema, schema["$ref"].as_str()) {
            _ if depth > DEEPEST => Value::Null,
            (_, Some(reference)) if self.room == 0 || self.open.contains(&reference) => Value::Null,
            (_, Some(reference)) => {
                let target =
                    self.root.pointer(reference.trim_start_matches('#')).unwrap_or(&Value::Null);
                self.room = self.room.saturating_sub(target.to_string().len());
                self.open.push(reference);
                let inlined = self.inlined(target, depth + 1);
                self.open.pop();
                inlined
            }
            (Value::Array(all), _) => all.iter().map(|it| self.inlined(it, depth + 1)).collect(),
            (Value::Object(keywords), _) => keywords
                .iter()
                .filter(|(keyword, _)| {
                    depth > 0 || !matches!(keyword.as_str(), "$defs" | "definitions")
                })
                .map(|(keyword, value)| (keyword.clone(), self.inlined(value, depth + 1)))
                .collect(),
            (plain, _) => plain.clone(),
        }
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}

fn spaced(value: &Value) -> String {
    match value {
        Value::Array(all) => format!("[{}]", joined(all.iter().map(spaced), ", ")),
        Value::Object(members) => {
            let members = members.iter().map(|(key, it)| format!("{}: {}", json!(key), spaced(it)));
            format!("{{{}}}", joined(members, ", "))
        }
        plain => plain.to_string(),
    }
}

/// The members that Gemini passes on.
fn telling(members: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    members.iter().filter(|(key, value)| {
        !matches!(key.as_str(), "additionalProperties" | "$schema")
            && value.as_str() != Some("")
            && value.as_array().is_none_or(|all| !all.is_empty())
            && value.as_object().is_none_or(|all| !all.is_empty())
    })
}

fn unquoted(value: &Value) -> String {
    match value {
        Value::Array(all) => format!("[{}]", joined(all.iter().map(unquoted), ",")),
        Value::Object(members) => {
            let members = telling(members).map(|(key, it)| format!("{key}:{}", unquoted(it)));
            format!("{{{}}}", joined(members, ","))
        }
        Value::String(text) => text.clone(),
        plain => plain.to_string(),
    }
}

fn count_strings(value: &Value) -> u32 {
    match value {
        Value::Array(all) => all.iter().map(count_strings).sum(),
        Value::Object(members) => telling(members).map(|(_, it)| count_strings(it)).sum(),
        other => other.is_string().into(),
    }
}

fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn string<'a>(schema: &'a Value, keyword: &str) -> &'a str {
    schema[keyword].as_str().unwrap_or_default()
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| list(schema, keyword))
}

/// Each once, in lower case, as Gemini's API takes either.
fn types(schema: &Value) -> impl Iterator<Item = String> {
    let all = [&schema["type"]].into_iter().chain(list(schema, "type")).filter_map(Value::as_str);
    all.map(str::to_ascii_lowercase).collect::<indexmap::IndexSet<_>>().into_iter()
}

struct Property<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

fn properties(schema: &Value) -> Vec<Property<'_>> {
    let required: std::collections::HashSet<_> =
        list(schema, "required").iter().filter_map(Value::as_str).collect();
    let all = schema["properties"].as_object().into_iter().flatten();
    all.map(|(name, schema)| Property {
        name,
        schema,
        is_required: required.contains(name.as_str()),
    })
    .collect()
}

fn schema_strings(schema: &Value) -> Vec<String> {
    let own = ["description", "format"].map(|keyword| string(schema, keyword).to_owned());
    let listed = list(schema, "enum").iter().chain(list(schema, "required")).map(unquoted);
    let mut strings: Vec<_> = own.into_iter().chain(listed).chain(types(schema).take(1)).collect();
    for property in properties(schema) {
        strings.push(property.name.to_owned());
        strings.extend(schema_strings(property.schema));
    }
    strings.extend(alternatives(schema).chain(schema.get("items")).flat_map(schema_strings));
    strings
}

fn comment(text: &str) -> String {
    text.lines().map(|line| format!("// {line}\n")).collect()
}

fn typescript_function(name: &str, description: &str, schema: &Value) -> String {
    let parameter = match properties(schema).is_empty() {
        true => String::new(),
        false => {
            format!("_: {}{}", comment(string(schema, "description")), typescript_object(schema))
        }
    };
    format!("{}type {name} = ({parameter}) => any;\n\n", comment(description))
}

fn typescript_object(schema: &Value) -> String {
    let member = |Property { name, schema, is_required }| {
        let title = schema["title"].as_str().map(|title| format!("// {title}\n//\n"));
        let default = schema.get("default").map(|it| format!(" // default: {}", unquoted(it)));
        format!(
            "{}{}{name}{}: {},{}\n",
            title.unwrap_or_default(),
            comment(string(schema, "description")),
            if is_required { "" } else { "?" },
            typescript_type(schema),
            default.unwrap_or_default()
        )
    };
    format!("{{\n{}}}", joined(properties(schema).into_iter().map(member), ""))
}

fn typescript_type(schema: &Value) -> String {
    let values = list(schema, "enum").iter().chain(schema.get("const")).map(Value::to_string);
    let mut union: Vec<_> = values.chain(alternatives(schema).map(typescript_type)).collect();
    if union.is_empty() {
        union.extend(types(schema).map(|kind| match kind.as_str() {
            "integer" => "number".to_owned(),
            "array" => typescript_type(&schema["items"]) + "[]",
            "object" if schema.get("properties").is_some() => typescript_object(schema),
            _ => kind,
        }));
    }
    if union.is_empty() { "any".to_owned() } else { union.join(" | ") }
}

/// An object's properties as parameters or attributes, and their part of the docstring.
#[derive(Default)]
struct PythonFields {
    declared: Vec<String>,
    described: String,
}

fn class_name(outer: &str, name: &str) -> String {
    let capital = |word: &str| {
        let mut letters = word.chars();
        letters
            .next()
            .map(|first| first.to_ascii_uppercase())
            .into_iter()
            .chain(letters)
            .collect::<String>()
    };
    text::clip(&(outer.to_owned() + &joined(name.split('_').map(capital), "")), 100)
}

fn python_function(name: &str, description: &str, schema: &Value) -> String {
    let mut classes = String::new();
    let PythonFields { declared, described } =
        python_fields(schema, &class_name("", name), &mut classes);
    let parameters = joined(declared.iter().map(|field| format!("    {field},\n")), "");
    format!(
        "{classes}def {name}(\n{parameters}) -> dict:\n  \"\"\"{description}\n\n  Args:\n{described}  \"\"\"\n\n"
    )
}

fn python_fields(schema: &Value, class: &str, classes: &mut String) -> PythonFields {
    let mut fields = PythonFields::default();
    for Property { name, schema, is_required } in properties(schema) {
        let kind = python_type(schema, &class_name(class, name), classes);
        fields
            .declared
            .push(format!("{name}: {kind}{}", if is_required { "" } else { " | None = None" }));
        fields.described += &format!("    {name}: {}\n", string(schema, "description"));
    }
    fields
}

fn python_type(schema: &Value, class: &str, classes: &mut String) -> String {
    if !list(schema, "enum").is_empty() {
        return format!("Literal{}", spaced(&schema["enum"]));
    }
    let mut union: Vec<_> =
        alternatives(schema).map(|it| python_type(it, class, classes)).collect();
    if union.is_empty() {
        union.extend(types(schema).map(|kind| match kind.as_str() {
            "array" => format!("list[{}]", python_type(&schema["items"], class, classes)),
            "object" if !properties(schema).is_empty() => python_class(schema, class, classes),
            // `str`, `int`, `bool` and the others are one token each, as these names are.
            _ => kind,
        }));
    }
    if union.is_empty() { "Any".to_owned() } else { union.join(" | ") }
}

/// Adds the class to `classes`, and gives its name.
fn python_class(schema: &Value, class: &str, classes: &mut String) -> String {
    let PythonFields { declared, described } = python_fields(schema, class, classes);
    *classes += &format!(
        "@dataclasses.dataclass(kw_only=True)\nclass {class}:\n  \"\"\"{}\n\n  Attributes:\n{described}  \"\"\"\n  {}\n\n\n",
        string(schema, "description"),
        declared.join("\n  ")
    );
    class.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_that_loop_or_multiply_are_cut_short() {
        let level = |n: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", (n + 1) % 40)});
            (
                n.to_string(),
                json!({"type": "object", "properties": {"a": next, "b": next, "c": next}}),
            )
        };
        let schema = json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..40).map(level))});
        let tool = Json::from(json!({"name": "t", "inputSchema": schema}));
        for style in [Style::Typescript, Style::Python, Style::Strings] {
            let tokens = style.definition(&tool, Tokenizer::default()).size.tokens;
            assert!((100..200_000).contains(&tokens), "{style:?}: {tokens}");
        }
    }
}
