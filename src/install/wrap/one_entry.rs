//! Moving servers behind one entry, with a `ctxtax.toml` that carries the host's rules for them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::backup::{GeneratedConfig, WrappedEntry, entry_with};
use super::in_place::Staying;
use super::job::Servers;
use super::{Wrapping, carrying, merge, place_of};
use crate::hosts::files::wrapped::{self, ENTRY_NAME};
use crate::hosts::files::{
    ApprovalMode, EntryForm, HostFile, HostKind, HostServer, Scope, ServerList, to_toml,
    variable_names,
};
use crate::plumbing::{files, secrets};
use crate::settings::config::Mode;

const HEADING: &str =
    "# Written by `ctxtax wrap`. The proxy follows edits to modes and tool lists.\n";
/// Keys of an entry that the generated config accounts for.
const CARRIED: [&str; 31] = [
    "cmd",
    "envs",
    "env_keys",
    "uri",
    "name",
    "transport",
    "available_tools",
    "requestOptions",
    "apiKey",
    "type",
    "command",
    "args",
    "env",
    "environment",
    "env_vars",
    "cwd",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "enabled",
    "disabled",
    "enabled_tools",
    "includeTools",
    "disabled_tools",
    "excludeTools",
    "disabledTools",
    "description",
];
/// Keys that the one entry can take over, if every server has them alike.
const SHARED: [&str; 8] = [
    "trust",
    "timeout",
    "required",
    "alwaysLoad",
    "source",
    "default_tools_approval_mode",
    "startup_timeout_sec",
    "tool_timeout_sec",
];

/// A server moves only if the one entry gets the same ruling, by these keys or by a rule.
const APPROVALS: [&str; 2] = ["trust", "default_tools_approval_mode"];

/// The entry that an earlier wrap made for a list.
struct EarlierEntry<'a> {
    name: String,
    server: HostServer,
    config: &'a GeneratedConfig,
}

/// Gives the servers that cannot move, and that are wrapped in place instead.
pub(super) fn wrap(
    job: &mut Wrapping,
    list: &ServerList,
    written: Servers,
    mode: Mode,
) -> Result<Vec<Staying>> {
    let (mut servers, mut staying) = (Vec::new(), Vec::new());
    for (name, as_written) in &written {
        let server = job.setup.resolve(job.file, list, name, as_written.clone());
        match reason_to_stay(job, list, name, &server) {
            Some(reason) if job.wrapped_entry(list, name).is_some() => {
                job.remarks.push(format!("still wrapped in place: {name:?}: {reason}"));
                staying.push(Staying {
                    name: name.clone(),
                    written: as_written.clone(),
                    mode: None,
                });
            }
            Some(reason) => drop(job.leave(name, &reason)),
            None => servers.push((name.clone(), server)),
        }
    }
    let earlier = earlier_entry(job, list);
    let name = earlier.as_ref().map_or_else(|| free_name(job, list), |it| it.name.clone());
    let of_entry = earlier.as_ref().map(|it| it.server.approval_modes.clone()).unwrap_or_default();
    let carried = carrying::Approvals::sort_out(job, list, &name, of_entry, &mut servers);
    for (name, written) in
        written.into_iter().filter(|(name, _)| carried.staying.contains_key(name))
    {
        job.remarks
            .push(format!("wrapped in place, in this mode: {name:?}: {}", carried.staying[&name]));
        staying.push(Staying { name, written, mode: Some(mode) });
    }
    if mode != Mode::AlwaysOn && (!servers.is_empty() || !carried.staying.is_empty()) {
        job.remarks.extend(carrying::what_changes(job.file.host, mode));
    }
    if servers.is_empty() {
        return Ok(staying);
    }
    let config = config(job, config_text(job, list, &servers, mode)?, earlier.as_ref())?;
    let flags = ["--config", &config.path.to_string_lossy(), wrapped::FLAG];
    let command = job.proxy_command(&flags, None, earlier.as_ref().map(|it| &it.server))?;
    let mut entry = entry_for(job, &name, &command, &servers);
    carry_keys(job, list, &servers, &mut entry);
    keep_edits(job, &place_of(list, &name), &mut entry);
    job.editor.set(list, &name, &entry.into())?;
    for (moved, _) in &servers {
        job.editor.remove(list, moved)?;
        let moved_to = Some(config.path.clone());
        job.backup.entries.push(WrappedEntry { place: place_of(list, moved), moved_to });
    }
    let names: Vec<_> = servers.iter().map(|(name, _)| name.as_str()).collect();
    let needs = job.needs(&names, Some(mode), job.filters_behind_a_mode());
    // In OpenCode the last rule wins, so the one for all tools comes first.
    job.grants.extend(carried.grants);
    job.allow_harmless_meta_tools(list, &name, &carried.served, needs);
    job.backup.configs.push(config);
    if job.scope == Scope::Project {
        job.remarks
            .push(format!("{name:?} names a file on this machine, so do not commit the change"));
    }
    if name != ENTRY_NAME
        && job.setup.setting("/mcp/allowed").or(job.setup.setting("/allowedMcpServers")).is_some()
    {
        job.remarks
            .push(format!("add {name:?} to the allowed servers, or the host will not start it"));
    }
    Ok(staying)
}

