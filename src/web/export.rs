//! The Meter's settings as a `ctxtax.toml`: the config as it stands, with only what the user changed.
//!
//! Whoever may see the page must not learn a credential, so every argument, variable and header becomes a variable.

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::account::{Plan, ToolCost, ToolSet};
use crate::hosts::files::to_toml;
use crate::plumbing::{secrets, text};
use crate::settings::config::{DEFAULT_BUDGET, Mode};

/// Each is `None`, or empty, where the user left things as they stand.
pub(super) struct Changes {
    pub mode: Option<Mode>,
    pub filter: Option<bool>,
    pub enabled: ToolSet,
    pub disabled: ToolSet,
    pub skills_in_prompt: Option<bool>,
}

/// For where there is no file, and only the ledger tells how the servers were served.
pub(super) fn config_of(served: &Plan) -> Value {
    let mode = served.modes.values().next().copied().unwrap_or_default();
    let mut config =
        json!({"mode": mode, "filter": served.filter, "compact": served.compact, "servers": {}});
    if let Some(budget) = served.budget.filter(|budget| *budget != DEFAULT_BUDGET) {
        config["results"]["budget"] = json!(budget);
    }
    for (server, own) in &served.modes {
        config["servers"][server] = json!({
            "mode": Some(own).filter(|own| **own != mode),
            "pinned_tools": served.pinned.0.get(server),
            "disabled_tools": served.disabled.0.get(server),
        });
    }
    config
}

/// `off` are those of the `tools` that `config` leaves off.
pub(super) fn changed<'a>(
    mut config: Value,
    changes: &Changes,
    off: &ToolSet,
    tools: impl Iterator<Item = &'a ToolCost>,
) -> Result<String> {
    let mut notes = IndexSet::new();
    for (key, value) in [
        ("mode", json!(changes.mode)),
        ("filter", json!(changes.filter)),
        ("skills_in_prompt", json!(changes.skills_in_prompt)),
    ] {
        if !value.is_null() {
            config[key] = value;
        }
    }
    if changes.skills_in_prompt.is_some()
        && config["skills"].is_null()
        && config["trusted_skills"].is_null()
    {
        config["skills"] = json!(["./skills"]);
        notes.insert("Put your skills in ./skills.".to_owned());
    }
    for server in tools.map(|tool| &tool.server).collect::<IndexSet<_>>() {
        let table = &mut config["servers"][server];
        if table["command"].is_null() && table["url"].is_null() {
            table["command"] = json!(server);
            notes.insert("Fill in each server's command.".to_owned());
        }
        let of_server =
            |set: &ToolSet| Vec::from_iter(set.0.get(server).into_iter().flatten().cloned());
        let still_off = of_server(&off.clone().without(&changes.enabled));
        of_server(&changes.disabled).iter().for_each(|tool| disable(table, tool));
        for glob in
            of_server(&changes.enabled).iter().flat_map(|tool| enable(table, tool, &still_off))
        {
            let note = format!(
                "{glob:?} in the disabled_tools of {server:?} is now a list of names, so new tools that match it will be on."
            );
            notes.insert(text::printable(&note));
        }
    }
    let servers = config.get_mut("servers").and_then(Value::as_object_mut).into_iter().flatten();
    let mut had_secrets = false;
    for (server, table) in servers {
        table.as_object_mut().filter(|_| changes.mode.is_some()).map(|it| it.shift_remove("mode"));
        had_secrets |= withhold_secrets(server, table);
    }
    if withhold_own_secrets(&mut config) || had_secrets {
        notes.insert("Values that may be secret are now variables; set them.".to_owned());
    }
    Ok(String::from_iter(notes.iter().map(|note| format!("# {note}\n"))) + &to_toml(config)?)
}

fn names_in(list: &Value) -> Option<Vec<String>> {
    serde_json::from_value(list.clone()).ok()
}

fn matches(glob: &str, tool: &str) -> bool {
    WildMatch::new(glob).matches(tool)
}

