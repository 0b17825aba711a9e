//! Catalogues from earlier runs, so that a host gets its lists before the servers are up.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::hosts::files::Environment;
use crate::mcp::protocol::Json;
use crate::plumbing::{files, ids};
use crate::settings::config::{Launch, ServerConfig};
use crate::tools::catalog::Catalog;

/// A file of another version is ignored; the cache fills again by itself.
const FORMAT_VERSION: u32 = 1;
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Inherited variables that differ on every start and do not shape a catalogue.
const VOLATILE: [&str; 22] = [
    "_",
    "SHLVL",
    "PWD",
    "OLDPWD",
    "*_PID",
    "*SESSION_ID",
    "*_PORT",
    "CTXTAX_*",
    "CLAUDE_CODE_*",
    "VSCODE_*",
    "SSH_*",
    "TERM*",
    "TMUX*",
    "XDG_*",
    "DBUS_*",
    "*WINDOW*ID",
    "COLUMNS",
    "LINES",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "TRACEPARENT",
    "RUST_LOG",
];

pub struct CatalogCache {
    folder: PathBuf,
    /// What a child process inherits, as part of its key.
    inherited: Json,
    writing: parking_lot::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    catalog: Catalog,
}

impl CatalogCache {
    pub fn in_user_folder(environment: &Environment) -> Option<Self> {
        let volatile = VOLATILE.map(WildMatch::new);
        let lasting = environment
            .0
            .iter()
            .filter(|(name, _)| !volatile.iter().any(|glob| glob.matches(name)));
        let inherited = Json::of(&(
            lasting.collect::<BTreeMap<_, _>>(),
            std::env::current_dir().ok().map(|dir| dir.display().to_string()),
        ));
        Some(Self {
            folder: files::cache_dir().ok()?.join("catalogs"),
            inherited,
            writing: Default::default(),
        })
    }

    /// A digest of all that may shape a catalogue. `asker` covers the client's capabilities and login.
    pub fn key(&self, server: &ServerConfig, asker: &impl Serialize) -> Option<String> {
        let launch = match &server.launch {
            Launch::Program(program) => {
                let folder = program.cwd.as_ref().map(|folder| folder.display().to_string());
                Json::of(&(&program.command, &program.args, &program.env, folder, &self.inherited))
            }
            Launch::Endpoint(endpoint) => {
                let headers: Vec<_> = endpoint
                    .headers
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_bytes()))
                    .collect();
                Json::of(&(endpoint.url.expose().as_str(), headers))
            }
            Launch::Unusable(_) => return None,
        };
        Some(ids::digest(Json::of(&(launch, server.protocol, asker)).as_bytes()))
    }

    pub fn load(&self, key: &str) -> Option<Catalog> {
        let stored: Stored = serde_json::from_slice(&std::fs::read(self.path(key)).ok()?).ok()?;
        (stored.version == FORMAT_VERSION).then_some(stored.catalog)
    }

    /// Blocks. A cache that cannot be written only costs time at the next start.
    /// `latest` is read under a lock, so that an older catalogue never overwrites a newer one.
    pub fn store(&self, key: &str, latest: impl FnOnce() -> Option<Catalog>) {
        let _writing = self.writing.lock();
        let Some(catalog) = latest() else { return };
        let stored = Json::of(&Stored { version: FORMAT_VERSION, catalog });
        if let Err(error) = files::write_private(&self.path(key), stored.as_bytes()) {
            tracing::debug!("cannot cache a catalogue in {}: {error}", self.folder.display());
        }
        for entry in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > MAX_AGE) {
                std::fs::remove_file(entry.path()).ok();
            }
        }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{key}.json"))
    }
}
