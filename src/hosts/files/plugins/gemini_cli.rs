//! Gemini CLI's extensions.

use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{export, fill, layer, members_of, read};
use crate::hosts::files::places::matching;
use crate::hosts::files::{HostFile, Layer, Scope, Setup, dotenv};

pub(super) fn find(setup: &Setup) -> Vec<Result<Vec<Layer>>> {
    let folders = matching(&setup.own_folder(), "extensions/*".as_ref());
    // Of two servers with one name, the first extension's wins.
    folders.iter().rev().filter(|it| it.is_dir()).map(|it| of_folder(setup, it)).collect()
}

fn of_folder(setup: &Setup, folder: &Path) -> Result<Vec<Layer>> {
    let install = read(&folder.join(".gemini-extension-install.json"))?;
    let linked = install["source"].as_str().filter(|_| install["type"] == "link");
    let root = linked.map_or_else(|| folder.to_owned(), PathBuf::from);
    let mut manifest = read(&root.join("gemini-extension.json"))?;
    let switches = read(&folder.with_file_name("extension-enablement.json"))?;
    let name = manifest["name"].as_str().unwrap_or_default().to_owned();
    if !manifest.is_object() || !is_enabled(&switches[&name]["overrides"], &setup.project) {
        return Ok(Vec::new());
    }
    let own = folder.join(".env");
    let own = own.is_file().then(|| dotenv::read(&own)).transpose()?.unwrap_or_default();
    let declared: Vec<_> = manifest["settings"].as_array().cloned().unwrap_or_default();
    let mut variables: Vec<_> = own.iter().map(|(name, it)| (name.as_str(), it.clone())).collect();
    let mut exported = variables.clone();
    exported.retain(|(name, _)| declared.iter().any(|setting| setting["envVar"] == *name));
    variables.extend([
        ("extensionPath", root.display().to_string()),
        ("workspacePath", setup.project.display().to_string()),
        ("pathSeparator", MAIN_SEPARATOR_STR.to_owned()),
        ("/", MAIN_SEPARATOR_STR.to_owned()),
    ]);
    fill(&mut manifest, &variables);
    let mut servers = members_of(manifest["mcpServers"].take());
    servers.values_mut().for_each(|entry| export(entry, &exported));

    let excluded = json!({"tools": {"exclude": manifest["excludeTools"]}});
    let mut rules = vec![HostFile::of_value(&root.join("excludeTools"), setup.host, excluded)];
    for path in matching(&root, "policies/*.toml".as_ref()) {
        rules.push(HostFile::read(&path, setup.host)?);
    }
    let rules = rules.into_iter().map(|file| Layer::of_rules(file, Scope::Plugin));
    Ok([layer(setup, &name, root, servers)].into_iter().chain(rules).collect())
}

/// The last rule for this folder wins. `!` disables, and a `*` at the end takes in subfolders.
fn is_enabled(overrides: &Value, project: &Path) -> bool {
    let mut rules = overrides.as_array().into_iter().flatten().filter_map(Value::as_str);
    let applies = |rule: &&str| match rule.trim_start_matches('!').strip_suffix('*') {
        Some(folder) => project.starts_with(folder),
        None => project == Path::new(rule.trim_start_matches('!')),
    };
    rules.rfind(applies).is_none_or(|rule| !rule.starts_with('!'))
}
