//! Codex's plugins.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{export, fill, layer, members, read, servers_of};
use crate::hosts::files::places::matching;
use crate::hosts::files::{Layer, Setup};

const PORTABLE_MANIFEST: &str = "plugin.json";
const MANIFESTS: [&str; 4] = [
    ".codex-plugin/plugin.json",
    ".claude-plugin/plugin.json",
    ".cursor-plugin/plugin.json",
    PORTABLE_MANIFEST,
];

pub(super) fn find(setup: &Setup) -> Vec<Result<Vec<Layer>>> {
    let ids = setup.settings_at("/plugins").flat_map(members).map(|(id, _)| id);
    let ids: indexmap::IndexSet<_> = ids.collect();
    let is_on = |id: &&String| {
        setup.setting(&format!("/plugins/{id}/enabled")).is_none_or(|it| *it != false)
    };
    let plugin = |id: &String| Some(of_folder(setup, id, newest_version(setup, id)?));
    ids.into_iter().filter(is_on).filter_map(plugin).collect()
}

/// `id` is `name@marketplace`.
fn newest_version(setup: &Setup, id: &str) -> Option<PathBuf> {
    let (name, market) = id.split_once('@')?;
    let versions =
        matching(&setup.own_folder().join("plugins/cache").join(market).join(name), "*".as_ref());
    versions.into_iter().filter(|path| path.is_dir()).max_by_key(|path| {
        let version = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let numbers: Vec<u64> = version.split('.').map_while(|it| it.parse().ok()).collect();
        (version == "local", numbers)
    })
}

fn of_folder(setup: &Setup, id: &str, root: PathBuf) -> Result<Vec<Layer>> {
    let Some(name) = MANIFESTS.into_iter().find(|it| root.join(it).is_file()) else {
        return Ok(Vec::new());
    };
    let is_portable = name == PORTABLE_MANIFEST;
    let usual = json!(if is_portable { "mcp.json" } else { ".mcp.json" });
    let mut servers =
        servers_of(read(&root.join(name))?.get("mcpServers").unwrap_or(&usual), &root)?;
    for (server, entry) in &mut servers {
        if is_portable {
            let variables = [("PLUGIN_ROOT", root.display().to_string())];
            fill(entry, &variables);
            export(entry, &variables);
        }
        let cwd = entry["cwd"].as_str().or(is_portable.then_some(".")).map(Path::new);
        if let Some(cwd) = cwd.filter(|_| entry.get("command").is_some()) {
            entry["cwd"] = json!(root.join(cwd).to_string_lossy());
        }
        let pointer = format!("/plugins/{id}/mcp_servers/{server}");
        let switches: Vec<(&String, &Value)> =
            setup.settings_at(&pointer).flat_map(members).collect();
        switches.into_iter().for_each(|(key, value)| entry[key] = value.clone());
    }
    Ok(vec![layer(setup, id.split('@').next().unwrap_or(id), root, servers)])
}