/// The keys of the one entry at `place` that `wrap` would not have written so.
pub(super) fn keys_of_user(file: &HostFile, place: &[String]) -> Vec<String> {
    let form = EntryForm::of(file.host);
    let is_reference = |it: &Value| it.as_str().is_some_and(secrets::is_reference);
    let is_wraps = |key: &str, value: &Value| {
        [&*form.command, "args", "name", "env_vars", "env_keys"].contains(&key)
            || SHARED.contains(&key)
            || form.fixed.get(key) == Some(value)
            || (key == form.env
                && value.as_object().is_some_and(|it| it.values().all(is_reference)))
    };
    let entry: Map<_, _> = file.at(place).and_then(|it| it.decode()).unwrap_or_default();
    entry.into_iter().filter(|(key, value)| !is_wraps(key, value)).map(|(key, _)| key).collect()
}

fn earlier_entry<'a>(job: &Wrapping<'a>, list: &ServerList) -> Option<EarlierEntry<'a>> {
    job.earlier?.configs.iter().find_map(|config| {
        let name = entry_with(&config.path, job.as_wrapped, list)?;
        let (name, server) =
            job.as_wrapped.servers(list).ok()?.into_iter().find(|(key, _)| *key == name)?;
        Some(EarlierEntry { name, server, config })
    })
}

fn config(job: &Wrapping, text: String, earlier: Option<&EarlierEntry>) -> Result<GeneratedConfig> {
    let Some(GeneratedConfig { path, text: before, .. }) = earlier.map(|it| it.config) else {
        let path = job.backup.free_config_path(job.earlier);
        // `unwrap` keeps an edited config, but not the record of what was edited in it.
        ensure!(
            !files::read_text(&path).is_ok_and(|now| now != text),
            "{} has been edited, and was kept by `unwrap`; move it aside, and wrap again",
            path.display()
        );
        return Ok(GeneratedConfig { path, merged: text.clone(), text });
    };
    let edited = if path.exists() { files::read_text(path)? } else { before.clone() };
    let asked = [
        ("mode", json!(job.asked.mode)),
        ("filter", json!(job.asked.filter)),
        ("compact", json!(job.asked.compact)),
    ];
    let asked = asked
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, it)| (key.to_owned(), it));
    let merged = merge::merged(path, [before, &text, &edited], &asked.collect())?;
    Ok(GeneratedConfig { path: path.clone(), text, merged })
}

/// The keys and variables that the user has added to the one entry.
fn keep_edits(job: &Wrapping, place: &[String], entry: &mut Map<String, Value>) {
    let earlier: Map<_, _> =
        job.as_wrapped.at(place).and_then(|it| it.decode()).unwrap_or_default();
    for (key, value) in earlier {
        match (entry.get_mut(&key), value) {
            (None, value) => drop(entry.insert(key, value)),
            (Some(Value::Object(own)), Value::Object(more)) => own.extend(more),
            (Some(Value::Array(own)), Value::Array(mut more)) if key.starts_with("env_") => {
                more.retain(|it| !own.contains(it));
                own.extend(more);
            }
            _ => {}
        }
    }
}

/// What only works, or only holds, while the host itself reads the entry.
fn reason_to_stay(
    job: &Wrapping,
    list: &ServerList,
    name: &str,
    server: &HostServer,
) -> Option<String> {
    let entry = job.file.at(&place_of(list, name))?;
    let is_for_every_project = job.scope == Scope::User && list.project.is_none();
    // Projects' sections of one file do not override each other.
    let mut own_lists = job.file.lists();
    own_lists.retain(|list| job.file.at(&place_of(list, name)).is_some());
    let overrides = job.namesakes(name).next().is_some()
        || (own_lists.len() > 1 && own_lists[0].project.is_none());
    let reasons = [
        (!server.enabled, "it is disabled"),
        (
            entry.get("envFile").is_some() || entry.mentions("{file:") || entry.mentions("${{"),
            "the host reads a file for it",
        ),
        (
            is_for_every_project && entry.mentions("${workspaceFolder"),
            "it depends on the project that is open",
        ),
        (overrides, "it overrides, or is overridden by, an entry of the same name"),
    ];
    let plain =
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason.to_owned());
    let elsewhere = job.rules_in_other_projects(list, name);
    let mut binding =
        server.binding_rules.iter().chain(elsewhere.iter().flat_map(|it| &it.binding_rules));
    let rule = binding.next().map(|rule| format!("{rule} would no longer hold"));
    let unread = job
        .setup
        .ensure_all_read()
        .err()
        .map(|why| format!("a rule might no longer hold, as {why}"));
    server
        .obstacle
        .as_ref()
        .map(ToString::to_string)
        .or(plain)
        .or(server.keeps_name.clone())
        .or(rule)
        .or(unread)
}

