//! Images and sound in what a script gives. As text they would cost much, and show the model nothing.

use crate::mcp::protocol::Json;

const DEEPEST: usize = 16;

/// `text` with a short reference in the place of each such block, which is added to `blocks`.
pub fn take_media(text: &str, blocks: &mut Vec<Json>) -> String {
    let mut of_json = |text: &str| {
        let value = text.contains("\"mimeType\"").then(|| Json::parse(text.to_owned()).ok())??;
        let rest = without_media(&value, blocks, DEEPEST)?;
        Some(rest.as_string().unwrap_or_else(|| rest.compact()))
    };
    // The console has a value on each line.
    of_json(text).unwrap_or_else(|| {
        let lines = text.split('\n').map(|line| of_json(line).unwrap_or_else(|| line.to_owned()));
        lines.collect::<Vec<_>>().join("\n")
    })
}

/// `None` if it has none.
fn without_media(value: &Json, blocks: &mut Vec<Json>, depth: usize) -> Option<Json> {
    if depth == 0 || !value.mentions("\"mimeType\"") {
        return None;
    }
    if let Some((kind, block)) = as_block(value) {
        let place = blocks.iter().position(|it| *it == block).unwrap_or_else(|| {
            blocks.push(block);
            blocks.len() - 1
        });
        return Some(Json::of(&format!("({kind} {}, attached)", place + 1)));
    }
    let mut is_changed = false;
    let mut inner = |value: &Json| {
        let rest = without_media(value, blocks, depth - 1);
        is_changed |= rest.is_some();
        rest.unwrap_or_else(|| value.clone())
    };
    let rest = match value.is_array() {
        true => Json::array(&Vec::from_iter(value.elements().iter().map(&mut inner))),
        false => Json::object(value.members().iter().map(|(key, it)| (key, inner(it)))),
    };
    is_changed.then_some(rest)
}

/// An embedded resource has its bytes under `blob`.
fn as_block(value: &Json) -> Option<(&'static str, Json)> {
    let members = value.members();
    let media_type = members.string("mimeType")?;
    let kind = ["image", "audio"].into_iter().find(|kind| media_type.starts_with(kind))?;
    let data = members.get("data").or(members.get("blob"))?;
    let is_base64 = |text: String| {
        !text.is_empty()
            && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=".contains(&it))
    };
    let block =
        [("type", Json::of(kind)), ("data", data.clone()), ("mimeType", Json::of(&media_type))];
    data.as_string().is_some_and(is_base64).then(|| (kind, Json::object(block)))
}
