//! A plan as a `ctxtax.toml`.

use anyhow::Result;
use serde_json::{Value, json};

use super::Plan;
use crate::host_files::to_toml;

/// `config` has the servers as their files gave them, with variables unexpanded.
pub fn config_text(plan: &Plan, mut config: Value) -> Result<String> {
    (config["mode"], config["filter"], config["compact"]) =
        (json!(plan.mode), json!(plan.filter), json!(plan.compact));
    for (key, by_server) in [("pinned_tools", &plan.pinned), ("disabled_tools", &plan.disabled)] {
        for (server, tools) in by_server {
            let Some(table) = config["servers"].get_mut(server) else { continue };
            let earlier = table[key].as_array().cloned().unwrap_or_default();
            table[key] = earlier.into_iter().chain(tools.iter().map(|tool| json!(tool))).collect();
        }
    }
    Ok(format!("# Written by `ctxtax advise`.\n{}", to_toml(config)?))
}
