//! A host's rules for single tools.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use wildmatch::WildMatch;

use super::{elements, members, strings};
use crate::hosts::files::agents::Agent;
use crate::hosts::files::{HostKind, HostServer, Layer, Rule, Ruling, Scope, Setup};
use crate::plumbing::text::plain_name;

/// Above what an entry says.
const RANK_OF_FILES: i64 = 10_000;

pub(super) fn apply(
    host: HostKind,
    setup: &Setup,
    layer: &Layer,
    name: &str,
    server: &mut HostServer,
) {
    let file = &layer.settings;
    match host {
        HostKind::ClaudeCode => claude_code(setup, layer, name, server),
        HostKind::Codex => hooks(file, name, server),
        HostKind::GeminiCli => {
            hooks(file, name, server);
            gemini_policies(layer, name, server);
            gemini_settings(setup, layer, name, server);
        }
        HostKind::OpenCode => opencode(file, name, server),
        HostKind::Cursor => cursor(file, name, server),
        HostKind::Zed => zed(file, name, server),
        HostKind::Kiro => kiro(file, name, server),
        HostKind::Amp => amp(file, name, server),
        HostKind::Goose => goose(file, name, server),
        HostKind::Continue => continue_cli(file, server),
        _ => {}
    }
}

/// The proxy has only lists, which cannot let one tool out of a refusal of many.
pub(super) fn bind_exceptions_to_refusals(server: &mut HostServer) {
    let rules = &server.rulings.0;
    let is_exception = |(place, rule): &(usize, &Rule)| {
        let overridden =
            rules.iter().enumerate().filter(|(other, it)| (it.rank, other) < (rule.rank, place));
        let mut refusals = overridden.filter(|(_, it)| it.ruling == Ruling::Refused);
        rule.ruling != Ruling::Refused
            && refusals.any(|(_, it)| {
                server.disabled_tools.contains(&it.tools)
                    && WildMatch::new(&it.tools).matches(&rule.tools)
            })
    };
    let exception = rules.iter().enumerate().find(is_exception).map(|(_, rule)| rule.tools.clone());
    server.binding_rules.extend(exception.map(|tools| format!("the exception for {tools:?}")));
}

impl HostServer {
    /// The lists are for a proxy that stands in for the host, as with `--config` and a host's file.
    fn add_rule(&mut self, tools: &str, ruling: Ruling, rank: i64) {
        match ruling {
            Ruling::Refused => self.disabled_tools.push(tools.to_owned()),
            Ruling::Asked => self.confirm_tools.push(tools.to_owned()),
            Ruling::Allowed | Ruling::Unruled => {}
        }
        self.rulings.0.push(Rule::new(tools, ruling, rank));
    }

    /// For a host whose strictest rule wins, wherever it stands.
    fn add_strict_rules(
        &mut self,
        tools: impl IntoIterator<Item = impl AsRef<str>>,
        ruling: Ruling,
    ) {
        tools
            .into_iter()
            .for_each(|tools| self.add_rule(tools.as_ref(), ruling, RANK_OF_FILES + ruling as i64));
    }
}

/// A rule of one agent cannot be carried, as the proxy does not know which agent calls.
pub(super) fn of_agent(host: HostKind, agent: &Agent, name: &str, server: &mut HostServer) {
    let own = if host == HostKind::OpenCode {
        plain_name(name)
    } else {
        format!("mcp__{}_", plain_name(name))
    };
    let is_rule = |word: &&String| {
        let is_whole_server = host != HostKind::OpenCode && own.strip_suffix('_') == Some(word);
        is_whole_server || (word.contains('_') && over_tools(word, &format!("{own}_")).is_some())
    };
    let rule = agent.words.iter().find(is_rule);
    server
        .binding_rules
        .extend(rule.map(|rule| format!("the rule for {rule:?} in {}", agent.path.display())));
}

/// What is left of a glob over `<prefix><tool>` for the tools of that prefix.
fn over_tools(glob: &str, prefix: &str) -> Option<String> {
    let after_star = || {
        let (start, rest) = glob.split_once('*').filter(|(start, _)| prefix.starts_with(start))?;
        // The star may also end inside the prefix, as in `mcp__*__delete`.
        let inside =
            (1..=rest.len()).rev().filter(|&end| rest.is_char_boundary(end)).find(|&end| {
                rest[..end].ends_with('_')
                    && WildMatch::new(&format!("{start}*{}", &rest[..end])).matches(prefix)
            });
        Some(inside.map_or_else(
            || format!("*{rest}"),
            |end| format!("*{}", rest[end..].trim_start_matches('*')),
        ))
    };
    glob.strip_prefix(prefix).map(str::to_owned).or_else(after_star)
}