/// An allow-list stays one, so that no tool which is added later comes on.
fn disable(table: &mut Value, tool: &str) {
    if let Some(mut allowed) = names_in(&table["enabled_tools"]) {
        allowed.retain(|name| name != tool);
        table["enabled_tools"] = json!(allowed);
        if !allowed.iter().any(|glob| matches(glob, tool)) {
            return;
        }
    }
    let denied = names_in(&table["disabled_tools"]).unwrap_or_default();
    table["disabled_tools"] = denied.iter().map(String::as_str).chain([tool]).collect();
}

/// Gives the globs that had to be spelled out.
fn enable(table: &mut Value, tool: &str, still_off: &[String]) -> Vec<String> {
    if let Some(allowed) =
        names_in(&table["enabled_tools"]).filter(|all| !all.iter().any(|glob| matches(glob, tool)))
    {
        table["enabled_tools"] = allowed.iter().map(String::as_str).chain([tool]).collect();
    }
    let Some(denied) = names_in(&table["disabled_tools"]) else { return Vec::new() };
    let (mut in_the_way, kept): (Vec<_>, Vec<_>) =
        denied.into_iter().partition(|glob| matches(glob, tool));
    let spelled_out =
        still_off.iter().filter(|other| in_the_way.iter().any(|glob| matches(glob, other)));
    table["disabled_tools"] = json!(kept.iter().chain(spelled_out).collect::<IndexSet<_>>());
    in_the_way.retain(|glob| glob != tool);
    in_the_way
}

fn variable(name: &str) -> Value {
    json!(format!("${{{}}}", text::plain_name(name).replace('-', "_").to_uppercase()))
}

fn is_reference(value: &Value) -> bool {
    value.as_str().is_some_and(secrets::is_reference)
}

/// Outside the servers' tables. Whether there were any.
fn withhold_own_secrets(config: &mut Value) -> bool {
    let before = config.clone();
    let callers = before["callers"].as_object().into_iter().flatten();
    let tokens = callers
        .map(|(name, _)| format!("/callers/{}/token", name.replace('~', "~0").replace('/', "~1")));
    let always = tokens.chain(
        ["/listener/token", "/listener/hash_users", "/embeddings/api_key"].map(str::to_owned),
    );
    let has_secret = |pointer: &&str| {
        before
            .pointer(pointer)
            .and_then(Value::as_str)
            .is_some_and(|it| it.contains("://") && secrets::origin_of(it).contains(secrets::MASK))
    };
    let addresses = ["/ledger", "/results/store", "/embeddings/url"].into_iter().filter(has_secret);
    for pointer in always.chain(addresses.map(str::to_owned)) {
        if let Some(value) = config.pointer_mut(&pointer).filter(|it| !is_reference(it)) {
            *value = variable(&pointer[1..]);
        }
    }
    *config != before
}

/// Whether there were any. Nothing tells a secret from another value, so all go.
fn withhold_secrets(server: &str, table: &mut Value) -> bool {
    let before = table.clone();
    if let Some(secret) = table.pointer_mut("/oauth/client_secret").filter(|it| !is_reference(it)) {
        *secret = variable(&format!("{server}_client_secret"));
    }
    for (key, prefix) in [("env", String::new()), ("headers", format!("{server}_"))] {
        let values = table.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten();
        values
            .filter(|(_, value)| !is_reference(value))
            .for_each(|(name, value)| *value = variable(&format!("{prefix}{name}")));
    }
    for (key, shown) in
        [("url", secrets::origin_of as fn(&str) -> String), ("command", secrets::program_of)]
    {
        let hides = |value: &&mut Value| {
            !is_reference(value)
                && value.as_str().is_some_and(|it| shown(it).contains(secrets::MASK))
        };
        if let Some(value) = table.get_mut(key).filter(hides) {
            *value = variable(&format!("{server}_{key}"));
        }
    }
    // The demo's servers are ctxtax's own, and its export should run as it is.
    let arguments = table.get_mut("args").filter(|it| **it != json!(["demo-server", server]));
    let arguments = arguments.and_then(Value::as_array_mut).into_iter().flatten();
    for (number, argument) in (1..).zip(arguments).filter(|(_, it)| !is_reference(it)) {
        *argument = variable(&format!("{server}_argument_{number}"));
    }
    *table != before
}
