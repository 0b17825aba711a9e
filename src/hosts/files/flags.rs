//! The settings that a host is given on its command line.

use std::path::Path;

use serde_json::{Value, json};

use super::{HostFile, HostKind, Layer, Scope, Setup};

/// Of `-p x`, `-px`, `--profile x` and `--profile=x`, up to any `--`.
pub fn flag_values<'a>(words: &'a [String], names: &[&str]) -> Vec<&'a str> {
    let (mut words, mut values) = (words.iter().take_while(|word| *word != "--"), Vec::new());
    while let Some(word) = words.next() {
        match word.split_once('=').filter(|(name, _)| names.contains(name)) {
            Some((_, value)) => values.push(value),
            None if names.contains(&word.as_str()) => {
                values.extend(words.next().map(String::as_str))
            }
            None => {
                let mut short = names.iter().filter(|name| !name.starts_with("--"));
                values.extend(short.find_map(|name| word.strip_prefix(name)));
            }
        }
    }
    values
}

/// Of a flag that takes any number of words, each of which may be a list with commas.
fn listed_after<'a>(words: &'a [String], names: &[&str]) -> Vec<&'a str> {
    let (mut is_listing, mut values) = (false, Vec::new());
    for word in words.iter().take_while(|word| *word != "--") {
        let (name, attached) = word.split_once('=').unwrap_or((word, ""));
        if word.starts_with('-') {
            is_listing = names.contains(&name);
        }
        let value = if word.starts_with('-') { attached } else { word };
        values.extend(value.split([',', ' ']).filter(|it| is_listing && !it.is_empty()));
    }
    values
}

impl Setup {
    /// The profile that `flags` or the config choose.
    pub(super) fn profile_name(&self, flags: &[String]) -> Option<String> {
        let in_config =
            || self.outside_project().rev().find_map(|it| it.settings["profile"].as_str());
        let chosen = flag_values(flags, &["-p", "--profile"]).pop().or_else(in_config);
        chosen.filter(|_| self.host == Some(HostKind::Codex)).map(str::to_owned)
    }

    pub fn add_flags(&mut self, flags: &[String]) {
        let files = match self.host {
            Some(HostKind::Codex) => self.of_codex(flags),
            Some(HostKind::ClaudeCode) => self.of_claude_code(flags),
            Some(HostKind::GeminiCli) => {
                let allowed = listed_after(flags, &["--allowed-tools"]);
                let file = HostFile::of_value(
                    "--allowed-tools".as_ref(),
                    self.host,
                    json!({"tools": {"allowed": allowed}}),
                );
                Vec::from_iter((!allowed.is_empty()).then_some(file))
            }
            _ => Vec::new(),
        };
        let place = self.layers.iter().position(|it| it.scope == Scope::Managed);
        let place = place.unwrap_or(self.layers.len());
        self.layers
            .splice(place..place, files.into_iter().map(|it| Layer::new(it, Scope::Invocation)));
    }

    /// A profile's table in the config, as older versions have it, and then each `-c key=value`.
    fn of_codex(&self, flags: &[String]) -> Vec<HostFile> {
        let table = self.profile_name(flags).and_then(|name| {
            self.outside_project().rev().find_map(|it| {
                let place = format!("[profiles.{name}] in {}", it.file.path.display());
                let table = it.settings["profiles"].get(&name)?.clone();
                Some(HostFile::of_value(place.as_ref(), self.host, table))
            })
        });
        let setting = |flag: &str| {
            let (key, text) = flag.split_once('=')?;
            let parsed = toml::from_str::<Value>(&format!("value = {text}"))
                .map(|mut it| it["value"].take());
            let value = parsed.unwrap_or_else(|_| text.trim().trim_matches(['"', '\'']).into());
            Some(key.trim().rsplit('.').fold(value, |value, key| Value::from_iter([(key, value)])))
        };
        let given = flag_values(flags, &["-c", "--config"]).into_iter().filter_map(setting);
        let given = given.map(|it| HostFile::of_value("-c".as_ref(), self.host, it));
        table.into_iter().chain(given).collect()
    }

    fn of_claude_code(&mut self, flags: &[String]) -> Vec<HostFile> {
        if let Some(sources) = flag_values(flags, &["--setting-sources"]).pop() {
            self.layers.retain(|layer| {
                let source = match layer.scope {
                    _ if layer.file.path.ends_with("settings.local.json") => "local",
                    Scope::Project => "project",
                    Scope::User if layer.file.path.ends_with("settings.json") => "user",
                    _ => return true,
                };
                sources.split(',').any(|it| it.trim() == source)
            });
        }
        let file =
            flag_values(flags, &["--settings"]).pop().map(|given| match given.trim_start() {
                json if json.starts_with('{') => {
                    HostFile::parse("--settings".as_ref(), json, self.host)
                }
                path => HostFile::read(Path::new(path), self.host),
            });
        let allow = listed_after(flags, &["--allowedTools", "--allowed-tools"]);
        let deny = listed_after(flags, &["--disallowedTools", "--disallowed-tools"]);
        let rules = (!allow.is_empty() || !deny.is_empty()).then(|| {
            HostFile::of_value(
                "--allowedTools".as_ref(),
                self.host,
                json!({"permissions": {"allow": allow, "deny": deny}}),
            )
        });
        file.and_then(|file| self.or_unread(file, Scope::Invocation))
            .into_iter()
            .chain(rules)
            .collect()
    }
}