/// A hook that picks tools by name would no longer see those behind `call_tool`.
fn hooks(file: &Value, name: &str, server: &mut HostServer) {
    // A wildcard in the place of the server and then part of a tool's name, as in `mcp__.*delete.*`.
    static OF_ANY_SERVER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(^|[|(^])(mcp_*)?(\.[*+]|\\w|\[)[^|]*[A-Za-z]{2}")
            .expect("the pattern is valid")
    });
    let picks = |matcher: &&str| {
        OF_ANY_SERVER.is_match(matcher)
            || (matcher.contains("mcp_") && matcher.contains(&plain_name(name)))
    };
    let hooks = members(&file["hooks"]).flat_map(|(_, hooks)| elements(hooks));
    let matchers = hooks.filter_map(|hook| hook["matcher"].as_str()).filter(picks);
    server.binding_rules.extend(matchers.map(|matcher| format!("the hook for {matcher:?}")));
}

fn claude_code(setup: &Setup, layer: &Layer, name: &str, server: &mut HostServer) {
    hooks(&layer.settings, name, server);
    let is_locked = setup.setting("/allowManagedPermissionRulesOnly").is_some_and(|it| *it == true);
    if is_locked && layer.scope != Scope::Managed {
        return;
    }
    let own = format!("mcp__{}", plain_name(name));
    let prefix = format!("{own}__");
    for (kind, ruling) in
        [("deny", Ruling::Refused), ("ask", Ruling::Asked), ("allow", Ruling::Allowed)]
    {
        for rule in strings(&layer.settings["permissions"][kind]) {
            let tool = rule.split('(').next().unwrap_or(rule);
            let glob = match ruling {
                _ if tool == own => Some("*".to_owned()),
                // It allows nothing by a wildcard in a server's name.
                Ruling::Allowed => tool.strip_prefix(&prefix).map(str::to_owned),
                _ => over_tools(tool, &prefix).filter(|_| tool.starts_with("mcp__") || tool == "*"),
            };
            match glob.filter(|_| ruling != Ruling::Allowed || setup.takes_allowances_of(layer)) {
                Some(glob) if tool == rule => server.add_strict_rules([glob], ruling),
                Some(_) => server.binding_rules.push(format!("permissions.{kind} {rule:?}")),
                None => {}
            }
        }
    }
}

fn of_gemini_server(rule: &str, name: &str) -> Option<String> {
    over_tools(rule, &format!("mcp_{name}_")).filter(|_| rule.starts_with("mcp_") || rule == "*")
}

/// A rule's rank is its file's tier in thousands, and then its priority.
fn gemini_policies(layer: &Layer, name: &str, server: &mut HostServer) {
    let tier = match layer.scope {
        Scope::Plugin => 2000,
        Scope::Managed => 5000,
        _ => 4000,
    };
    for rule in elements(&layer.settings["rule"]) {
        let named: Vec<_> = strings(&rule["toolName"]).collect();
        let own_name =
            |tool: &str| tool.strip_prefix(&format!("mcp_{name}_")).unwrap_or(tool).to_owned();
        let globs: Vec<_> = match rule["mcpName"].as_str() {
            Some(of) if of != name && of != "*" => continue,
            Some(_) if named.is_empty() => vec!["*".to_owned()],
            Some(_) => named.into_iter().map(own_name).collect(),
            None => named.into_iter().filter_map(|it| of_gemini_server(it, name)).collect(),
        };
        let ruling = match rule["decision"].as_str() {
            Some("allow") => Ruling::Allowed,
            Some("ask_user") => Ruling::Asked,
            _ => Ruling::Refused,
        };
        // "Always allow" writes the modes from the present one up.
        let is_always =
            ruling == Ruling::Allowed && strings(&rule["modes"]).any(|it| it == "default");
        let plain = ["mcpName", "toolName", "decision", "priority", "denyMessage", "deny_message"];
        let is_plain =
            |key: &String| plain.contains(&key.as_str()) || (key == "modes" && is_always);
        if members(rule).all(|(key, _)| is_plain(key)) {
            let rank = tier + rule["priority"].as_i64().unwrap_or(0).clamp(0, 999);
            globs.iter().for_each(|glob| server.add_rule(glob, ruling, rank));
        } else if !globs.is_empty() {
            server.binding_rules.push(format!(
                "the policy {} for {}",
                rule["decision"],
                globs.join(", ")
            ));
        }
    }
}