/// Entries of one name in the user's file and a project's would hide each other.
fn free_name(job: &Wrapping, list: &ServerList) -> String {
    let stem = match job.scope {
        _ if list.project.is_some() => format!("{ENTRY_NAME}-local"),
        Scope::Project => format!("{ENTRY_NAME}-project"),
        _ => ENTRY_NAME.to_owned(),
    };
    let mut candidates =
        [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    candidates.find(|name| job.file.at(&place_of(list, name)).is_none()).unwrap_or_default()
}

fn config_text(
    job: &Wrapping,
    list: &ServerList,
    servers: &[(String, HostServer)],
    mode: Mode,
) -> Result<String> {
    let workspace = job.setup.variables(job.file, list).workspace;
    let table = |(name, server): &(String, HostServer)| {
        // The host's rules for asking are read as they stand, by each proxy.
        let mut table =
            HostServer { confirm_tools: Vec::new(), ..server.clone() }.as_our_table(&workspace);
        if matches!(job.file.host, Some(HostKind::Codex | HostKind::GeminiCli)) {
            let mut modes = server.approval_modes.clone();
            modes.entry("*".to_owned()).or_insert(ApprovalMode::Auto);
            table["host_approvals"] = json!(modes);
        }
        (name.clone(), table)
    };
    let (tables, filter) = (Map::from_iter(servers.iter().map(table)), job.filters_behind_a_mode());
    let config = json!({"mode": mode, "filter": filter, "compact": job.options.compact == Some(true), "servers": tables});
    Ok(format!("{HEADING}{}", to_toml(config)?))
}

/// Some hosts give a server only the variables that its entry names.
fn entry_for(
    job: &Wrapping,
    name: &str,
    command: &[String],
    servers: &[(String, HostServer)],
) -> Map<String, Value> {
    let mut names = BTreeSet::new();
    for (_, server) in servers {
        let single = [&server.command, &server.cwd, &server.url].into_iter().flatten();
        let values =
            single.chain(&server.args).chain(server.env.values()).chain(server.headers.values());
        names.extend(
            values
                .flat_map(|value| variable_names(value))
                .chain(server.passed_variables.iter().map(String::as_str)),
        );
    }
    // It is there anyway, and VS Code would append it to itself.
    names.remove("PATH");
    let form = EntryForm::of(job.file.host);
    let mut entry = Map::from_iter(form.has_name.then(|| ("name".to_owned(), json!(name))));
    entry.extend(form.launching(command));
    if let Some(reference) = form.reference.as_ref().filter(|_| !names.is_empty()) {
        let env = names.iter().map(|name| (*name, reference.replace("NAME", name)));
        entry.insert(form.env.clone(), env.collect());
    }
    if let Some(key) = &form.passed {
        let own = job.passed_variables();
        entry.insert(key.clone(), own.iter().map(String::as_str).chain(names).collect());
    } else if job.file.host == Some(HostKind::Goose) {
        // It takes these from its keyring, and fails on one that is not there.
        let keys = BTreeSet::from_iter(servers.iter().flat_map(|(_, it)| &it.passed_variables));
        entry.insert("env_keys".to_owned(), json!(keys));
    }
    entry
}

fn carry_keys(
    job: &mut Wrapping,
    list: &ServerList,
    servers: &[(String, HostServer)],
    entry: &mut Map<String, Value>,
) {
    let written = |(name, _): &(String, HostServer)| {
        job.file.at(&place_of(list, name)).and_then(|it| it.decode()).unwrap_or_default()
    };
    let entries: Vec<Map<String, Value>> = servers.iter().map(written).collect();
    for ((name, _), keys) in servers.iter().zip(&entries) {
        for (key, value) in keys.iter().filter(|(key, _)| !CARRIED.contains(&key.as_str())) {
            let has_only_approvals = |rules: &Map<String, Value>| {
                rules
                    .values()
                    .filter_map(Value::as_object)
                    .flat_map(Map::keys)
                    .all(|it| it == "approval_mode")
            };
            if SHARED.contains(&key.as_str())
                && entries.iter().all(|other| other.get(key) == Some(value))
            {
                entry.insert(key.clone(), value.clone());
            } else if !(APPROVALS.contains(&key.as_str())
                || (key == "tools" && value.as_object().is_none_or(has_only_approvals)))
            {
                job.remarks.push(format!("not carried: {name:?}: its key `{key}`"));
            }
        }
    }
}
