//! A settings file as it may be shown: its keys, its programs, and what ctxtax itself has written.
//!
//! No guess tells a password from any other argument, so a value is hidden unless it is known to be harmless.
//! The text is written anew from the parsed file, and so has none of its comments.

use serde_json::Value;

use super::additions::{Added, Addition};
use super::edit::on_one_line;
use crate::hosts::files::{Format, HostFile, URL_KEYS, to_toml, wrapped};
use crate::plumbing::secrets::{self, MASK};

/// Under these, any name may stand for a secret.
const OF_USER: [&str; 8] =
    ["env", "envs", "environment", "headers", "http_headers", "oauth", "auth", "requestOptions"];
const PROGRAMS: [&str; 3] = ["command", "cmd", "path"];
/// These hold names and choices, and nothing that a server is given.
const PLAIN: [&str; 16] = [
    "type",
    "transport",
    "name",
    "cwd",
    "mode",
    "enabled_tools",
    "disabled_tools",
    "includeTools",
    "excludeTools",
    "env_vars",
    "env_keys",
    "tools",
    "host_approvals",
    "approval_mode",
    "default_tools_approval_mode",
    "permission",
];
/// The flags whose values `wrap` writes.
const OWN_FLAGS: [&str; 6] = ["--host", "--host-file", "--config", "--mode", "--name", "--own-env"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Settings,
    Plain,
    OfUser,
}

pub(super) fn text_of(file: &HostFile, applied: &[&Addition]) -> String {
    let whole = file.json.decode().unwrap_or_default();
    let mut value = masked(&whole, "", Place::Settings);
    applied.iter().for_each(|addition| _ = reveal(addition, &whole, &mut value));
    match file.format {
        Format::Json => as_json(&value, "") + "\n",
        Format::Toml => to_toml(value).unwrap_or_default(),
        Format::Yaml => yaml_serde::to_string(&value).unwrap_or_default(),
    }
}

/// What stands at a lever's place is no secret. The other elements of its list may be.
fn reveal(addition: &Addition, whole: &Value, shown: &mut Value) -> Option<()> {
    let real = addition.place.iter().try_fold(whole, |object, key| object.get(key))?;
    let shown = addition.place.iter().try_fold(shown, |object, key| object.get_mut(key))?;
    match &addition.value {
        Added::Element(element) => {
            let place = real.as_array()?.iter().position(|it| it == element)?;
            shown.get_mut(place)?.clone_from(element);
        }
        Added::Value(_) | Added::Replacement(_) => shown.clone_from(real),
    }
    Some(())
}

/// A command line stays on one line.
fn as_json(value: &Value, indentation: &str) -> String {
    let Some(members) = value.as_object().filter(|it| !it.is_empty()) else {
        return on_one_line(value);
    };
    let inner = format!("{indentation}  ");
    let lines = members
        .iter()
        .map(|(key, it)| format!("{inner}{}: {}", Value::from(key.as_str()), as_json(it, &inner)));
    format!("{{\n{}\n{indentation}}}", Vec::from_iter(lines).join(",\n"))
}

fn masked(value: &Value, key: &str, place: Place) -> Value {
    let is_setting = place == Place::Settings;
    match value {
        Value::Object(members) => {
            let member = |(key, value): (&String, &Value)| {
                let inner = match key.as_str() {
                    key if place == Place::OfUser || OF_USER.contains(&key) => Place::OfUser,
                    key if PLAIN.contains(&key) && is_plain(value) => Place::Plain,
                    _ => place,
                };
                (key.clone(), masked(value, key, inner))
            };
            members.iter().map(member).collect()
        }
        Value::Array(words) if is_setting && key == "args" => arguments(words).into(),
        Value::Array(line) if is_setting && key == "command" && !line.is_empty() => {
            [masked(&line[0], key, place)].into_iter().chain(arguments(&line[1..])).collect()
        }
        Value::Array(elements) => elements.iter().map(|it| masked(it, key, place)).collect(),
        Value::String(text) => match text.as_str() {
            _ if place == Place::Plain || secrets::is_reference(text) => value.clone(),
            // A rule for one of a server's tools.
            rule if is_setting && rule.starts_with("mcp_") && !rule.contains('(') => value.clone(),
            line if is_setting && PROGRAMS.contains(&key) => secrets::program_of(line).into(),
            url if (is_setting && URL_KEYS.contains(&key)) || key == wrapped::URL_VARIABLE => {
                secrets::origin_of(url).into()
            }
            _ => MASK.into(),
        },
        Value::Number(_) if place == Place::OfUser => MASK.into(),
        _ => value.clone(),
    }
}

/// A server may have the name of a plain key, and Gemini CLI's `tools` has commands too.
fn is_plain(value: &Value) -> bool {
    let is_choice = |it: &Value| {
        let words = ["allow", "ask", "deny", "auto", "approve", "prompt", "writes"];
        it.as_str().is_some_and(|word| words.contains(&word))
    };
    value.as_object().is_none_or(|members| members.values().all(is_choice))
}

/// Those of a wrapped entry are the proxy's up to `--`, and then the server's program and its own.
fn arguments(words: &[Value]) -> Vec<Value> {
    let texts: Vec<_> = words.iter().map(|it| it.as_str().unwrap_or(MASK)).collect();
    let is_wrapped = texts.first() == Some(&"proxy") && texts.contains(&wrapped::FLAG);
    let own = if is_wrapped {
        texts.iter().position(|it| *it == "--").map_or(texts.len(), |it| it + 1)
    } else {
        0
    };
    let shown = |(place, word): (usize, &&str)| {
        let before = place.checked_sub(1).map_or("", |it| texts[it]);
        let (flag, has_value) =
            word.split_once('=').map_or((*word, false), |(flag, _)| (flag, true));
        match () {
            () if is_wrapped && place == own => secrets::program_of(word),
            () if secrets::is_reference(word) => (*word).to_owned(),
            () if place >= own => MASK.to_owned(),
            () if before == "--ledger" && word.contains("://") => secrets::origin_of(word),
            () if place == 0 || before == "--ledger" || OWN_FLAGS.contains(&before) => {
                (*word).to_owned()
            }
            () if word.starts_with("--") && (!has_value || OWN_FLAGS.contains(&flag)) => {
                (*word).to_owned()
            }
            () => MASK.to_owned(),
        }
    };
    texts.iter().enumerate().map(shown).map(Value::from).collect()
}
