//! Reading a tool's result: its text, and the format and the shape of that text. No I/O.

mod cell;
mod literals;
mod media;
mod more;
mod reading;
pub mod records;
pub mod shape;
mod table;
mod wrapping;
mod yaml;

pub use cell::Cell;
pub use literals::python;
pub use media::take_media;
pub use more::SignOfMore;
pub use reading::{Data, Format, Reading, has_long_integer};
use serde::Deserialize;
pub use table::{Column, Table};

use crate::mcp::protocol::Json;

/// A few links are worth more to a host as links. More than this are a listing, and so are text.
const LINKS_PASSED: usize = 10;

/// A tool's result, divided into what can be held back and what cannot.
pub struct Parts {
    /// Its text blocks and embedded text, a line apart.
    pub text: Option<String>,
    /// The URI and MIME type of each embedded text, and its first line in `text`.
    pub embedded: Vec<(String, usize)>,
    pub structured: Option<Json>,
    /// Images and the like.
    pub passing: Vec<Json>,
}

impl Parts {
    pub fn of(result: &Json) -> Self {
        Self::of_one_text(result).unwrap_or_else(|| Self::of_any(result))
    }

    /// The usual case, in one pass over the text instead of four.
    fn of_one_text(result: &Json) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct OneText {
            content: [Block; 1],
            structured_content: Option<Json>,
        }
        #[derive(Deserialize)]
        struct Block {
            r#type: String,
            text: String,
        }
        let OneText { content: [block], structured_content: structured } = result.decode()?;
        let text = Some(block.text).filter(|text| !text.is_empty());
        (block.r#type == "text").then(|| Self {
            text,
            embedded: Vec::new(),
            structured,
            passing: Vec::new(),
        })
    }

    fn of_any(result: &Json) -> Self {
        let members = result.members();
        let (mut texts, mut links, mut passing) = (Vec::<String>::new(), Vec::new(), Vec::new());
        let mut uris = Vec::new();
        for block in members.get("content").map(Json::elements).unwrap_or_default() {
            let fields = block.members();
            let kind = fields.string("type").unwrap_or_default();
            let text = match kind.as_str() {
                "text" => fields.string("text"),
                "resource" => fields.get("resource").and_then(|resource| resource.string("text")),
                _ => None,
            };
            match text {
                Some(text) if text.is_empty() => {}
                Some(text) => {
                    uris.push(fields.get("resource").and_then(label));
                    texts.push(text);
                }
                None if kind == "resource_link" => links.push(block),
                None => passing.push(block),
            }
        }
        if links.len() > LINKS_PASSED {
            texts.extend(links.drain(..).map(|link| link.compact()));
        }
        passing.append(&mut links);
        let first_lines = texts.iter().scan(1, |next, text| {
            Some(std::mem::replace(next, *next + text.matches('\n').count() + 1))
        });
        let embedded = uris
            .into_iter()
            .zip(first_lines)
            .filter_map(|(uri, line)| Some((uri?, line)))
            .collect();
        let text = texts.into_iter().reduce(|all, next| all + "\n" + &next);
        Self { text, embedded, structured: members.present("structuredContent").cloned(), passing }
    }

    /// What a filter reads: the text, or the structured content where there is none.
    pub fn input(&self) -> &str {
        self.text.as_deref().or(self.structured.as_ref().map(Json::as_text)).unwrap_or_default()
    }

    /// Python's SDK sends a list as one block for each element, so the text of one row does not show
    /// that it is a list. The structured content does. `None` where the text is enough.
    pub fn list(&self) -> Option<Json> {
        let members = self.structured.as_ref().filter(|it| it.mentions("\"result\""))?.members();
        let list =
            members.get("result").filter(|it| it.is_array() && members.iter().count() == 1)?;
        let (elements, text) = (list.elements(), self.text.as_deref().unwrap_or_default());
        let is_the_text = match &elements[..] {
            [only] if only.is_object() => {
                Json::parse(text.to_owned()).is_ok_and(|it| it.is_object())
            }
            [first, ..] if first.is_object() || first.is_array() => false,
            _ => {
                let as_block = |it: &Json| it.as_string().unwrap_or_else(|| it.compact());
                elements.iter().map(as_block).collect::<Vec<_>>().join("\n") == text
            }
        };
        is_the_text.then(|| list.clone())
    }

    /// The structured content, where it is not the input.
    pub fn beside_text(&self) -> Option<&Json> {
        self.structured.as_ref().filter(|_| self.text.is_some())
    }
}

fn label(resource: &Json) -> Option<String> {
    Some(
        resource.string("uri")?
            + &resource.string("mimeType").map(|kind| format!(" ({kind})")).unwrap_or_default(),
    )
}

pub fn is_error(result: &Json) -> bool {
    result.mentions("isError") && result.get("isError").is_some_and(|flag| flag.is_true())
}

/// Whether its text and its structured content are of a size to be the same data.
pub fn is_doubled(result: &Json) -> bool {
    let parts = result.mentions("structuredContent").then(|| Parts::of(result));
    let sizes = parts.and_then(|parts| Some((parts.text?.len(), parts.structured?.byte_len())));
    sizes.is_some_and(|(text, structured)| text < 3 * structured && structured < 3 * text)
}

pub fn text_block(text: &str) -> Json {
    Json::object([("type", Json::of("text")), ("text", Json::of(text))])
}
