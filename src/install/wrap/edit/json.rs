//! Editing JSON with comments, by splicing its text.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use jsonc_parser::ast::{self, Object, ObjectProp};
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use regex::Regex;
use serde_json::Value;

use super::Editor;

pub(super) struct JsonEditor(pub String);

type Splices = Vec<(Range<usize>, String)>;

struct Parsed<'a> {
    text: &'a str,
    object: Object<'a>,
    /// Where each token starts, and whether it is a comma.
    tokens: Vec<(usize, bool)>,
}

impl<'a> Parsed<'a> {
    fn at(text: &'a str, place: &[String]) -> Result<Self> {
        let collect = CollectOptions { tokens: true, ..CollectOptions::default() };
        let parsed = parse_to_ast(text, &collect, &ParseOptions::default())?;
        let as_object =
            |value| if let ast::Value::Object(object) = value { Some(object) } else { None };
        let inner = |object: Object<'a>, key: &String| {
            as_object(object.properties.into_iter().rfind(|it| it.name.as_str() == key)?.value)
        };
        let object =
            parsed.value.and_then(as_object).and_then(|root| place.iter().try_fold(root, inner));
        let tokens = parsed
            .tokens
            .into_iter()
            .flatten()
            .map(|it| (it.range.start, it.token == Token::Comma));
        Ok(Self {
            text,
            object: object.with_context(|| format!("`{}` is no object", place.join(".")))?,
            tokens: tokens.collect(),
        })
    }

    /// The last of that name, which is the one that hosts read.
    fn member(&self, key: &str) -> Option<&ObjectProp<'a>> {
        self.object.properties.iter().rfind(|it| it.name.as_str() == key)
    }

    fn comma_after(&self, end: usize) -> Option<usize> {
        let next = self.tokens.get(self.tokens.partition_point(|(start, _)| *start < end));
        next.filter(|(_, is_comma)| *is_comma).map(|(start, _)| *start)
    }

    /// The line break and indentation before something that starts its line.
    fn indentation(&self, start: usize) -> Option<&'a str> {
        let before = self.text[..start].trim_end_matches([' ', '\t']).strip_suffix('\n')?;
        Some(&self.text[before.strip_suffix('\r').unwrap_or(before).len()..start])
    }

    fn set(&self, key: &str, written: &str) -> Splices {
        if let Some(member) = self.member(key) {
            return vec![(member.value.start()..member.value.end(), written.to_owned())];
        }
        let member = format!("{}: {written}", Value::from(key));
        let Some(last) = self.object.properties.last() else {
            let inside = self.object.start() + 1;
            return vec![(inside..inside, member)];
        };
        let (spacing, end) = (self.indentation(last.start()).unwrap_or(" "), last.end());
        let Some(line_end) = self.end_of_comment_after(end) else {
            return vec![(end..end, format!(",{spacing}{member}"))];
        };
        // The comment stays with its member.
        let line = self.indentation(last.start()).unwrap_or("\n");
        match self.comma_after(end) {
            Some(_) => vec![(line_end..line_end, format!("{line}{member},"))],
            None => {
                vec![(end..end, ",".to_owned()), (line_end..line_end, format!("{line}{member}"))]
            }
        }
    }

    /// Where the line of the object's last member ends, if that is after a comment and any comma.
    fn end_of_comment_after(&self, end: usize) -> Option<usize> {
        static COMMENTS: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"\A((?:[ \t,]*(?:/\*(?s:.*?)\*/|//[^\r\n]*))+[ \t,]*)[\r\n]";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let line_end = end + COMMENTS.captures(&self.text[end..self.object.end()])?[1].len();
        self.comma_after(end).is_none_or(|it| it < line_end).then_some(line_end)
    }

    fn array(&self, key: &str) -> Option<&ast::Array<'a>> {
        self.member(key)?.value.as_array()
    }

    fn put_in_front(&self, key: &str, elements: &[Value]) -> Splices {
        let Some(array) = self.array(key) else {
            return self.set(key, &on_one_line(&elements.into()));
        };
        let written = elements.iter().map(on_one_line);
        let (at, text) = match array.elements.first().map(Ranged::start) {
            Some(first) => {
                let spacing = self.indentation(first).unwrap_or(" ");
                (first, written.map(|element| format!("{element},{spacing}")).collect())
            }
            None => (array.start() + 1, Vec::from_iter(written).join(", ")),
        };
        vec![(at..at, text)]
    }

    /// Takes a member or an element out with its comma, and its line if it had one to itself.
    fn cut(&self, part: Range<usize>, previous_end: Option<usize>) -> Splices {
        let comma = self.comma_after(part.end).or_else(|| self.comma_after(previous_end?));
        let after = if comma == Some(part.end) { part.end + 1 } else { part.end };
        let rest = self.text[after..].trim_start_matches([' ', '\t']);
        let is_last = comma.is_none_or(|comma| comma < part.start);
        let span = match self.indentation(part.start).filter(|_| rest.starts_with(['\r', '\n'])) {
            Some(indentation) => part.start - indentation.len()..after,
            None if is_last => self.text[..part.start].trim_end_matches(' ').len()..after,
            None => part.start..self.text.len() - rest.len(),
        };
        let apart = comma.filter(|comma| !span.contains(comma)).map(|comma| comma..comma + 1);
        apart.into_iter().chain([span]).map(|span| (span, String::new())).collect()
    }
}

