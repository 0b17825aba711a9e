//! Gemini's `generateContent`. Its keys may be written in either of two cases.

use super::{Author, Item, Presence, Prompt, objects};
use crate::mcp::protocol::{Json, Members};

fn either<'a>(members: &'a Members, keys: [&str; 2]) -> Option<&'a Json> {
    keys.iter().find_map(|key| members.present(key))
}

pub(super) fn read(body: &Members, prompt: &mut Prompt) -> Option<()> {
    // The Code Assist service puts the request inside another.
    let inner = body.get("request").map(Json::members);
    let body = inner.as_ref().unwrap_or(body);
    let contents = body.get("contents").filter(|contents| contents.is_array())?;
    let system = either(body, ["systemInstruction", "system_instruction"])
        .and_then(|system| system.get("parts"));
    prompt.system.extend(objects(system.as_ref()).filter_map(|part| part.string("text")));
    let groups =
        body.get("tools").map(|it| if it.is_object() { Json::array([it]) } else { it.clone() });
    for group in objects(groups.as_ref()) {
        for (key, tools) in group.iter().filter(|(_, tools)| !tools.is_null()) {
            prompt.has_provider_tools |= !key.starts_with("function");
            objects(Some(tools)).for_each(|tool| prompt.define(None, &tool, Presence::UpFront));
        }
    }
    for content in objects(Some(contents)) {
        prompt.messages += 1;
        let by = Author::of_role(&content.string("role").unwrap_or_default());
        for part in objects(content.get("parts")) {
            prompt.items.push(read_part(&part, by).unwrap_or(Item::Unread));
            let thinking = either(&part, ["thoughtSignature", "thought_signature"]);
            prompt.items.extend(thinking.map(|_| Item::Unread));
        }
    }
    prompt.items.extend(either(body, ["cachedContent", "cached_content"]).map(|_| Item::Unread));
    Some(())
}

/// Ids are optional, and a result names its tool, so the name serves as the id.
pub(super) fn read_part(part: &Members, by: Author) -> Option<Item> {
    if let Some(call) = either(part, ["functionCall", "function_call"]) {
        let name = call.string("name")?;
        return Some(Item::Call {
            id: name.clone(),
            name,
            arguments: call.get("args").map(|it| it.compact()).unwrap_or_default(),
        });
    }
    if let Some(result) = either(part, ["functionResponse", "function_response"]).map(Json::members)
    {
        let response = result.get("response")?;
        let members = response.members();
        let only_text = members
            .iter()
            .next()
            .filter(|_| members.iter().count() == 1)
            .and_then(|(_, only)| only.as_string());
        let images = objects(result.get("parts")).map(|part| image(&part).unwrap_or(Item::Unread));
        let parts = [Item::text(only_text.unwrap_or_else(|| response.compact()))]
            .into_iter()
            .chain(images)
            .collect();
        let failed = members.present("error").is_some();
        return Some(Item::Result { id: result.string("name")?, parts, failed });
    }
    part.string("text").map(|text| Item::Text { text, by }).or_else(|| image(part))
}

fn image(part: &Members) -> Option<Item> {
    let inline = either(part, ["inlineData", "inline_data"])?.members();
    either(&inline, ["mimeType", "mime_type"])?
        .as_string()
        .filter(|kind| kind.starts_with("image/"))?;
    inline.string("data").map(Item::Image)
}
