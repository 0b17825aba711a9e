//! Claude Code's plugins.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{export, fill, layer, members, read, servers_of};
use crate::hosts::files::places::matching;
use crate::hosts::files::{HostFile, Layer, Scope, Setup};
use crate::plumbing::text::plain_name;

const MANIFEST: &str = ".claude-plugin/plugin.json";

pub(super) fn find(setup: &Setup) -> Vec<Result<Vec<Layer>>> {
    let switches = setup.settings_at("/enabledPlugins").flat_map(members);
    let mut switches: indexmap::IndexMap<_, _> = switches.collect();
    switches.retain(|_, is_on| **is_on != false);
    let installed = switches.into_keys().map(|id| installed(setup, id));

    let among_skills = matching(&setup.own_folder(), &Path::new("skills/*").join(MANIFEST));
    let among_skills = among_skills.iter().filter(|path| path.is_file());
    let among_skills = among_skills.filter_map(|path| Some(path.ancestors().nth(2)?.to_owned()));
    let named =
        setup.variable("CLAUDE_CODE_PLUGIN_DIRS").into_iter().flat_map(std::env::split_paths);
    let loose = among_skills.chain(named).map(|root| {
        let name = root.file_name().unwrap_or_default().to_string_lossy().into_owned();
        of_folder(setup, root, &name, &Value::Null)
    });
    installed.chain(loose).collect()
}

fn folder(setup: &Setup) -> PathBuf {
    let moved = setup.environment.given("CLAUDE_CODE_PLUGIN_CACHE_DIR");
    moved.map_or_else(|| setup.own_folder().join("plugins"), PathBuf::from)
}

/// `id` is `name@marketplace`. A plugin that is enabled and not installed has no servers yet.
fn installed(setup: &Setup, id: &str) -> Result<Vec<Layer>> {
    let (name, market) = id.split_once('@').unwrap_or((id, ""));
    let markets = read(&folder(setup).join("known_marketplaces.json"))?;
    let location = markets[market]["installLocation"].as_str().map(Path::new);
    let offers = location.map(|it| read(&it.join(".claude-plugin/marketplace.json")));
    let offers = offers.transpose()?.unwrap_or_default();
    let mut offers = offers["plugins"].as_array().into_iter().flatten();
    let offer = offers.find(|offer| offer["name"] == name).unwrap_or(&Value::Null);

    let registry = read(&folder(setup).join("installed_plugins.json"))?;
    let installs = &registry["plugins"][id];
    let installs = installs.as_array().map_or(std::slice::from_ref(installs), Vec::as_slice);
    let applies = |install: &&Value| {
        install["projectPath"].as_str().is_none_or(|it| setup.project.starts_with(it))
    };
    let copy = installs.iter().rfind(applies).and_then(|it| it["installPath"].as_str());
    // A marketplace in a local folder is used where it lies.
    let is_local = markets[market]["source"]["source"] == "directory";
    let in_place = location.zip(offer["source"].as_str()).filter(|_| is_local);
    let Some(root) = in_place.map(|(market, path)| market.join(path)).or(copy.map(Into::into))
    else {
        return Ok(Vec::new());
    };
    root.read_dir()
        .with_context(|| format!("cannot read the plugin {id} in {}", root.display()))?;
    of_folder(setup, root, id, &offer["mcpServers"])
}

fn of_folder(setup: &Setup, root: PathBuf, id: &str, offered: &Value) -> Result<Vec<Layer>> {
    let manifest = read(&root.join(MANIFEST))?;
    let name = manifest["name"].as_str().or(id.split('@').next()).unwrap_or(id);
    let data = folder(setup).join("data").join(plain_name(&id.replace('@', "-")));
    let variables = [
        ("CLAUDE_PLUGIN_ROOT", root.display().to_string()),
        ("CLAUDE_PLUGIN_DATA", data.display().to_string()),
        ("CLAUDE_PROJECT_DIR", setup.project.display().to_string()),
    ];
    let parts = [".mcp.json".into(), offered.clone(), manifest["mcpServers"].clone()];
    let mut servers = servers_of(&Value::Array(parts.into()), &root)?;
    for entry in servers.values_mut() {
        fill(entry, &variables);
        export(entry, &variables);
    }
    // The host drops a plugin's server if another runs the same command.
    let others = setup.servers();
    servers.retain(|_, entry| {
        let args = entry.get("args").cloned().unwrap_or(Value::Array(Vec::new()));
        !others.values().map(|it| &it.server).any(|other| {
            let is_same = other.command.as_ref().is_some_and(|it| entry["command"] == *it);
            other.enabled && is_same && args == Value::from(other.args.clone())
        })
    });
    let named = servers.into_iter().map(|(key, entry)| (format!("plugin:{name}:{key}"), entry));
    let servers = named.collect();
    let mut layers = hooks(setup, &root, &manifest["hooks"])?;
    layers.push(layer(setup, name, root, servers));
    Ok(layers)
}

/// `given` is the manifest's: hooks, a file of them, or a list of either.
fn hooks(setup: &Setup, root: &Path, given: &Value) -> Result<Vec<Layer>> {
    let usual = Value::from("hooks/hooks.json");
    let parts =
        given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice).iter().chain([&usual]);
    let mut layers = Vec::new();
    for part in parts {
        let part = part.as_str().map_or(Ok(part.clone()), |path| read(&root.join(path)))?;
        if part.is_object() {
            let settings = json!({"hooks": part.get("hooks").unwrap_or(&part)});
            layers.push(Layer::of_rules(
                HostFile::of_value(root, setup.host, settings),
                Scope::Plugin,
            ));
        }
    }
    Ok(layers)
}
