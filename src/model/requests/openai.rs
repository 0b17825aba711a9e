//! OpenAI Responses and Chat Completions.

use super::{
    Author, Definition, Form, HeldHistory, Item, Namespace, Presence, Prompt, objects,
    plain_content, qualified, texts,
};
use crate::mcp::protocol::{Json, Members};

/// Opens an MCP tool's section in the description of Codex's `exec`, where it does not defer.
const SECTION: &str = "\n### `mcp__";

pub(super) fn read_responses(body: &Members, prompt: &mut Prompt) -> Option<()> {
    let input = body.present("input")?;
    prompt.system.extend(body.string("instructions"));
    let held =
        body.present("conversation").and_then(|it| it.as_string().or_else(|| it.string("id")));
    prompt.continues = match held {
        Some(_) => Some(HeldHistory::OfConversation),
        None => body.string("previous_response_id").map(HeldHistory::UntilReply),
    };
    prompt.is_held = true;
    prompt.conversation = held.or_else(|| body.string("prompt_cache_key"));
    prompt.forces_tool = forces_tool(body);
    prompt.output_schema = body.get("text").and_then(|text| text.at(&["format", "schema"]));
    // A stored prompt is added by the provider.
    prompt.items.extend(body.present("prompt").map(|_| Item::Unread));
    prompt.messages += u64::from(input.is_string());
    define_all(body.get("tools"), None, Presence::UpFront, prompt);
    prompt.items.extend(input.as_string().map(Item::text));
    objects(Some(input)).for_each(|item| read_item(&item, prompt));
    Some(())
}

/// OpenAI charges for a search, but not for opening a page.
pub fn is_web_search(item: &Members) -> bool {
    let action = item.get("action").and_then(|action| action.string("type"));
    item.string("type").as_deref() == Some("web_search_call")
        && action.is_none_or(|it| it == "search")
}

fn forces_tool(body: &Members) -> bool {
    body.get("tool_choice").is_some_and(|it| it.is_object() || it.as_text() == "\"required\"")
}

fn define_all(
    tools: Option<&Json>,
    namespace: Option<&str>,
    presence: Presence,
    prompt: &mut Prompt,
) {
    for tool in objects(tools) {
        let (name, description) = (
            tool.string("name").unwrap_or_default(),
            tool.string("description").unwrap_or_default(),
        );
        if namespace.is_none() && tool.string("type").as_deref() == Some("namespace") {
            define_all(tool.get("tools"), Some(&name), presence, prompt);
            prompt.namespaces.push(Namespace { name, description });
        } else if name == "exec" && description.contains(SECTION) {
            let mut sections = description.split("\n### `").enumerate();
            prompt.tools.extend(sections.by_ref().map(|(index, text)| {
                let name =
                    if index == 0 { &name } else { text.split('`').next().unwrap_or_default() };
                Definition { name: name.to_owned(), form: Form::Text(text.to_owned()), presence }
            }));
        } else {
            // The model is still shown the name and the description of a deferred function outside a namespace.
            if namespace.is_none()
                && presence == Presence::UpFront
                && !name.is_empty()
                && tool.get("defer_loading").is_some_and(Json::is_true)
            {
                let form = Form::Text(format!("{name}: {description}"));
                prompt.tools.push(Definition { name, form, presence });
            }
            prompt.define(
                namespace,
                &tool.get("function").map_or_else(|| tool.clone(), Json::members),
                presence,
            );
        }
    }
}

