//! What `search_tools` and `describe_tools` answer.

use indexmap::IndexSet;
use serde_json::json;

use super::{Exposure, MetaTool, Surface, Tool};
use crate::mcp::protocol::{Json, Members, meta};
use crate::mcp::schema::compacted;
use crate::plumbing::text;
use crate::settings::config::Mode;
use crate::tools::catalog::search::{Document, Index};
use crate::tools::catalog::{self, Detail};

const DEFAULT_RESULTS: usize = 5;
const MAX_RESULTS: usize = 50;
const MAX_NAMES: usize = 100;
const LONGEST_QUERY: usize = 2000;
const SUGGESTIONS: usize = 3;
/// What a search's reply may grow to, with the other tools of the servers that it found.
const REPLY_BYTES: usize = 2600;
/// A reply without a hit lists every tool, if they take no more than this.
const MISS_BYTES: usize = 1200;
/// For the tools of one server.
const LISTING_BYTES: usize = 12_000;

/// A result for the model. An error is one too, so that the model can correct itself.
pub struct Answer;

impl Answer {
    pub fn text(text: &str) -> Json {
        json!({"content": [{"type": "text", "text": text}]}).into()
    }

    pub fn error(text: &str) -> Json {
        Self::text(text).with("isError", &Json::of(&true))
    }
}

pub struct Query {
    pub text: String,
    server: Option<usize>,
    limit: Option<usize>,
}

