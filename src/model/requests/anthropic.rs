//! Anthropic Messages.

use super::{Author, Clearing, HeldHistory, Item, Presence, Prompt, objects, plain_content, texts};
use crate::mcp::protocol::{Json, Members};

pub(super) fn read(body: &Members, prompt: &mut Prompt) -> Option<()> {
    let messages = body.get("messages").filter(|messages| messages.is_array())?;
    prompt.system.extend(texts(plain_content(body.get("system"), Author::User)));
    objects(body.get("tools")).for_each(|tool| prompt.define(None, &tool, Presence::UpFront));
    let user =
        body.get("metadata").and_then(|metadata| Json::parse(metadata.string("user_id")?).ok());
    prompt.conversation = user.and_then(|user| user.string("session_id"));
    let kind = |key| body.get(key).and_then(|it| it.string("type")).unwrap_or_default();
    prompt.forces_tool = matches!(kind("tool_choice").as_str(), "any" | "tool");
    prompt.has_thinking_budget = kind("thinking") == "enabled";
    let format = body.get("output_config").and_then(|it| it.get("format"));
    prompt.output_schema =
        format.as_ref().or(body.get("output_format")).and_then(|it| it.get("schema"));
    prompt.has_provider_tools |= objects(body.get("mcp_servers")).next().is_some();
    prompt.is_held = body.present("thread").is_some();
    prompt.continues = body
        .get("thread")
        .and_then(|it| it.string("previous_message_id"))
        .map(HeldHistory::UntilReply);
    let edits = body.get("context_management").and_then(|it| it.get("edits"));
    for edit in objects(edits.as_ref())
        .filter(|it| it.string("type").is_some_and(|it| it.starts_with("clear_tool_uses")))
    {
        prompt.clearing = Clearing {
            spared_tools: edit.get("exclude_tools").and_then(Json::decode).unwrap_or_default(),
            clears_arguments: edit.get("clear_tool_inputs").is_some_and(Json::is_true),
        };
    }
    for message in objects(Some(messages)) {
        prompt.messages += 1;
        let (content, by) =
            (message.get("content"), Author::of_role(&message.string("role").unwrap_or_default()));
        match content.filter(|content| content.is_array()) {
            Some(blocks) => {
                blocks.elements().iter().for_each(|block| read_block(block, by, prompt))
            }
            None => prompt.items.extend(plain_content(content, by)),
        }
    }
    Some(())
}

pub(super) fn read_block(json: &Json, by: Author, prompt: &mut Prompt) {
    let block = json.members();
    let (kind, string) =
        (block.string("type").unwrap_or_default(), |key| block.string(key).unwrap_or_default());
    if kind.ends_with("tool_use") {
        // The provider's own MCP connector names the server apart.
        let name = block
            .string("server_name")
            .map_or_else(|| string("name"), |server| format!("mcp__{server}__{}", string("name")));
        let arguments = block.get("input").map(Json::compact).unwrap_or_default();
        prompt.items.push(Item::Call { id: string("id"), name, arguments });
    } else if kind.ends_with("tool_result") {
        let content = block.get("content");
        if json.mentions("tool_reference") {
            let of_search = content.and_then(|content| content.get("tool_references"));
            let references = objects(of_search.as_ref().or(content));
            references.for_each(|it| load(it.string("tool_name"), prompt));
        }
        let failed = block.get("is_error").is_some_and(Json::is_true);
        let parts = match content.filter(|content| content.is_object()) {
            // The result of one of the provider's own tools.
            Some(_) => vec![Item::Unread],
            None => plain_content(content, Author::User),
        };
        prompt.items.push(Item::Result { id: string("tool_use_id"), parts, failed });
    } else if kind == "tool_addition" {
        match block.get("tool").and_then(|tool| tool.get("definition")) {
            Some(inline) => prompt.define(None, &inline.members(), Presence::Loaded),
            None => load(block.get("tool").and_then(|tool| tool.string("name")), prompt),
        }
    } else if kind == "compaction" {
        // The provider drops all that comes before a summary. One that failed has no text.
        if let Some(text) = block.string("content") {
            (prompt.items, prompt.messages) = (vec![Item::Text { text, by: Author::Summary }], 1);
        }
    } else if kind.ends_with("thinking") {
        // The text is at most a summary. What is billed is sealed in the signature.
        prompt
            .items
            .extend([Item::Text { text: string("thinking"), by: Author::Thinking }, Item::Unread]);
    } else if kind == "text" {
        prompt.items.push(Item::Text { text: string("text"), by });
    } else {
        let text = block
            .get("source")
            .filter(|source| source.string("type").as_deref() == Some("text"))
            .and_then(|it| it.string("data"));
        match text {
            Some(text) => prompt.items.push(Item::text(text)),
            None => prompt.items.extend(plain_content(Some(&Json::array([json])), by)),
        }
    }
}

/// A deferred definition is in context from where a reference to it stands.
fn load(name: Option<String>, prompt: &mut Prompt) {
    let named = prompt.tools.iter_mut().filter(|tool| Some(&tool.name) == name.as_ref());
    let deferred = named.filter(|tool| tool.presence == Presence::Deferred);
    deferred.for_each(|tool| tool.presence = Presence::Loaded);
}
