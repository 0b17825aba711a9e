//! Removing from a schema what cannot affect it.

use std::collections::HashSet;

use serde_json::Value;

use crate::mcp::protocol::Json;

const CONTAINERS: [&str; 2] = ["$defs", "definitions"];
/// With these, a reference can reach a definition by other means than its path.
const INDIRECTIONS: [&str; 5] =
    ["\"$id\"", "\"$anchor\"", "\"$dynamicAnchor\"", "\"$dynamicRef\"", "\"$recursiveRef\""];

/// The tool without the definitions that its schemas never refer to.
pub fn compacted(tool: &Json) -> Json {
    ["inputSchema", "outputSchema"].into_iter().fold(tool.clone(), |tool, key| {
        match tool.get(key).and_then(|schema| without_unused(&schema)) {
            Some(schema) => tool.with(key, &schema),
            None => tool,
        }
    })
}

/// `None` if nothing can safely go.
fn without_unused(schema: &Json) -> Option<Json> {
    if !CONTAINERS.iter().any(|key| schema.mentions(key))
        || INDIRECTIONS.iter().any(|key| schema.mentions(key))
    {
        return None;
    }
    let (mut unvisited, mut used) =
        (vec![schema.without(&CONTAINERS).decode::<Value>()?], HashSet::new());
    let whole: Value = schema.decode()?;
    while let Some(value) = unvisited.pop() {
        match value {
            Value::Array(elements) => unvisited.extend(elements),
            Value::Object(members) => {
                if let Some(Value::String(reference)) = members.get("$ref") {
                    let mut path =
                        reference.strip_prefix('#').filter(|path| !path.contains('%'))?.split('/');
                    path.next().filter(|anchor| anchor.is_empty())?;
                    if let Some(container) =
                        path.next().filter(|container| CONTAINERS.contains(container))
                    {
                        let name = path.next()?.replace("~1", "/").replace("~0", "~");
                        if used.insert((container.to_owned(), name.clone())) {
                            unvisited.push(whole[container].get(&name)?.clone());
                        }
                    }
                }
                unvisited.extend(members.into_values());
            }
            _ => {}
        }
    }
    let prune = |schema: Json, container: &str| {
        let Some(all) = schema.get(container).filter(Json::is_object) else { return schema };
        let members = all.members();
        let is_used = |name: &str| used.contains(&(container.to_owned(), name.to_owned()));
        let kept: Vec<_> = members.iter().filter(|(name, _)| is_used(name)).collect();
        match kept.len() {
            0 => schema.without(&[container]),
            count if count == members.iter().count() => schema,
            _ => schema.with(
                container,
                &Json::object(kept.into_iter().map(|(name, it)| (name, it.clone()))),
            ),
        }
    };
    Some(CONTAINERS.into_iter().fold(schema.clone(), prune))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(reference: &str) -> Vec<String> {
        let definitions = json!({"a": {"items": {"$ref": "#/$defs/b~1c/x"}}, "b/c": {"$ref": "#/$defs/a"}, "unused": {"$ref": "#/$defs/a"}});
        let tool = compacted(&json!({"inputSchema": {"$defs": definitions, "properties": {"p": {"$ref": reference}}}}).into());
        tool.at(&["inputSchema", "$defs"]).map_or(Vec::new(), |all| {
            all.members().iter().map(|(name, _)| name.to_owned()).collect()
        })
    }

    #[test]
    fn only_what_no_reference_can_reach_is_removed() {
        assert_eq!(kept("#/$defs/a"), ["a", "b/c"]);
        assert_eq!(kept("#"), [""; 0]);
        for unclear in ["#anchor", "other.json#/$defs/a", "#/%24defs/a", "#/$defs"] {
            assert_eq!(kept(unclear).len(), 3, "{unclear}");
        }
    }
}
