//! What the model is sent of an attachment.

use crate::mcp::protocol::{Json, Members};
use crate::model::requests::{Author, Item, Prompt};

/// What older versions say before the list of tasks, which they do not log.
const TASK_REMINDER_TOKENS: usize = 110;

/// A kind is the host's own word. Anything else could be content.
pub(super) fn reminder_name(kind: &str) -> &str {
    if kind.len() <= 40 && kind.chars().all(|it| it.is_ascii_lowercase() || it == '_') {
        kind
    } else {
        ""
    }
}

/// Newer versions log it as `rendered`. For the others it is made up of the fields, with the markers that the host uses.
pub(super) fn texts(row: &Members, kind: &str) -> Vec<Item> {
    let Some(rendered) = row.get("rendered") else {
        let text = row.get("attachment").and_then(|attachment| from_fields(attachment, kind));
        return Vec::from_iter(
            text.filter(|text| !text.is_empty()).map(|text| Item::Text { text, by: Author::Host }),
        );
    };
    let contents = rendered.elements().into_iter().filter_map(|message| message.get("content"));
    let mut items = Vec::from_iter(
        contents.flat_map(|content| Prompt::of_blocks(&content, Author::Host).items),
    );
    // A system message is sent without the wrapper.
    for item in items.iter_mut().filter(|_| row.string("renderedRole").as_deref() == Some("system"))
    {
        if let Item::Text { text, .. } = item {
            *text = text
                .trim_start_matches("<system-reminder>\n")
                .trim_end_matches("\n</system-reminder>")
                .to_owned();
        }
    }
    items
}

fn from_fields(attachment: &Json, kind: &str) -> Option<String> {
    let lines = |key| Some(attachment.get(key)?.decode::<Vec<String>>()?.join("\n"));
    let file = |file: &Json| {
        let remark = if file.string("type").as_deref() == Some("User") { " (global)" } else { "" };
        Some(format!(
            "Contents of {}{remark}:\n{}\n",
            file.string("path")?,
            file.string("content")?
        ))
    };
    let hook = |text: String| {
        Some(format!("{} hook success: {text}", attachment.string("hookEvent")?))
            .filter(|_| !text.is_empty())
    };
    match kind {
        "skill_listing" => {
            Some(format!("The following skills are available\n{}", attachment.string("content")?))
        }
        "agent_listing_delta" => Some(format!("Available agent types\n{}", lines("addedLines")?)),
        "deferred_tools_delta" => Some(format!(
            "The following deferred tools are now available\n{}",
            lines("addedNames")?
        )),
        "instructions" => {
            Some(attachment.get("files")?.elements().iter().filter_map(file).collect())
        }
        "nested_memory" => file(&attachment.get("content")?),
        "invoked_skills" => {
            let skill = |it: &Json| {
                Some(format!("### Skill: {}\n{}\n", it.string("name")?, it.string("content")?))
            };
            Some(attachment.get("skills")?.elements().iter().filter_map(skill).collect())
        }
        "hook_additional_context" => hook(lines("content")?),
        "hook_success"
            if ["SessionStart", "UserPromptSubmit"]
                .contains(&&*attachment.string("hookEvent")?) =>
        {
            hook(attachment.string("content")?)
        }
        "edited_text_file" => attachment.string("snippet"),
        "queued_command" => attachment.string("prompt"),
        "file" => attachment.at(&["content", "file", "content"])?.as_string(),
        "plan_file_reference" => attachment.string("planContent"),
        "selected_lines_in_ide" | "directory" => attachment.string("content"),
        "diagnostics" => {
            let all = attachment
                .get("files")?
                .elements()
                .into_iter()
                .filter_map(|it| it.get("diagnostics"));
            Some(
                all.flat_map(|it| it.elements())
                    .filter_map(|it| Some(it.string("message")? + "\n"))
                    .collect(),
            )
        }
        "task_reminder" | "todo_reminder" => {
            let tasks = attachment
                .get("content")?
                .elements()
                .into_iter()
                .filter_map(|it| it.string("subject").or_else(|| it.string("content")));
            Some(" a".repeat(TASK_REMINDER_TOKENS) + &Vec::from_iter(tasks).join("\n"))
        }
        _ => None,
    }
}