/// The ranks are the host's own priorities, in thousandths.
fn gemini_settings(setup: &Setup, layer: &Layer, name: &str, server: &mut HostServer) {
    let file = &layer.settings;
    // A stronger file's list takes the place of a weaker one's.
    let list = |pointer: &'static str| {
        let counts = setup.layer_with(pointer).is_some_and(|it| std::ptr::eq(it, layer));
        file.pointer(pointer).filter(|_| counts)
    };
    let names = |pointer| list(pointer).into_iter().flat_map(strings);
    if names("/mcp/allowed").any(|it| it == name || it == "*") {
        server.add_rule("*", Ruling::Allowed, 4100);
    }
    if list("/tools/core").is_some() {
        server.binding_rules.push("tools.core".to_owned());
    }
    for (pointer, ruling, rank) in [
        ("/tools/allowed", Ruling::Allowed, 4300),
        ("/tools/confirmationRequired", Ruling::Asked, 4350),
    ] {
        names(pointer)
            .filter_map(|it| of_gemini_server(it, name))
            .for_each(|it| server.add_rule(&it, ruling, rank));
    }
    // A bare name takes that tool from every server.
    let is_bare = |rule: &str| !rule.starts_with("mcp_") && !rule.contains('(');
    let excluded =
        |rule: &str| of_gemini_server(rule, name).or(is_bare(rule).then(|| rule.to_owned()));
    server
        .add_strict_rules(strings(&file["tools"]["exclude"]).filter_map(excluded), Ruling::Refused);
}

/// The last rule that matches wins.
fn opencode(file: &Value, name: &str, server: &mut HostServer) {
    let prefix = format!("{}_", plain_name(name));
    let everything = "*".to_owned();
    let blanket = Some((&everything, &file["permission"])).filter(|(_, action)| action.is_string());
    for (rule, action) in members(&file["tools"]).chain(blanket).chain(members(&file["permission"]))
    {
        let Some(glob) = over_tools(rule, &prefix) else { continue };
        let is_denied = *action == false || action == "deny";
        if !action.is_object() {
            let unrefused = if action == "ask" { Ruling::Asked } else { Ruling::Allowed };
            server.rulings.0.push(Rule::new(
                &glob,
                if is_denied { Ruling::Refused } else { unrefused },
                0,
            ));
        }
        if glob == "*" && !action.is_object() {
            server.disabled_tools.clear();
            server.confirm_tools.clear();
            server.enabled_tools = is_denied.then(Vec::new);
        }
        let is_exception =
            server.disabled_tools.iter().any(|denied| WildMatch::new(denied).matches(&glob));
        if is_denied {
            server.disabled_tools.extend((glob != "*").then_some(glob));
        } else if action.is_object() || is_exception {
            server.binding_rules.push(format!("the rule for {rule:?}"));
        } else {
            if let Some(enabled) = &mut server.enabled_tools {
                enabled.push(glob.clone());
            }
            server.confirm_tools.extend((action == "ask").then_some(glob));
        }
    }
    for (agent, settings) in members(&file["agent"]) {
        let rules = members(&settings["tools"]).chain(members(&settings["permission"]));
        let own = rules.filter(|(rule, _)| *rule != "*" && over_tools(rule, &prefix).is_some());
        server
            .binding_rules
            .extend(own.map(|(rule, _)| format!("agent {agent:?}'s rule for {rule:?}")));
    }
}

/// These hold in its command line and not in its editor, so the proxy cannot apply them.
fn cursor(file: &Value, name: &str, server: &mut HostServer) {
    let is_own = |rule: &&str| {
        let of = rule.strip_prefix("Mcp(").and_then(|it| it.split([':', ')']).next());
        of.is_some_and(|of| WildMatch::new(of).matches(name))
    };
    let denied = strings(&file["permissions"]["deny"]).filter(is_own);
    server.binding_rules.extend(denied.map(|rule| format!("permissions.deny {rule:?}")));
}

