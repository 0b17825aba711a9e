//! The YAML at the top of a `SKILL.md`, read as leniently as hosts read it.

use std::collections::HashMap;

use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, ScanError};

use crate::plumbing::text;

const LONGEST_NAME: usize = 64;
/// The format allows 1,024 characters, and published skills go a little over.
const LONGEST_DESCRIPTION: usize = 2000;

pub struct Manifest {
    pub name: String,
    pub description: String,
    pub body: String,
    /// Only the user may start it.
    pub is_hidden_from_model: bool,
}

pub struct Mistake {
    pub line: usize,
    pub what: String,
}

struct Field {
    line: usize,
    value: String,
}

/// Without a name it has its folder's, and without a description the first line of its body.
pub fn parse(text: &str, folder: &str) -> Result<Manifest, Mistake> {
    let is_fence = |line: &&str| line.trim_end() == "---";
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let opening = lines.iter().position(|line| !line.trim().is_empty());
    let (fields, body) = match opening.filter(|place| is_fence(&lines[*place])) {
        Some(opening) => {
            let start = opening + 1;
            let length = lines[start..].iter().position(is_fence).ok_or(Mistake {
                line: start,
                what: "the front matter has no closing `---`".to_owned(),
            })?;
            (fields(&lines[start..start + length], start)?, lines[start + length + 1..].concat())
        }
        None => (HashMap::new(), text.to_owned()),
    };
    let given = |key: &str| {
        let words: Vec<_> = fields.get(key)?.value.split_whitespace().collect();
        (!words.is_empty()).then(|| words.join(" "))
    };
    let name = given("name").unwrap_or_else(|| folder.to_owned());
    if !(1..=LONGEST_NAME).contains(&name.chars().count())
        || !name.chars().all(|it| it.is_alphanumeric() || "-_. ".contains(it))
    {
        return Err(Mistake {
            line: fields.get("name").map_or(1, |field| field.line),
            what: format!("`name` must be at most {LONGEST_NAME} letters, digits and hyphens"),
        });
    }
    let first_line = || {
        let mut lines = body.lines().map(|line| line.trim_start_matches('#').trim());
        lines.find(|line| !line.is_empty()).map(str::to_owned)
    };
    let description = given("description").or_else(first_line).ok_or(Mistake {
        line: 1,
        what: "the front matter needs a `description` text".to_owned(),
    })?;
    Ok(Manifest {
        name,
        description: text::clip(&description, LONGEST_DESCRIPTION),
        body: body.trim().to_owned(),
        is_hidden_from_model: given("disable-model-invocation")
            .is_some_and(|it| matches!(&*it.to_lowercase(), "true" | "yes" | "on" | "1")),
    })
}

/// `before` is the number of lines above `yaml`.
fn fields(yaml: &[&str], before: usize) -> Result<HashMap<String, Field>, Mistake> {
    let mended = || scalars(&yaml.iter().map(|line| quoted(line)).collect::<String>(), before);
    scalars(&yaml.concat(), before).or_else(|error| {
        mended().map_err(|_| Mistake {
            line: before + error.marker().line().min(yaml.len()),
            what: format!("not valid YAML: {}", error.info()),
        })
    })
}

/// `description: Use when: …` and `argument-hint: [a] [b]` are no YAML, but hosts take them.
fn quoted(line: &str) -> String {
    let is_key = |key: &str| key.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    // An open bracket may go on in the next line, or be a slip that the user would want to hear of.
    let is_closed = line.matches(['[', '{']).count() <= line.matches([']', '}']).count();
    match line
        .split_once(": ")
        .filter(|(key, _)| is_key(key) && is_closed && scalars(line, 0).is_err())
    {
        Some((key, value)) => format!("{key}: {}\n", serde_json::Value::from(value.trim())),
        None => line.to_owned(),
    }
}

/// The top-level keys that have a scalar. Reading events expands no alias.
fn scalars(yaml: &str, before: usize) -> Result<HashMap<String, Field>, ScanError> {
    let (mut parser, mut fields, mut depth, mut key) =
        (Parser::new_from_str(yaml), HashMap::new(), 0, None);
    loop {
        match parser.next_token()? {
            (Event::StreamEnd, _) => return Ok(fields),
            (Event::MappingStart(..) | Event::SequenceStart(..), _) => {
                (depth, key) = (depth + 1, None)
            }
            (Event::MappingEnd | Event::SequenceEnd, _) => depth -= 1,
            (Event::Alias(_), _) => key = None,
            (Event::Scalar(value, ..), place) if depth == 1 => match key.take() {
                Some(key) => drop(fields.insert(key, Field { line: before + place.line(), value })),
                None => key = Some(value),
            },
            _ => {}
        }
    }
}