impl Surface {
    fn discoverable(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| tool.is_discoverable())
    }

    /// The tools, then the skills. Built on first use, which can take a moment.
    pub fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            Index::new(
                self.discoverable()
                    .map(|tool| Document::new(&tool.served_name, &tool.definition))
                    .chain(self.skills.skills.values().map(|skill| {
                        Document::new(
                            &skill.name,
                            &json!({"description": skill.description}).into(),
                        )
                    }))
                    .collect(),
            )
        })
    }

    fn server_named(&self, name: &str) -> Option<usize> {
        self.offers
            .iter()
            .position(|offer| offer.label() == name)
            .or_else(|| self.offers.iter().position(|offer| offer.name.eq_ignore_ascii_case(name)))
    }

    fn server_labels(&self) -> String {
        self.offers.iter().map(|offer| offer.label()).collect::<Vec<_>>().join(" ")
    }

    pub fn query(&self, arguments: &Members) -> Result<Query, String> {
        let text = arguments
            .string("query")
            .filter(|text| !text.trim().is_empty())
            .ok_or("search_tools needs a `query` string that says what the tool should do")?;
        let server = |name: String| {
            self.server_named(&name).ok_or_else(|| {
                format!("No server is named {name:.100}. Servers: {}", self.server_labels())
            })
        };
        let limit = arguments
            .present("limit")
            .and_then(|limit| limit.as_text().trim_matches('"').parse::<f64>().ok());
        Ok(Query {
            text: text::clip(&text, LONGEST_QUERY),
            server: arguments
                .string("server")
                .filter(|name| !name.is_empty())
                .map(server)
                .transpose()?,
            limit: limit.map(|limit| (limit as usize).clamp(1, MAX_RESULTS)),
        })
    }

    pub fn search(&self, query: &Query, similarities: Option<&[f32]>) -> Json {
        let tools: Vec<_> = self.discoverable().collect();
        let lists_tools = self.meta_tool(MetaTool::Describe.name()).is_some();
        let admits = |index: usize| match tools.get(index) {
            Some(tool) => lists_tools && query.server.is_none_or(|server| tool.server == server),
            None => query.server.is_none(),
        };
        let limit = query.limit.unwrap_or(DEFAULT_RESULTS);
        let found = self.index().rank(&query.text, similarities, limit, admits);
        let entry = |(place, &index): (usize, &usize)| match tools.get(index) {
            Some(tool) => (
                &tool.served_name,
                self.signature(tool, if place == 0 { Detail::Full } else { Detail::Brief }),
            ),
            None => {
                let skill = &self.skills.skills[index - tools.len()];
                (
                    &skill.name,
                    format!(
                        "[skill, for load_skill] {}",
                        text::clip(&skill.line(), if place == 0 { 600 } else { 200 })
                    ),
                )
            }
        };
        let (names, mut lines): (Vec<_>, Vec<_>) = found.iter().enumerate().map(entry).unzip();
        let hits: Vec<_> = found.iter().filter_map(|index| tools.get(*index).copied()).collect();
        let is_settled = query.limit.is_some()
            || hits.first().is_some_and(|it| [&it.name, &it.served_name].contains(&&query.text));
        if !lists_tools && lines.is_empty() {
            lines.push("No skill matches. Try other words.".to_owned());
        } else if lines.is_empty() {
            lines.extend(self.after_a_miss(query));
        } else if !is_settled {
            let servers = hits.iter().map(|tool| tool.server);
            let room = REPLY_BYTES.saturating_sub(lines.iter().map(String::len).sum());
            lines.extend(
                self.others(servers.collect(), &hits, room).map(|it| format!("Also:\n{it}")),
            );
        }
        // One English word in such a query may have matched by chance.
        if !hits.is_empty() && !is_in_latin_script(&query.text) {
            lines.push("If none of these fits, search again with English keywords.".to_owned());
        }
        if hits.first().is_some_and(|first| self.instructions_of(first.server).is_some()) {
            lines.push(
                "The first one's server has instructions; describe_tools gives them.".to_owned(),
            );
        }
        Answer::text(&lines.join("\n")).with_at(&[meta::KEY, meta::MATCHES], &Json::of(&names))
    }

    /// Some of the tools, in no order of merit, would only tempt the model to call the wrong one.
    fn after_a_miss(&self, query: &Query) -> Vec<String> {
        let is_asked = |tool: &&Tool| query.server.is_none_or(|server| server == tool.server);
        let deferred = self.discoverable().filter(|tool| tool.exposure == Exposure::Deferred);
        let all = self.signatures(deferred.filter(is_asked), Detail::Bare, MISS_BYTES);
        let servers = text::clip(&self.server_labels(), 1000);
        let again = format!(
            "Search again with other English keywords, or give describe_tools a server's name: {servers}"
        );
        match all {
            Some(all) => vec!["No tool matches those words. These are all:".to_owned(), all],
            None if is_in_latin_script(&query.text) => {
                let nearest = self.nearest(&query.text).map(|it| self.signature(it, Detail::Bare));
                let opening = "No tool matches those words. The nearest names:".to_owned();
                [opening].into_iter().chain(nearest).chain([again]).collect()
            }
            None => vec![format!("No tool matches those words. {again}")],
        }
    }

    /// The signatures of all but the `shown` tools, for each of these servers that fits whole.
    fn others(&self, servers: IndexSet<usize>, shown: &[&Tool], mut room: usize) -> Option<String> {
        let mut all = Vec::new();
        for server in servers {
            let is_new = |tool: &&Tool| {
                tool.exposure == Exposure::Deferred
                    && !shown.iter().any(|it| std::ptr::eq(*it, *tool))
            };
            if let Some(lines) =
                self.signatures(self.tools_of(server).filter(is_new), Detail::Bare, room)
            {
                room -= lines.len();
                all.extend((!lines.is_empty()).then_some(lines));
            }
        }
        (!all.is_empty()).then(|| all.join("\n"))
    }

    fn tools_of(&self, server: usize) -> impl Iterator<Item = &Tool> {
        self.discoverable().filter(move |tool| tool.server == server)
    }

    /// One a line. `None` if they take more than `room` bytes.
    fn signatures<'a>(
        &self,
        tools: impl Iterator<Item = &'a Tool>,
        detail: Detail,
        room: usize,
    ) -> Option<String> {
        let mut lines = String::new();
        for tool in tools {
            lines.extend([if lines.is_empty() { "" } else { "\n" }, &self.signature(tool, detail)]);
            (lines.len() <= room).then_some(())?;
        }
        Some(lines)
    }

    /// With as much of each tool as there is room for.
    fn listing(&self, server: usize) -> String {
        let fitting = |detail| self.signatures(self.tools_of(server), detail, LISTING_BYTES);
        fitting(Detail::Brief).or_else(|| fitting(Detail::Bare)).unwrap_or_else(|| {
            let call =
                |tool| self.name_to_call(tool) + &catalog::required(&tool.definition).outline;
            self.tools_of(server).map(call).collect::<Vec<_>>().join(" ")
        })
    }

    pub fn describe(&self, arguments: &Members) -> Json {
        let names = arguments.get("names").and_then(|names| match names.as_string() {
            Some(text) => serde_json::from_str(&text).ok().or_else(|| Some(IndexSet::from([text]))),
            None => names.decode::<IndexSet<String>>(),
        });
        let Some(names) = names.filter(|names| (1..=MAX_NAMES).contains(&names.len())) else {
            return Answer::error(&format!(
                "describe_tools needs `names`, a list of 1 to {MAX_NAMES} tool or server names"
            ));
        };
        let (mut parts, mut servers, mut unknown) = (Vec::new(), IndexSet::new(), 0);
        for name in &names {
            parts.push(
                match (
                    self.find(name),
                    self.server_named(name).filter(|_| self.tool(name).is_none()),
                ) {
                    (Ok(tool), None) => {
                        servers.insert(tool.server);
                        self.description(tool)
                    }
                    (_, Some(server)) => {
                        servers.insert(server);
                        unknown += usize::from(self.offers[server].catalog.is_none());
                        format!("Tools of {name}:\n{}", self.listing(server))
                    }
                    _ if name == "*" => format!("Servers: {}", self.server_labels()),

                    (Err(advice), None) => {
                        unknown += 1;
                        advice
                    }
                },
            );
        }
        parts.extend(servers.into_iter().filter_map(|server| self.instructions_of(server)));
        if unknown == names.len() {
            Answer::error(&parts.join("\n"))
        } else {
            Answer::text(&parts.join("\n"))
        }
    }

    /// An always-on server's are in the context already.
    fn instructions_of(&self, server: usize) -> Option<String> {
        let offer = Some(&self.offers[server]).filter(|_| self.modes[server] != Mode::AlwaysOn)?;
        Some(format!(
            "Instructions of {}:\n{}",
            offer.label(),
            offer.catalog.as_ref()?.identity.instructions()?
        ))
    }

    /// The tool that a model means: by its served name, or its own if no other has that. Otherwise
    /// the nearest names.
    pub fn find(&self, name: &str) -> Result<&Tool, String> {
        let found = self.tool(name).or_else(|| self.only_tool(|tool| tool.name == name));
        found.filter(|tool| tool.is_discoverable()).or_else(|| self.find_by_path(name)).ok_or_else(
            || {
                let nearest: Vec<_> =
                    self.nearest(name).map(|tool| self.name_to_call(tool)).collect();
                format!(
                    "No tool is named {}. Nearest: {}. Or use search_tools.",
                    text::clip(name, 100),
                    nearest.join(", ")
                )
            },
        )
    }

    pub(super) fn nearest(&self, name: &str) -> impl Iterator<Item = &Tool> {
        let name = text::clip(name, 100);
        let likeness = |tool: &Tool| {
            strsim::sorensen_dice(&name, &tool.served_name)
                .max(strsim::sorensen_dice(&name, &tool.name))
        };
        let mut nearest: Vec<_> = self.discoverable().map(|tool| (likeness(tool), tool)).collect();
        nearest.sort_by(|first, second| second.0.total_cmp(&first.0));
        nearest.into_iter().take(SUGGESTIONS).map(|(_, tool)| tool)
    }

    fn is_for_code(&self, tool: &Tool) -> bool {
        self.modes[tool.server] == Mode::Code && !self.is_ruled_apart(tool)
    }

    /// It is listed because the host rules otherwise on the meta-tool.
    fn is_ruled_apart(&self, tool: &Tool) -> bool {
        let route = MetaTool::calling_in(self.modes[tool.server]);
        tool.exposure == Exposure::Listed && !tool.is_ruled_like(route, &self.offers[tool.server])
    }

    fn name_to_call(&self, tool: &Tool) -> String {
        if self.is_for_code(tool) { self.script_path(tool) } else { tool.served_name.clone() }
    }

    fn mark(&self, tool: &Tool) -> &'static str {
        match () {
            () if self.is_ruled_apart(tool) => "[in your tool list; call it directly] ",
            () if tool.is_read_only && !self.is_for_code(tool) => "[read-only] ",
            () => "",
        }
    }

    pub(super) fn signature(&self, tool: &Tool, detail: Detail) -> String {
        let signature = catalog::signature(
            &self.name_to_call(tool),
            &tool.definition,
            detail,
            self.is_for_code(tool),
        );
        format!("{}{signature}", self.mark(tool))
    }

    fn description(&self, tool: &Tool) -> String {
        if self.is_for_code(tool) {
            return catalog::declaration(&self.script_path(tool), &tool.definition);
        }
        let members = compacted(&tool.definition).members();
        let shown = ["name", "description", "inputSchema"]
            .into_iter()
            .filter_map(|key| Some((key, members.present(key)?.clone())));
        format!("{}{}", self.mark(tool), Json::object(shown).compact())
    }
}

fn is_in_latin_script(text: &str) -> bool {
    text.chars().filter(|it| it.is_alphabetic()).all(|letter| letter < '\u{250}')
}
