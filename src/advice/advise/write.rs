//! A plan as a `ctxtax.toml`, a policy or a trial.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::ConfigChange;
use crate::hosts::files::{Environment, HostFile, HostKind, ServerList, Setup, to_toml};
use crate::settings::config::{Loaded, Policy};

/// `config` has the servers as their files gave them, with variables unexpanded.
pub fn config_text(plan: &ConfigChange, mut config: Value) -> Result<String> {
    write_into(&mut config, plan);
    to_toml(config)
}

fn write_into(config: &mut Value, plan: &ConfigChange) {
    config["mode"] = json!(plan.mode);
    config["filter"] = json!(plan.filter);
    config["compact"] = json!(plan.compact);
    if let Some(budget) = plan.budget {
        config["results"]["budget"] = json!(budget);
    }
    for server in servers_in(config).filter_map(Value::as_object_mut) {
        server.shift_remove("mode");
    }
    for (server, mode) in &plan.modes {
        if let Some(table) = config["servers"].get_mut(server) {
            table["mode"] = json!(mode);
        }
    }
    for (key, by_server) in [("pinned_tools", &plan.pinned), ("disabled_tools", &plan.disabled)] {
        for (server, tools) in &by_server.0 {
            let Some(table) = config["servers"].get_mut(server) else { continue };
            let earlier = table[key].as_array().cloned().unwrap_or_default();
            table[key] = earlier
                .into_iter()
                .chain(tools.iter().map(|tool| json!(tool)))
                .collect::<indexmap::IndexSet<_>>()
                .into_iter()
                .collect();
        }
    }
}

/// `policy` has the present one's settings. Advice for one host changes nothing for the others.
pub fn policy_text(
    plan: &ConfigChange,
    host: Option<HostKind>,
    mut policy: Value,
) -> Result<String> {
    // A trial of the same hosts goes, as both of its arms would now be alike.
    let in_trial = policy
        .pointer("/trial/hosts")
        .and_then(|it| serde_json::from_value::<Vec<HostKind>>(it.clone()).ok());
    if host.zip(in_trial).is_none_or(|(host, in_trial)| in_trial.contains(&host)) {
        policy.as_object_mut().map(|settings| settings.shift_remove("trial"));
    }
    policy["version"] = json!(Policy::FORMAT_VERSION);
    let settings = match host {
        Some(host) => &mut policy["hosts"][host.name()],
        None => &mut policy,
    };
    for server in plan.modes.keys().chain(plan.pinned.0.keys()).chain(plan.disabled.0.keys()) {
        if settings["servers"][server].is_null() {
            settings["servers"][server] = json!({});
        }
    }
    write_into(settings, plan);
    to_toml(policy)
}

/// The present `policy`, with the plan as the changed arm of a trial.
pub fn trial_text(
    plan: &ConfigChange,
    name: &str,
    host: Option<HostKind>,
    mut policy: Value,
) -> Result<String> {
    const PROFILE: &str = "advised";
    let mut profile = json!({
        "mode": plan.mode, "filter": plan.filter, "compact": plan.compact, "result_budget": plan.budget,
        "modes": plan.modes, "pinned_tools": plan.pinned, "disabled_tools": plan.disabled,
    });
    if let Some(settings) = profile.as_object_mut() {
        settings.retain(|_, value| !value.is_null() && *value != json!({}));
    }
    policy["version"] = json!(Policy::FORMAT_VERSION);
    policy["trial"] =
        json!({"name": name, "profile": PROFILE, "share": 0.5, "hosts": host.map(|host| [host])});
    policy["profiles"][PROFILE] = profile;
    to_toml(policy)
}

/// As the file gives them, with variables unexpanded. A `ctxtax.toml` brings its other settings too.
/// `folder` is where the new file goes, if that is known.
pub fn add_servers(
    path: &Path,
    folder: Option<&Path>,
    config: &mut Value,
    environment: &Environment,
) -> Result<()> {
    if path.is_dir()
        || crate::proxy::gather::is_instruction_file(path)
        || matches!(Loaded::read(path, environment)?, Loaded::OtherJson(_))
    {
        return Ok(());
    }
    let file = HostFile::read(path, None)?;
    if file.lists().is_empty() {
        let (mut settings, whole) =
            (file.json.decode::<Value>().unwrap_or_default(), std::path::absolute(path)?);
        if let Some(own) = whole.parent().filter(|own| Some(*own) != folder) {
            anchor(&mut settings, own);
        }
        for (key, value) in settings.as_object().cloned().unwrap_or_default() {
            match (config[&key].as_object_mut(), value) {
                (Some(earlier), Value::Object(more)) => earlier.extend(more),
                (_, value) => config[&key] = value,
            }
        }
        return Ok(());
    }
    let setup = Setup::of_file(file.clone(), environment);
    let workspace = setup.variables(&file, &ServerList::default()).workspace;
    for (name, server) in setup
        .checked_servers()?
        .into_iter()
        .filter(|(_, server)| server.enabled && server.obstacle.is_none())
    {
        config["servers"][name] = server.as_our_table(&workspace);
    }
    Ok(())
}

/// Makes a file's relative paths absolute, for a copy in another folder.
fn anchor(settings: &mut Value, folder: &Path) {
    let anchor = |path: &mut Value| {
        if let Some(relative) =
            path.as_str().filter(|it| !it.starts_with(['$', '~']) && !it.contains("://"))
        {
            *path = json!(folder.join(relative));
        }
    };
    for key in ["skills", "trusted_skills"] {
        settings.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().for_each(anchor);
    }
    for pointer in ["/ledger", "/results/store", "/listener/jwt/ca_file"] {
        if let Some(path) = settings.pointer_mut(pointer) {
            anchor(path);
        }
    }
    for (key, value) in servers_in(settings).filter_map(Value::as_object_mut).flatten() {
        let has_folder = value.as_str().is_some_and(|it| it.contains(std::path::is_separator));
        if ["cwd", "ca_file"].contains(&key.as_str()) || (key == "command" && has_folder) {
            anchor(value);
        }
    }
}

fn servers_in(config: &mut Value) -> impl Iterator<Item = &mut Value> {
    config
        .get_mut("servers")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|all| all.values_mut())
}
