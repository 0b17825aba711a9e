//! The type of a JSON value, inferred from every element of it.

use indexmap::{IndexMap, IndexSet};

use crate::mcp::protocol::Json;
use crate::plumbing::text;

pub const MAX_DEPTH: usize = 8;
/// An object with more keys than this is a map: its keys are data, not field names.
const MAX_FIELDS: usize = 200;
const MAX_CHOICES: usize = 4;
const LONGEST_CHOICE: usize = 24;

/// All the values seen at one path.
#[derive(Default)]
pub struct Shape {
    count: usize,
    scalars: IndexSet<&'static str>,
    strings: usize,
    /// Each distinct string, while they are few and short.
    choices: IndexSet<Json>,
    has_free_text: bool,
    objects: usize,
    fields: IndexMap<String, Shape>,
    /// The values of keys beyond the fields.
    others: Option<Box<Shape>>,
    lengths: Option<(usize, usize)>,
    element: Option<Box<Shape>>,
}

#[derive(Clone, Copy)]
pub struct Detail {
    pub depth: usize,
    pub fields: usize,
    pub has_types: bool,
}

impl Shape {
    pub fn of(value: &Json) -> Self {
        let mut shape = Self::default();
        shape.add(value, MAX_DEPTH);
        shape
    }

    fn add(&mut self, value: &Json, depth: usize) {
        self.count += 1;
        match value.as_bytes()[0] {
            b'{' => self.add_object(value, depth),
            b'[' => self.add_array(value, depth),
            b'"' => {
                self.strings += 1;
                self.has_free_text = self.has_free_text || value.byte_len() > LONGEST_CHOICE || {
                    self.choices.insert(value.clone());
                    self.choices.len() > MAX_CHOICES
                };
            }
            b'n' => drop(self.scalars.insert("null")),
            b't' | b'f' => drop(self.scalars.insert("boolean")),
            _ => drop(self.scalars.insert("number")),
        }
    }

    fn add_object(&mut self, object: &Json, depth: usize) {
        self.objects += 1;
        for (key, value) in object.members().iter() {
            if self.fields.len() < MAX_FIELDS && !self.fields.contains_key(key) {
                self.fields.insert(key.to_owned(), Self::default());
            }
            let shape = match self.fields.get_mut(key) {
                Some(field) => field,
                None => self.others.get_or_insert_default(),
            };
            match depth {
                0 => shape.count += 1,
                _ => shape.add(value, depth - 1),
            }
        }
    }

    fn add_array(&mut self, array: &Json, depth: usize) {
        let elements = array.elements();
        let (fewest, most) = self.lengths.unwrap_or((usize::MAX, 0));
        self.lengths = Some((fewest.min(elements.len()), most.max(elements.len())));
        for value in elements.iter().filter(|_| depth > 0) {
            self.element.get_or_insert_default().add(value, depth - 1);
        }
    }

    /// Like `{id: number, tags?: [0-3× string]}`.
    pub fn render(&self, detail: Detail) -> String {
        let mut kinds = Vec::new();
        if self.objects > 0 {
            kinds.push(self.render_object(detail));
        }
        if let Some((fewest, most)) = self.lengths {
            let length = if fewest == most { most.to_string() } else { format!("{fewest}-{most}") };
            kinds.push(match &self.element {
                Some(element) => format!("[{length}× {}]", element.render(detail)),
                None if most == 0 => "[]".to_owned(),
                None => format!("[{length}× …]"),
            });
        }
        // Strings that repeat are likely an enumeration, which a query has to spell exactly.
        if !self.has_free_text && self.strings > 3 * self.choices.len() && detail.has_types {
            kinds.extend(self.choices.iter().map(|choice| choice.as_text().to_owned()));
        } else if self.strings > 0 {
            kinds.push("string".to_owned());
        }
        kinds.extend(self.scalars.iter().map(|&kind| kind.to_owned()));
        if kinds.is_empty() { "…".to_owned() } else { kinds.join("|") }
    }

    fn render_object(&self, detail: Detail) -> String {
        let Some(depth) = detail.depth.checked_sub(1) else { return "{…}".to_owned() };
        let inner = Detail { depth, ..detail };
        if let Some(others) = self.others.as_ref().filter(|others| others.count > self.objects) {
            let examples: Vec<_> = self.fields.keys().take(3).map(|key| field_name(key)).collect();
            return format!("{{keys like {}: {}}}", examples.join(", "), others.render(inner));
        }
        let field = |(key, shape): (&String, &Self)| {
            let name = field_name(key) + if shape.count < self.objects { "?" } else { "" };
            if detail.has_types || shape.objects > 0 || shape.lengths.is_some() {
                format!("{name}: {}", shape.render(inner))
            } else {
                name
            }
        };
        let mut shown: Vec<_> = self.fields.iter().take(detail.fields).map(field).collect();
        if self.fields.len() > detail.fields || self.others.is_some() {
            shown.push("…more keys".to_owned());
        }
        format!("{{{}}}", shown.join(", "))
    }
}

pub fn field_name(key: &str) -> String {
    let key = text::clip(key, 80);
    if text::is_identifier(&key) { key } else { Json::of(&key).as_text().to_owned() }
}
