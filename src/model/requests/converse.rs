//! Amazon Bedrock's Converse.

use super::{Author, Item, Presence, Prompt, objects};
use crate::mcp::protocol::{Json, Members};

pub(super) fn read(body: &Members, prompt: &mut Prompt) -> Option<()> {
    let messages = body.get("messages").filter(|messages| messages.is_array())?;
    let at = |key, path: &[&str]| body.get(key)?.at(path);
    prompt.system.extend(objects(body.get("system")).filter_map(|block| block.string("text")));
    for tool in objects(at("toolConfig", &["tools"]).as_ref()) {
        prompt.has_provider_tools |= tool.get("systemTool").is_some();
        if let Some(specification) = tool.get("toolSpec") {
            prompt.define(None, &specification.members(), Presence::UpFront);
        }
    }
    prompt.forces_tool =
        ["any", "tool"].iter().any(|it| at("toolConfig", &["toolChoice", it]).is_some());
    let thinking = at("additionalModelRequestFields", &["thinking", "type"]);
    prompt.has_thinking_budget =
        thinking.and_then(|it| it.as_string()).as_deref() == Some("enabled");
    let schema = at("outputConfig", &["textFormat", "structure", "jsonSchema", "schema"]);
    prompt.output_schema = schema.and_then(|text| Json::parse(text.as_string()?).ok());
    for message in objects(Some(messages)) {
        prompt.messages += 1;
        prompt
            .items
            .extend(blocks(&message, Author::of_role(&message.string("role").unwrap_or_default())));
    }
    Some(())
}

fn blocks(holder: &Members, by: Author) -> impl Iterator<Item = Item> + use<> {
    let billed = objects(holder.get("content")).filter(|block| block.get("cachePoint").is_none());
    billed.map(move |block| read_block(&block, by).unwrap_or(Item::Unread))
}

fn read_block(block: &Members, by: Author) -> Option<Item> {
    if let Some(call) = block.get("toolUse") {
        let arguments = call.get("input").map(|it| it.compact()).unwrap_or_default();
        return Some(Item::Call {
            id: call.string("toolUseId")?,
            name: call.string("name")?,
            arguments,
        });
    }
    if let Some(result) = block.get("toolResult").map(Json::members) {
        let failed = result.string("status").as_deref() == Some("error");
        let parts = objects(result.get("content"));
        let parts =
            parts.map(|part| read_part(&part, Author::User).unwrap_or(Item::Unread)).collect();
        return Some(Item::Result { id: result.string("toolUseId")?, parts, failed });
    }
    read_part(block, by)
}

fn read_part(part: &Members, by: Author) -> Option<Item> {
    let text = part.string("text").or_else(|| Some(part.get("json")?.compact()));
    let image = || part.get("image")?.at(&["source", "bytes"])?.as_string();
    text.map(|text| Item::Text { text, by }).or_else(|| image().map(Item::Image))
}
