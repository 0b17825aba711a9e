//! A request to any of the model APIs, in one form.

mod anthropic;
mod converse;
mod gemini;
mod interactions;
mod openai;

use std::collections::HashSet;

pub use openai::is_web_search;

use super::api::Api;
use crate::mcp::protocol::{Json, Members};

#[derive(Default)]
pub struct Prompt {
    pub model: Option<String>,
    pub system: Vec<String>,
    pub tools: Vec<Definition>,
    pub namespaces: Vec<Namespace>,
    pub items: Vec<Item>,
    /// Those that are no system prompt. For OpenAI, those that are neither a call nor a result.
    pub messages: u64,
    pub forces_tool: bool,
    pub has_thinking_budget: bool,
    pub output_schema: Option<Json>,
    /// It has a tool that the provider runs, and whose definition and results it may bill unseen.
    pub has_provider_tools: bool,
    /// The conversation's id, where the body has one.
    pub conversation: Option<String>,
    /// The provider may hold this request and its reply for the next one.
    pub is_held: bool,
    /// What the provider clears of old calls, if it does.
    pub clearing: Clearing,
    /// The provider holds the history before `items`.
    pub continues: Option<HeldHistory>,
}

#[derive(Default)]
pub struct Clearing {
    spared_tools: Vec<String>,
    clears_arguments: bool,
}

pub enum HeldHistory {
    UntilReply(String),
    /// All of [`Prompt::conversation`].
    OfConversation,
}

pub struct Namespace {
    pub name: String,
    pub description: String,
}

#[derive(Clone)]
pub struct Definition {
    /// With its namespace in front.
    pub name: String,
    pub form: Form,
    pub presence: Presence,
}

