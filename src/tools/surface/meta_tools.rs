//! The definitions of the meta-tools. Every word here is paid for on every turn.

use serde_json::json;

use super::directory::Directory;
use super::meta_tool::{MetaTool, skill_lines};
use super::{Exposure, Offer, Tool, View, directory};
use crate::account::directory::page_count;
use crate::mcp::protocol::Json;
use crate::settings::config::Mode;
use crate::tools::skills::Library;

pub(super) fn definitions(
    in_use: &[MetaTool],
    offers: &[Offer],
    skills: &Library,
    modes: &[Mode],
    tools: &[Tool],
    view: &View,
) -> Vec<(MetaTool, Json)> {
    let calls_by_name = in_use.contains(&MetaTool::Call);
    let Directory { pages, shows_arguments } =
        directory::write(offers, modes, tools, page_count(calls_by_name));
    let continued =
        |page: &String| if page.is_empty() { String::new() } else { format!(" More tools:{page}") };
    let text = json!({"type": "string"});
    let mut call =
        json!({"name": text, "arguments": {"type": "object", "additionalProperties": true}});
    let mut query = json!({"handle": text});
    let wishes = json!({"jq": text, "js": text, "grep": text, "context": {"type": "integer"}, "lines": text, "whole": {"type": "boolean"}});
    for (key, schema) in wishes.as_object().into_iter().flatten() {
        query[key] = schema.clone();
        if view.presentation.filter {
            call[key] = schema.clone();
        }
    }
    let filtering = match view.presentation.filter {
        true => {
            " A large result is held, unless you add `jq`, `js`, `grep`, `lines` or `whole` as in query_result."
        }
        false => "",
    };
    let explanation = if shows_arguments {
        " (with required arguments where shown; if those suffice, call at once)"
    } else {
        ""
    };
    let define = |tool: MetaTool| {
        match tool {
        MetaTool::Search if !in_use.contains(&MetaTool::Describe) => tool.define("Find skills by keywords.", json!({"query": text, "limit": {"type": "integer"}}), "query"),
        MetaTool::LoadSkill => {
            let listed = skill_lines(skills).unwrap_or_else(|| format!(" {}, which search_tools finds.", skills.skills.len()));
            tool.define(&format!("Read a skill before a task it fits, or one of its files. Skills:{listed}"), json!({"name": text, "file": text}), "name")
        }
        MetaTool::RunSkillScript => tool.define("Run a skill's script.", json!({"name": text, "script": text, "args": {"type": "array", "items": text}}), "name script"),
        MetaTool::ListResources => tool.define("List or search resources.", json!({"query": text, "cursor": text}), ""),
        MetaTool::ReadResource => tool.define("Read a resource or link.", json!({"uri": text}), "uri"),
        // A preview says the rest. With filters on, `call_tool` refers to the longer text.
        MetaTool::QueryResult if !view.presentation.filter => tool.define("Query a held result.", query.clone(), "handle"),
        MetaTool::Search => {
            let (runner, naming) = match calls_by_name {
                true => ("call_tool", if offers.len() > 1 { ", named server__tool" } else { "" }),
                false => ("run_code", ""),
            };
            tool.define(
                &format!("Find tools by English keywords; returns signatures for {runner}. Tools{naming}{explanation}:{}", pages[0]),
                json!({"query": text, "server": text, "limit": {"type": "integer"}}),
                "query",
            )
        }
        MetaTool::Describe => tool.define(
            &format!("Get tools' full schemas. A server's name gives its tools' signatures.{}", continued(&pages[1])),
            json!({"names": {"type": "array", "items": text}}),
            "names",
        ),
        MetaTool::Call => tool.define(&format!("Call a tool by name.{filtering}{}", continued(&pages[2])), call.clone(), "name"),
        MetaTool::CallReadOnly => tool.define("Like call_tool; prefer it for tools marked read-only.", call.clone(), "name"),
        MetaTool::RunCode => tool.define(
            "Run async JavaScript. `await tools.<server>.<tool>(args)` gives the result or throws; Promise.all runs calls in parallel. String(result) is its text, asData(result) its value if JSON, CSV, YAML or the like; `.raw(args)` gives all blocks. Only what you return or console.log comes back, images too. No files, network, timers or state.",
            json!({"code": text}),
            "code",
        ),
        MetaTool::QueryResult => tool.define(
            "Query a held result by its handle. Give one of: jq; js (an expression or body over the parsed `data` or raw `text`); grep (regex; gives whole records, or `context` lines); lines (\"1-40\"). `whole` gives up to 25,000 tokens at once.",
            query.clone(),
            "handle",
        ),
    }
    };
    let has_read_only =
        tools.iter().any(|tool| tool.exposure == Exposure::Deferred && tool.is_read_only);
    let listed = in_use.iter().filter(|&&tool| tool != MetaTool::CallReadOnly || has_read_only);
    listed.map(|&tool| (tool, define(tool))).collect()
}
