//! The counting rules: which parts of a definition or a result reach the model.

use serde::Serialize;

use super::{ImageFormula, Tokenizer};
use crate::mcp::protocol::{Json, Members};

/// A rough mean over JSON and prose, used only when there is no time to count.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DefinitionCost {
    pub tokens: u64,
    /// The description and the schema counted alone. Names and keys make up the rest.
    pub description: u64,
    pub schema: u64,
}

pub fn estimate(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

impl Tokenizer {
    pub fn count_json(self, json: &Json) -> u64 {
        self.count(&json.compact())
    }

    /// The compact JSON `{name, description, inputSchema}`, absent keys left out.
    pub fn count_definition(self, tool: &Json) -> u64 {
        let members = tool.members();
        let sent = ["name", "description", "inputSchema"].into_iter();
        self.count_json(&Json::object(
            sent.filter_map(|key| Some((key, members.present(key)?.clone()))),
        ))
    }

    pub fn split_definition(self, tool: &Json) -> DefinitionCost {
        let members = tool.members();
        DefinitionCost {
            tokens: self.count_definition(tool),
            description: self.count_member(&members, "description"),
            schema: members.present("inputSchema").map_or(0, |schema| self.count_json(schema)),
        }
    }

    /// The result of a tool call, a resource read or a prompt.
    pub fn count_result(self, result: &Json) -> u64 {
        self.count_result_with(result, ImageFormula::default())
    }

    pub fn count_result_with(self, result: &Json, formula: ImageFormula) -> u64 {
        let result = result.members();
        let list = |key| result.get(key).map(Json::elements).unwrap_or_default();
        let mut cost = ResultCost { formula, ..ResultCost::default() };
        for block in list("content") {
            self.add_block(&mut cost, &block);
        }
        for resource in list("contents") {
            self.add_resource(&mut cost, &resource.members());
        }
        for message in list("messages") {
            self.add_block(&mut cost, &message.get("content").unwrap_or(Json::NULL));
        }
        if cost.text == 0 {
            cost.text = result.present("structuredContent").map_or(0, |data| self.count_json(data));
        }
        cost.text + cost.images
    }

    fn add_block(self, cost: &mut ResultCost, json: &Json) {
        let block = json.members();
        match block.string("type").as_deref() {
            Some("text") => cost.text += self.count_member(&block, "text"),
            Some("image") => {
                cost.images += cost.formula.cost(&block.string("data").unwrap_or_default())
            }
            Some("resource") => self
                .add_resource(cost, &block.get("resource").map(Json::members).unwrap_or_default()),
            Some("resource_link") => {
                let parts = ["name", "uri", "description"].map(|key| block.string(key));
                cost.text += self.count(&parts.into_iter().flatten().collect::<Vec<_>>().join(" "));
            }
            _ => {}
        }
    }

    fn add_resource(self, cost: &mut ResultCost, resource: &Members) {
        cost.text += self.count_member(resource, "text");
        let is_image = resource.string("mimeType").is_some_and(|kind| kind.starts_with("image/"));
        if is_image && let Some(blob) = resource.string("blob") {
            cost.images += cost.formula.cost(&blob);
        }
    }

    fn count_member(self, members: &Members, key: &str) -> u64 {
        members.string(key).map_or(0, |text| self.count(&text))
    }
}

#[derive(Default)]
struct ResultCost {
    formula: ImageFormula,
    text: u64,
    images: u64,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ONE_PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

    #[test]
    fn structured_content_counts_only_without_text() {
        let tokenizer = Tokenizer::default();
        let cost = |content| {
            tokenizer.count_result(
                &json!({"content": content, "structuredContent": {"a": [1, 2]}}).into(),
            )
        };
        assert_eq!(cost(json!([{"type": "text", "text": "hello"}])), 1);
        assert_eq!(cost(json!([])), tokenizer.count(r#"{"a":[1,2]}"#));
    }

    #[test]
    fn binary_content_is_never_counted_as_base64() {
        let result = json!({"content": [
            {"type": "image", "data": ONE_PIXEL, "mimeType": "image/png"},
            {"type": "audio", "data": ONE_PIXEL, "mimeType": "audio/wav"},
            {"type": "resource", "resource": {"uri": "a:b", "text": "hello"}},
        ]});
        assert_eq!(Tokenizer::default().count_result(&result.into()), 255 + 1);
    }
}