pub(super) fn read_item(item: &Members, prompt: &mut Prompt) {
    let (kind, id) =
        (item.string("type").unwrap_or_default(), item.string("call_id").unwrap_or_default());
    match kind.as_str() {
        "additional_tools" => define_all(item.get("tools"), None, Presence::UpFront, prompt),
        "tool_search_output" => define_all(item.get("tools"), None, Presence::Loaded, prompt),
        "" | "message" => read_message(item, prompt),
        "mcp_list_tools" => {
            define_all(item.get("tools"), Some(&provider_server(item)), Presence::Loaded, prompt);
        }
        "mcp_call" => read_provider_call(item, prompt),
        "compaction" => {
            // It stands for all that came before, except what the user wrote.
            prompt
                .items
                .retain(|it| matches!(it, Item::Text { by: Author::User | Author::Host, .. }));
            prompt
                .items
                .extend([Item::Text { text: String::new(), by: Author::Summary }, Item::Unread]);
        }
        _ if kind.ends_with("_call_output") => {
            let parts = plain_content(item.get("output"), Author::User);
            prompt.items.push(Item::Result { id, parts, failed: false });
        }
        _ if kind.ends_with("_call") => {
            let name =
                item.string("name").unwrap_or_else(|| kind.trim_end_matches("_call").to_owned());
            let name = qualified(item.string("namespace").as_deref(), &name);
            let arguments =
                arguments(["arguments", "input", "action"].iter().find_map(|key| item.get(key)));
            prompt.items.push(Item::Call { id, name, arguments });
        }
        // Reasoning and references stand for more than they show.
        _ => {
            let shown = texts(plain_content(item.get("summary"), Author::Thinking)).collect();
            prompt.items.extend(
                (kind == "reasoning").then_some(Item::Text { text: shown, by: Author::Thinking }),
            );
            prompt.items.push(Item::Unread);
        }
    }
}

/// The namespace of a server that the provider calls itself.
fn provider_server(item: &Members) -> String {
    format!("mcp__{}", item.string("server_label").unwrap_or_default())
}

/// One item holds both the call and its result.
fn read_provider_call(item: &Members, prompt: &mut Prompt) {
    let id = item.string("id").unwrap_or_default();
    let name = qualified(Some(&provider_server(item)), &item.string("name").unwrap_or_default());
    let error = item.present("error");
    let text =
        error.or(item.present("output")).map(|it| it.as_string().unwrap_or_else(|| it.compact()));
    prompt.items.extend([
        Item::Call { id: id.clone(), name, arguments: arguments(item.get("arguments")) },
        Item::Result { id, parts: Vec::from_iter(text.map(Item::text)), failed: error.is_some() },
    ]);
}

/// A string that holds JSON, as a rule.
fn arguments(given: Option<&Json>) -> String {
    match given.and_then(Json::as_string) {
        Some(text) => Json::parse(text.clone()).map_or(text, |json| json.compact()),
        None => given.map(Json::compact).unwrap_or_default(),
    }
}

fn read_message(message: &Members, prompt: &mut Prompt) {
    let role = message.string("role").unwrap_or_default();
    let content = plain_content(message.get("content"), Author::of_role(&role));
    if matches!(role.as_str(), "system" | "developer")
        && prompt.items.is_empty()
        && prompt.continues.is_none()
    {
        prompt.messages += u64::from(!prompt.system.is_empty());
        prompt.system.extend(texts(content));
    } else {
        prompt.messages += u64::from(!content.is_empty());
        prompt.items.extend(content);
    }
}

pub(super) fn read_chat(body: &Members, prompt: &mut Prompt) -> Option<()> {
    let messages = body.get("messages").filter(|messages| messages.is_array())?;
    define_all(body.get("tools").or(body.get("functions")), None, Presence::UpFront, prompt);
    prompt.forces_tool = forces_tool(body);
    prompt.has_provider_tools |= body.present("web_search_options").is_some();
    prompt.output_schema =
        body.get("response_format").and_then(|it| it.at(&["json_schema", "schema"]));
    for message in objects(Some(messages)) {
        match message.string("tool_call_id") {
            Some(id) => {
                let parts = plain_content(message.get("content"), Author::User);
                prompt.items.push(Item::Result { id, parts, failed: false });
            }
            None => read_message(&message, prompt),
        }
        for call in objects(message.get("tool_calls")) {
            let function = call.get("function").map(Json::members).unwrap_or_default();
            let (id, name) = (
                call.string("id").unwrap_or_default(),
                function.string("name").unwrap_or_default(),
            );
            prompt.items.push(Item::Call {
                id,
                name,
                arguments: arguments(function.get("arguments")),
            });
        }
    }
    Some(())
}
