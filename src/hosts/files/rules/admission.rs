//! Which servers a host runs at all. A rule that goes by a name or a command would stop holding,
//! or stop the server, once `wrap` had changed those.

use serde_json::Value;
use wildmatch::WildMatch;

use super::{Subject, elements, rejects_projects, strings};
use crate::hosts::files::wrapped::ENTRY_NAME;
use crate::hosts::files::{HostKind, HostServer, Layer, Scope, Setup};

/// What a server runs or is reached at, with its variables filled in.
struct Identity<'a> {
    name: &'a str,
    command: Vec<String>,
    url: Option<String>,
}

pub(super) fn apply(host: HostKind, setup: &Setup, subject: Subject, server: &mut HostServer) {
    let mut expansion = setup.environment.expansion();
    let identity = Identity {
        name: subject.name,
        command: server.command.iter().chain(&server.args).map(|it| expansion.expand(it)).collect(),
        url: server.url.as_ref().map(|url| expansion.expand(url)),
    };
    server.enabled &=
        !(subject.scope == Scope::Project && rejects_projects(&setup.layers, subject.name));
    match host {
        HostKind::ClaudeCode | HostKind::CopilotCli => by_lists(setup, &identity, server),
        HostKind::Codex if subject.scope != Scope::Plugin => {
            let required =
                setup.layers.iter().filter(|it| it.file.path.ends_with("requirements.toml"));
            required.for_each(|layer| by_requirements(layer, &identity, server));
        }
        HostKind::GeminiCli => {
            setup.layers.iter().for_each(|it| by_names(it, subject.name, server))
        }
        HostKind::Amp => setup.layers.iter().for_each(|it| by_permissions(it, &identity, server)),
        _ => {}
    }
    server.enabled &= !server.is_switched_off;
}

fn rule(key: &str, layer: &Layer) -> String {
    format!("`{key}` in {}", layer.file.path.display())
}

fn by_lists(setup: &Setup, identity: &Identity, server: &mut HostServer) {
    const ALLOWED: &str = "allowedMcpServers";
    let matches = |rule: &Value| {
        let url = rule["serverUrl"].as_str().zip(identity.url.as_ref());
        rule["serverName"] == identity.name
            || url.is_some_and(|(glob, url)| WildMatch::new(glob).matches(url))
            || (!identity.command.is_empty()
                && strings(&rule["serverCommand"]).eq(&identity.command))
    };
    for layer in &setup.layers {
        server.is_switched_off |=
            strings(&layer.settings["disabledMcpServers"]).any(|it| it == identity.name);
        if elements(&layer.settings["deniedMcpServers"]).any(matches) {
            server.block(rule("deniedMcpServers", layer));
        }
    }
    let is_locked = setup.setting("/allowManagedMcpServersOnly").is_some_and(|it| *it == true);
    let counts =
        |it: &&Layer| it.settings[ALLOWED].is_array() && (!is_locked || it.scope == Scope::Managed);
    let layers: Vec<_> = setup.layers.iter().filter(counts).collect();
    let Some(source) = layers.last().map(|layer| rule(ALLOWED, layer)) else { return };
    let allowed = || layers.iter().flat_map(|layer| elements(&layer.settings[ALLOWED]));
    let has = |key: &str| allowed().any(|rule| rule.get(key).is_some());
    // Once the list has a rule for its kind of server, a name is not enough.
    let key = if identity.url.is_some() { "serverUrl" } else { "serverCommand" };
    if !allowed().any(|rule| matches(rule) && (!has(key) || rule.get(key).is_some())) {
        server.enabled = false;
    } else if has(key) || has("serverCommand") {
        server.keeps_command = Some(format!("{source} admits it by its command or address"));
    } else if !allowed().any(|rule| rule["serverName"] == ENTRY_NAME) {
        server.keeps_name = Some(format!("{source} admits it by its name"));
    }
}

fn by_requirements(layer: &Layer, identity: &Identity, server: &mut HostServer) {
    let Some(allowed) = layer.settings.get("mcp_servers") else { return };
    let fits = |matcher: &Value, text: &String| match matcher["match"].as_str() {
        Some("prefix") => matcher["value"].as_str().is_some_and(|it| text.starts_with(it)),
        Some("regex") => matcher["expression"]
            .as_str()
            .and_then(|it| regex::Regex::new(&format!("^(?:{it})$")).ok())
            .is_some_and(|it| it.is_match(text)),
        _ => matcher.get("value").unwrap_or(matcher) == text,
    };
    let (wanted, source) = (&allowed[identity.name]["identity"], rule("mcp_servers", layer));
    let is_admitted = match (identity.command.split_first(), &wanted["command"]) {
        (Some((program, args)), full @ Value::Object(_)) => {
            full["executable"] == *program
                && elements(&full["args"]).count() == args.len()
                && elements(&full["args"]).zip(args).all(|(matcher, it)| fits(matcher, it))
        }
        (Some((program, _)), named) => named == program,
        (None, _) => identity.url.as_ref().is_some_and(|url| fits(&wanted["url"], url)),
    };
    match is_admitted {
        true => {
            server.keeps_command = Some(format!("{source} admits it by its command or address"))
        }
        false => server.enabled = false,
    }
}

fn by_names(layer: &Layer, name: &str, server: &mut HostServer) {
    let lists = &layer.settings["mcp"];
    let is_in = |key, wanted| strings(&lists[key]).any(|listed| listed == wanted);
    server.is_switched_off |= layer.settings[name.to_lowercase()]["enabled"] == false;
    if is_in("excluded", name) {
        server.block(rule("mcp.excluded", layer));
    } else if lists["allowed"].is_array() && !is_in("allowed", name) {
        server.enabled = false;
    } else if lists["allowed"].is_array() && !is_in("allowed", ENTRY_NAME) {
        server.keeps_name = Some(format!("{} admits it by its name", rule("mcp.allowed", layer)));
    }
}

/// The first rule that matches decides.
fn by_permissions(layer: &Layer, identity: &Identity, server: &mut HostServer) {
    const KEY: &str = "amp.mcpPermissions";
    let args = identity.command.get(1..).map(|args| args.join(" "));
    let parts = [
        ("command", identity.command.first()),
        ("args", args.as_ref()),
        ("url", identity.url.as_ref()),
    ];
    let matches = |rule: &&Value| {
        parts.iter().all(|(key, value)| {
            let glob = rule["matches"][key].as_str();
            glob.is_none_or(|glob| value.is_some_and(|it| WildMatch::new(glob).matches(it)))
        })
    };
    let rejects = |rule: &Value| rule["action"] == "reject";
    if elements(&layer.settings[KEY]).find(matches).is_some_and(rejects) {
        server.enabled = false;
    } else if elements(&layer.settings[KEY]).any(rejects) {
        server.keeps_command = Some(format!("{} judges it by its command", rule(KEY, layer)));
    }
}