impl JsonEditor {
    fn change(&mut self, place: &[String], plan: impl FnOnce(&Parsed) -> Splices) -> Result<()> {
        let mut splices = plan(&Parsed::at(&self.0, place)?);
        splices.sort_by_key(|(span, _)| std::cmp::Reverse(span.start));
        splices.into_iter().for_each(|(span, text)| self.0.replace_range(span, &text));
        Ok(())
    }
}

impl Editor for JsonEditor {
    fn set(&mut self, place: &[String], key: &str, value: &Value) -> Result<()> {
        self.change(place, |parsed| parsed.set(key, &on_one_line(value)))
    }

    fn remove(&mut self, place: &[String], key: &str) -> Result<()> {
        // An earlier duplicate would come to light.
        while Parsed::at(&self.0, place)?.member(key).is_some() {
            self.change(place, |parsed| {
                let members = &parsed.object.properties;
                let index =
                    members.iter().rposition(|it| it.name.as_str() == key).unwrap_or_default();
                parsed.cut(
                    members[index].start()..members[index].end(),
                    members[..index].last().map(Ranged::end),
                )
            })?;
        }
        Ok(())
    }

    fn replace_front(
        &mut self,
        place: &[String],
        key: &str,
        count: usize,
        elements: &[String],
    ) -> Result<()> {
        for _ in 0..count {
            self.change(place, |parsed| {
                let first = parsed.array(key).and_then(|it| it.elements.first());
                first.map(|it| parsed.cut(it.start()..it.end(), None)).unwrap_or_default()
            })?;
        }
        let elements = Vec::from_iter(elements.iter().map(|it| Value::from(it.as_str())));
        self.change(place, |parsed| parsed.put_in_front(key, &elements))
    }

    fn add_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()> {
        self.change(place, |parsed| parsed.put_in_front(key, std::slice::from_ref(element)))
    }

    fn remove_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()> {
        let cut = |parsed: &Parsed| {
            let elements = &parsed.array(key)?.elements;
            let value = |it: &ast::Value| {
                jsonc_parser::parse_to_serde_value::<Value>(
                    it.text(parsed.text),
                    &ParseOptions::default(),
                )
                .ok()
            };
            let index = elements.iter().position(|it| value(it).as_ref() == Some(element))?;
            Some(parsed.cut(
                elements[index].start()..elements[index].end(),
                elements[..index].last().map(Ranged::end),
            ))
        };
        self.change(place, |parsed| cut(parsed).unwrap_or_default())
    }

    fn restore(&mut self, place: &[String], key: &str, earlier: &str) -> Result<()> {
        match Parsed::at(earlier, place)?.member(key) {
            Some(member) => {
                self.change(place, |parsed| parsed.set(key, member.value.text(earlier)))
            }
            None => self.remove(place, key),
        }
    }

    fn text(&self) -> String {
        self.0.clone()
    }
}

pub fn on_one_line(value: &Value) -> String {
    match value {
        Value::Array(elements) => {
            format!("[{}]", elements.iter().map(on_one_line).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| {
                format!("{}: {}", Value::from(key.as_str()), on_one_line(value))
            };
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}