fn zed(file: &Value, name: &str, server: &mut HostServer) {
    let (agent, profiles) = (&file["agent"], &file["agent"]["profiles"]);
    let only = members(profiles)
        .next()
        .filter(|_| members(profiles).count() == 1)
        .map(|(only, _)| only.as_str());
    let chosen = agent["default_profile"].as_str().or(only).unwrap_or("write");
    let switches = members(&profiles[chosen]["context_servers"][name]["tools"]);
    let (on, off): (Vec<_>, Vec<_>) = switches.partition(|(_, is_on)| **is_on == true);
    server.disabled_tools.extend(off.into_iter().map(|(tool, _)| tool.clone()));
    if profiles[chosen]["enable_all_context_servers"] == false {
        server.enabled_tools = Some(on.into_iter().map(|(tool, _)| tool.clone()).collect());
    }
    let permissions = members(&agent["tool_permissions"]["tools"])
        .filter(|(tool, _)| tool.starts_with(&format!("mcp:{name}:")));
    server
        .binding_rules
        .extend(permissions.map(|(tool, _)| format!("the permission for {tool:?}")));
    let others = members(profiles)
        .filter(|(other, it)| *other != chosen && it["context_servers"][name].is_object());
    server
        .binding_rules
        .extend(others.map(|(other, _)| format!("the tool list of profile {other:?}")));
}

fn kiro(file: &Value, name: &str, server: &mut HostServer) {
    let rules = elements(&file["rules"]).chain(elements(&file["permissions"]["rules"]));
    for rule in rules.filter(|rule| rule["capability"] == "mcp") {
        let of_this_server = |pattern: &str| {
            let (of, tool) = pattern.split_once('/').unwrap_or((pattern, "*"));
            WildMatch::new(of).matches(name).then(|| tool.to_owned())
        };
        let globs = strings(&rule["match"]).filter_map(of_this_server);
        let ruling = match rule["effect"].as_str() {
            Some("allow") => Ruling::Allowed,
            Some("ask") => Ruling::Asked,
            _ => Ruling::Refused,
        };
        server.add_strict_rules(globs, ruling);
    }
}

fn amp(file: &Value, name: &str, server: &mut HostServer) {
    let prefix = format!("mcp__{}__", plain_name(name));
    let disabled = strings(&file["amp.tools.disable"]).filter_map(|it| over_tools(it, &prefix));
    server.disabled_tools.extend(disabled);
    for rule in elements(&file["amp.permissions"]) {
        let tool =
            rule["tool"].as_str().filter(|it| *it != "*" && over_tools(it, &prefix).is_some());
        server.binding_rules.extend(tool.map(|tool| format!("amp.permissions for {tool:?}")));
    }
}

fn goose(file: &Value, name: &str, server: &mut HostServer) {
    let prefix = format!("{}__", plain_name(name).to_lowercase());
    let tools = |key| {
        strings(&file["user"][key]).filter_map(|it| Some(it.strip_prefix(&prefix)?.to_owned()))
    };
    server.add_strict_rules(tools("never_allow"), Ruling::Refused);
    server.add_strict_rules(tools("ask_before"), Ruling::Asked);
    server.add_strict_rules(tools("always_allow"), Ruling::Allowed);
}

/// Its rules have tools' bare names. Those of its own tools start with a capital.
fn continue_cli(file: &Value, server: &mut HostServer) {
    let tools = |key| strings(&file[key]).filter(|it| !it.starts_with(char::is_uppercase));
    server.add_strict_rules(tools("exclude"), Ruling::Refused);
    server.add_strict_rules(tools("ask"), Ruling::Asked);
    server.add_strict_rules(tools("allow"), Ruling::Allowed);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_glob_over_full_names_becomes_one_over_tools() {
        for (glob, expected) in [
            ("mcp__s__get_*", Some("get_*")),
            ("mcp__*", Some("*")),
            ("mcp__s*", Some("*")),
            ("mcp__*__delete", Some("*delete")),
            ("mcp__*drop", Some("*drop")),
            ("mcp__other__*", None),
        ] {
            assert_eq!(super::over_tools(glob, "mcp__s__").as_deref(), expected, "{glob}");
        }
    }
}