#[derive(Clone)]
pub enum Form {
    /// The compact JSON `{name, description, inputSchema}`.
    Function(String),
    /// A section of another tool's description.
    Text(String),
    /// The same JSON, of a tool that the provider defines.
    OfProvider(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// In the cached prefix.
    UpFront,
    Deferred,
    /// Found by a search, and put into the history.
    Loaded,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Author {
    User,
    /// A system or developer message.
    Host,
    Model,
    /// The model's thinking, as far as the request shows it.
    Thinking,
    /// The provider's summary of an earlier history.
    Summary,
}

pub enum Item {
    Text {
        text: String,
        by: Author,
    },
    /// In Base64.
    Image(String),
    Call {
        id: String,
        name: String,
        arguments: String,
    },
    Result {
        id: String,
        /// Texts and images.
        parts: Vec<Item>,
        failed: bool,
    },
    /// Something that the provider bills and we cannot count, such as a PDF or hidden thinking.
    Unread,
}

impl Prompt {
    /// `None` if the body is not a request of that API.
    pub fn read(api: Api, path: &str, body: &Members) -> Option<Self> {
        let model = Api::model_in(path).or_else(|| body.string("model"));
        let mut prompt = Self { model, ..Self::default() };
        match api {
            Api::Anthropic => anthropic::read(body, &mut prompt),
            Api::Converse => converse::read(body, &mut prompt),
            Api::Responses => openai::read_responses(body, &mut prompt),
            Api::Chat => openai::read_chat(body, &mut prompt),
            Api::Gemini => gemini::read(body, &mut prompt),
            Api::Interactions => interactions::read(body, &mut prompt),
        }?;
        Some(prompt)
    }

    /// What a reply adds to a history that the provider holds.
    pub fn of_output<'a>(api: Api, output: impl IntoIterator<Item = &'a Json>) -> Self {
        let mut prompt = Self::default();
        for item in output {
            match api {
                Api::Responses => openai::read_item(&item.members(), &mut prompt),
                Api::Interactions => interactions::read_step(item, &mut prompt),
                _ => anthropic::read_block(item, Author::Model, &mut prompt),
            }
        }
        prompt
    }

    /// What a provider did itself during a reply: it may call MCP servers, and search for tools.
    pub fn of_provider_work(api: Api, output: &[Json]) -> Self {
        let is_its_own = |kind: String| kind.starts_with("mcp_") || kind == "tool_search_output";
        Self::of_output(
            api,
            output.iter().filter(|item| item.string("type").is_some_and(is_its_own)),
        )
    }

    /// Adds the definitions that it has not loaded already.
    pub fn load(&mut self, definitions: impl IntoIterator<Item = Definition>) {
        let mut known = HashSet::<_>::from_iter(self.loaded().map(|tool| tool.name.clone()));
        self.tools.extend(definitions.into_iter().filter(|tool| known.insert(tool.name.clone())));
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Definition> {
        self.tools.iter().filter(|tool| tool.presence == Presence::Loaded)
    }

    /// The provider has emptied the results of so many of the oldest calls.
    pub fn clear_calls(&mut self, count: usize) {
        let Clearing { spared_tools, clears_arguments } = &self.clearing;
        let mut cleared = HashSet::new();
        for item in &mut self.items {
            match item {
                Item::Call { id, name, arguments }
                    if cleared.len() < count && !spared_tools.contains(name) =>
                {
                    cleared.insert(id.clone());
                    if *clears_arguments {
                        arguments.clear();
                    }
                }
                Item::Result { id, parts, .. } if cleared.contains(id) => parts.clear(),
                _ => {}
            }
        }
    }

    /// The content of one of Anthropic's messages.
    pub fn of_blocks(content: &Json, by: Author) -> Self {
        let mut prompt = Self::default();
        prompt.items.extend(content.as_string().map(|text| Item::Text { text, by }));
        content.elements().iter().for_each(|block| anthropic::read_block(block, by, &mut prompt));
        prompt
    }

    /// Anthropic's `system` and `tools`, where a deferred tool is only sent once it has been loaded.
    pub fn of_loaded_tools(system: Option<&Json>, tools: Option<&Json>) -> Self {
        let mut prompt = Self {
            system: texts(plain_content(system, Author::User)).collect(),
            ..Self::default()
        };
        for tool in objects(tools) {
            let is_loaded = tool.get("defer_loading").is_some_and(Json::is_true);
            prompt.define(
                None,
                &tool,
                if is_loaded { Presence::Loaded } else { Presence::UpFront },
            );
        }
        prompt
    }

    /// A list of definitions in the form of any API.
    pub fn of_definitions(tools: Option<&Json>) -> Self {
        let mut prompt = Self::default();
        for tool in objects(tools) {
            prompt.define(
                None,
                &tool.get("function").map_or(tool.clone(), Json::members),
                Presence::UpFront,
            );
        }
        prompt
    }

    /// One item of the Responses API.
    pub fn of_item(item: &Members) -> Self {
        // With an item before it, a developer's message is not taken for the system prompt.
        let mut prompt = Self { items: vec![Item::Unread], ..Self::default() };
        openai::read_item(item, &mut prompt);
        prompt
    }

    fn define(&mut self, namespace: Option<&str>, tool: &Members, presence: Presence) {
        let keys = ["input_schema", "parameters", "parametersJsonSchema", "parameters_json_schema"];
        let schema = keys.iter().find_map(|key| tool.present(key).cloned());
        let schema = schema.or_else(|| tool.get("inputSchema")?.get("json"));
        let kind = tool.string("type");
        let is_own = kind.as_deref().is_none_or(|kind| matches!(kind, "function" | "custom"));
        let name = tool.string("name").or(kind).unwrap_or_default();
        let sent = [
            ("name", Some(Json::of(&name))),
            ("description", tool.present("description").cloned()),
            ("inputSchema", schema),
        ];
        let sent =
            Json::object(sent.into_iter().filter_map(|(key, it)| Some((key, it?)))).compact();
        let is_deferred =
            presence == Presence::UpFront && tool.get("defer_loading").is_some_and(Json::is_true);
        self.has_provider_tools |= !is_own;
        self.tools.push(Definition {
            name: qualified(namespace, &name),
            form: if is_own { Form::Function(sent) } else { Form::OfProvider(sent) },
            presence: if is_deferred { Presence::Deferred } else { presence },
        });
    }
}

impl Author {
    pub fn of_role(role: &str) -> Self {
        match role {
            "assistant" | "model" => Self::Model,
            "system" | "developer" => Self::Host,
            _ => Self::User,
        }
    }

    pub fn is_model(self) -> bool {
        !matches!(self, Self::User | Self::Host)
    }
}

impl Form {
    pub fn text(&self) -> &str {
        let (Self::Function(text) | Self::Text(text) | Self::OfProvider(text)) = self;
        text
    }
}

impl Item {
    /// A call and its result have their tool's name for an id.
    pub fn of_gemini_part(part: &Members) -> Option<Self> {
        gemini::read_part(part, Author::User)
    }

    /// Content that is a string, or blocks of text and images.
    pub fn of_content(content: &Json) -> Vec<Self> {
        plain_content(Some(content), Author::User)
    }

    pub fn text(text: String) -> Self {
        Self::Text { text, by: Author::User }
    }
}

fn qualified(namespace: Option<&str>, name: &str) -> String {
    match namespace.filter(|namespace| *namespace != "functions") {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name.to_owned(),
    }
}

/// The objects in an array.
fn objects(array: Option<&Json>) -> impl Iterator<Item = Members> + use<> {
    array.map(Json::elements).unwrap_or_default().into_iter().map(|element| element.members())
}

/// Content that is a string, or blocks of text and images.
fn plain_content(content: Option<&Json>, by: Author) -> Vec<Item> {
    let text = |text| Item::Text { text, by };
    let block = |block: Members| {
        let url =
            || block.get("image_url").and_then(|url| url.as_string().or_else(|| url.string("url")));
        let kind = block.string("type").unwrap_or_default();
        let data =
            || block.get("source").map_or_else(|| block.string("data"), |it| it.string("data"));
        let image = || (kind == "image").then(data)?;
        let from_url = || Some(url()?.split_once("base64,")?.1.to_owned());
        let read =
            block.string("text").map(text).or_else(|| image().or_else(from_url).map(Item::Image));
        // A reference is counted as the definition that it loads.
        read.or((kind != "tool_reference").then_some(Item::Unread))
    };
    match content.and_then(Json::as_string) {
        Some(whole) => vec![text(whole)],
        None => objects(content).filter_map(block).collect(),
    }
}

fn texts(items: Vec<Item>) -> impl Iterator<Item = String> {
    items
        .into_iter()
        .filter_map(|item| if let Item::Text { text, .. } = item { Some(text) } else { None })
}
