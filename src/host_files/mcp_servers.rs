//! The `mcpServers` dialect, which most hosts share.

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::protocol::{Json, Members};

/// One entry as written. The file is the host's, so keys that we do not know are no mistake.
#[derive(Debug, Default)]
pub struct HostServer {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: IndexMap<String, String>,
    /// The `type` key.
    pub transport: Option<String>,
    pub enabled: bool,
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
}

/// People write `"PORT": 8080`, and hosts let it pass.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
            Scalar::Flag(flag) => flag.to_string(),
        }
    }
}

/// The servers of a host's file, or `None` if it has no `mcpServers`.
pub fn read_servers(path: &Path, file: &Json) -> Result<Option<IndexMap<String, HostServer>>> {
    let Some(servers) = file.get("mcpServers") else {
        return Ok(None);
    };
    if !servers.is_object() {
        bail!("{}: `mcpServers` must be an object with one entry per server", path.display());
    }
    let read = |(name, entry): (&str, &Json)| {
        let server =
            read_server(entry).with_context(|| format!("{}: server {name:?}", path.display()))?;
        Ok((name.to_owned(), server))
    };
    servers.members().iter().map(read).collect::<Result<_>>().map(Some)
}

fn read_server(entry: &Json) -> Result<HostServer> {
    if !entry.is_object() {
        bail!("the entry must be an object with a `command` or a `url`");
    }
    let entry = entry.members();
    let text = |keys: &[&str]| field::<String>(&entry, keys, "a string");
    let flag = |key| field::<bool>(&entry, &[key], "true or false");
    let list = |keys: &[&str]| -> Result<Option<Vec<String>>> {
        let list = field::<Vec<Scalar>>(&entry, keys, "a list of strings")?;
        Ok(list.map(|list| list.into_iter().map(String::from).collect()))
    };
    let table = |key| -> Result<IndexMap<String, String>> {
        let table = field::<IndexMap<String, Scalar>>(&entry, &[key], "an object of strings")?;
        Ok(table.into_iter().flatten().map(|(name, value)| (name, value.into())).collect())
    };
    Ok(HostServer {
        command: text(&["command"])?,
        args: list(&["args"])?.unwrap_or_default(),
        env: table("env")?,
        cwd: text(&["cwd"])?,
        url: text(&["url", "httpUrl", "serverUrl"])?,
        headers: table("headers")?,
        transport: text(&["type"])?,
        enabled: flag("enabled")? != Some(false) && flag("disabled")? != Some(true),
        enabled_tools: list(&["enabled_tools", "includeTools"])?,
        disabled_tools: list(&["disabled_tools", "excludeTools", "disabledTools"])?
            .unwrap_or_default(),
    })
}

/// The value under the first of `keys` that is there. The error never quotes it: it may be secret.
fn field<T: DeserializeOwned>(entry: &Members, keys: &[&str], expected: &str) -> Result<Option<T>> {
    let found = keys.iter().find_map(|key| Some((key, entry.present(key)?)));
    found
        .map(|(key, value)| value.decode().with_context(|| format!("`{key}` must be {expected}")))
        .transpose()
}
