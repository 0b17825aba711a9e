//! Showing a change to a file without showing its credentials.

use std::path::Path;

use serde_json::Value;
use similar::TextDiff;

use crate::config::{self, names_a_secret};
use crate::host_files::HostFile;
use crate::text;

const LONGEST_LINE: usize = 2000;

pub(super) struct Secrets(config::Secrets);

impl Secrets {
    pub(super) fn of(file: &HostFile) -> Self {
        let mut found = Vec::new();
        collect(&file.json.decode().unwrap_or_default(), false, &mut found);
        // A reference to a variable is no secret, and is what the reader wants to check.
        found.retain(|value| !value.contains("${") && !value.contains("{env:"));
        Self(config::Secrets::new(found))
    }
}

fn collect(value: &Value, is_secret: bool, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, value)| collect(value, names_a_secret(key), found))
        }
        Value::Array(elements) => {
            let flags = [None].into_iter().chain(elements.iter().map(Value::as_str));
            for (flag, element) in flags.zip(elements) {
                collect(
                    element,
                    flag.is_some_and(|flag| {
                        flag.starts_with("--") && !flag.contains('=') && names_a_secret(flag)
                    }),
                    found,
                );
            }
        }
        Value::String(text) => {
            // As in `--token=…`, or `Authorization: …`.
            let named = text
                .split_once(['=', ':'])
                .filter(|(name, _)| names_a_secret(name))
                .map(|(_, value)| value);
            found.extend(
                is_secret
                    .then_some(text.as_str())
                    .or(named)
                    .and_then(|value| value.rsplit(' ').next())
                    .map(str::to_owned),
            );
            found.extend(url::Url::parse(text).iter().flat_map(config::url_secrets));
        }
        _ => {}
    }
}

pub(super) fn render(path: &Path, before: &str, after: &str, secrets: &Secrets) -> String {
    let (diff, name) = (TextDiff::from_lines(before, after), path.display().to_string());
    let unified = diff
        .unified_diff()
        .context_radius(2)
        .missing_newline_hint(false)
        .header(&name, &name)
        .to_string();
    let shown = |line: &str| {
        text::printable(&text::clip(&secrets.0.redact(line), LONGEST_LINE).replace('\t', "    "))
            + "\n"
    };
    unified.lines().map(shown).collect()
}
