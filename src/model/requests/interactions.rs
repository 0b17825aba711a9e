//! Gemini's Interactions.

use super::{Author, HeldHistory, Item, Presence, Prompt, objects, plain_content, texts};
use crate::mcp::protocol::{Json, Members};

pub(super) fn read(body: &Members, prompt: &mut Prompt) -> Option<()> {
    let input = body.present("input")?;
    prompt.model = prompt.model.take().or_else(|| body.string("agent"));
    prompt.system.extend(body.string("system_instruction"));
    prompt.is_held = true;
    prompt.continues = body.string("previous_interaction_id").map(HeldHistory::UntilReply);
    objects(body.get("tools")).for_each(|tool| prompt.define(None, &tool, Presence::UpFront));
    prompt.items.extend(input.as_string().map(Item::text));
    prompt.messages += u64::from(input.is_string());
    let steps = if input.is_object() { vec![input.clone()] } else { input.elements() };
    steps.iter().for_each(|step| read_step(step, prompt));
    Some(())
}

/// A step, or one block of the user's content.
pub(super) fn read_step(json: &Json, prompt: &mut Prompt) {
    let step = json.members();
    let string = |key| step.string(key).unwrap_or_default();
    prompt.messages += 1;
    match string("type").as_str() {
        "function_call" => {
            let arguments = step.get("arguments").map(Json::compact).unwrap_or_default();
            prompt.items.push(Item::Call { id: string("id"), name: string("name"), arguments });
        }
        "function_result" => {
            let parts = match step.get("result") {
                Some(result) if result.is_object() => vec![Item::text(result.compact())],
                result => plain_content(result, Author::User),
            };
            let failed = step.get("is_error").is_some_and(Json::is_true);
            prompt.items.push(Item::Result { id: string("call_id"), parts, failed });
        }
        "thought" => {
            let text = texts(plain_content(step.get("summary"), Author::Thinking)).collect();
            prompt.items.extend([Item::Text { text, by: Author::Thinking }, Item::Unread]);
        }
        "model_output" => prompt.items.extend(plain_content(step.get("content"), Author::Model)),
        "user_input" => prompt.items.extend(plain_content(step.get("content"), Author::User)),
        _ => prompt.items.extend(plain_content(Some(&Json::array([json])), Author::User)),
    }
}
