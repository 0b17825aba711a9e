//! Which of a script's results said that there is more, which the script then did not fetch.

use indexmap::IndexMap;
use serde_json::Value;

use crate::mcp::protocol::Json;
use crate::mcp::results::SignOfMore;
use crate::plumbing::text::counted;

/// An argument whose name has one of these chooses a page, and not what is listed.
const PAGING_WORDS: [&str; 8] =
    ["page", "cursor", "offset", "start", "skip", "after", "token", "marker"];

#[derive(Default)]
pub(super) struct Pages(Vec<Page>);

struct Page {
    tool: String,
    arguments: Value,
    signs: Vec<SignOfMore>,
}

impl Pages {
    pub(super) fn add(&mut self, tool: &str, arguments: &Json, signs: Vec<SignOfMore>) {
        // A long value is content, which no call repeats for a next page.
        let mut arguments: Value = arguments.decode().unwrap_or_default();
        let values = arguments.as_object_mut().into_iter().flat_map(|it| it.values_mut());
        values
            .filter(|it| it.as_str().is_some_and(|text| text.len() > 4096))
            .for_each(|it| drop(it.take()));
        self.0.push(Page { tool: tool.to_owned(), arguments, signs });
    }

    /// One for each tool, with the signs of its last such result.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut by_tool = IndexMap::<&str, Vec<&Page>>::new();
        for page in self.0.iter().filter(|page| !page.signs.is_empty() && !self.is_continued(page))
        {
            by_tool.entry(&page.tool).or_default().push(page);
        }
        let note = |(tool, pages): (&str, Vec<&Page>)| {
            let whose = match pages.len() {
                1 => tool.to_owned(),
                count => {
                    format!("{tool}, in {} of which the last", counted(count as u64, "result"))
                }
            };
            SignOfMore::note(&pages.last()?.signs, &whose)
        };
        by_tool.into_iter().filter_map(note).collect()
    }

    /// Another call passed its cursor on, or else asked for other pages of the same until there was no more.
    fn is_continued(&self, page: &Page) -> bool {
        let mut others =
            self.0.iter().filter(|it| it.tool == page.tool && it.arguments != page.arguments);
        let cursors: Vec<_> = page.signs.iter().filter_map(|sign| sign.cursor.as_deref()).collect();
        others.any(|other| {
            let is_last_page = other.signs.is_empty() && other.listing() == page.listing();
            is_last_page || cursors.iter().any(|cursor| other.passes_on(cursor, page))
        })
    }
}

impl Page {
    fn members(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.arguments.as_object().into_iter().flatten()
    }

    /// Its arguments, less those that choose a page.
    fn listing(&self) -> Vec<(&String, &Value)> {
        let chooses_page =
            |key: &str| PAGING_WORDS.iter().any(|it| key.to_lowercase().contains(it));
        self.members().filter(|(key, _)| !chooses_page(key)).collect()
    }

    fn passes_on(&self, cursor: &str, earlier: &Self) -> bool {
        let mut changed = self.members().filter(|(key, value)| earlier.arguments[*key] != **value);
        changed.any(|(_, value)| *value == cursor || Json::of(value).as_text() == cursor)
    }
}
