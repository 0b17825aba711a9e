//! What `unwrap` needs of a file's servers: a copy of the original, and what was done to it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::place_of;
use super::vault::{Vault, real_path};
use crate::hosts::files::{HostFile, HostKind, ServerList};
use crate::plumbing::{files, ids};
use crate::settings::config::Mode;

/// Format 1 has neither `host` nor `mode`.
const FORMAT_VERSION: u32 = 2;
const STATE: &str = "state.json";
const ORIGINAL: &str = "original";

#[derive(Serialize, Deserialize)]
pub(super) struct Backup {
    version: u32,
    pub file: PathBuf,
    pub host: Option<HostKind>,
    pub mode: Option<Mode>,
    /// A digest of the text that was written.
    written: String,
    pub entries: Vec<WrappedEntry>,
    pub configs: Vec<GeneratedConfig>,
    #[serde(skip)]
    pub original: String,
    #[serde(skip)]
    vault: Vault,
}

#[derive(Serialize, Deserialize, PartialEq, Eq)]
pub(super) struct WrappedEntry {
    /// Its key path.
    pub place: Vec<String>,
    /// The generated config that it went into.
    pub moved_to: Option<PathBuf>,
}

#[derive(Serialize, Deserialize, PartialEq, Eq)]
pub(super) struct GeneratedConfig {
    pub path: PathBuf,
    /// As `wrap` made it from the host's file.
    pub text: String,
    /// The same with the user's edits, which is what gets written.
    #[serde(skip)]
    pub merged: String,
}

/// The name of the entry that runs a generated config. The user may have changed it.
pub(super) fn entry_with(config: &Path, file: &HostFile, list: &[String]) -> Option<String> {
    let mut servers = file.servers(list).ok()?.into_iter();
    servers
        .find(|(_, server)| server.args.iter().any(|argument| Path::new(argument) == config))
        .map(|(name, _)| name)
}

/// Whether `now` has all that `before` had, and perhaps more.
fn has_all_of(now: &Value, before: &Value) -> bool {
    match before.as_object() {
        Some(members) => {
            members.iter().all(|(key, value)| now.get(key).is_some_and(|it| has_all_of(it, value)))
        }
        None => now == before,
    }
}

impl Backup {
    pub(super) fn new(file: &HostFile, original: &str, mode: Option<Mode>) -> Result<Self> {
        Ok(Self {
            version: FORMAT_VERSION,
            file: file.path.clone(),
            host: file.host,
            mode,
            written: String::new(),
            entries: Vec::new(),
            configs: Vec::new(),
            original: original.to_owned(),
            vault: Vault::of(&file.path)?,
        })
    }

    /// By the file's path, or if it has been moved, by the generated config that one of its entries names.
    pub(super) fn find(file: &HostFile) -> Result<Option<Self>> {
        let servers =
            file.lists().into_iter().flat_map(|list| file.servers(&list).unwrap_or_default());
        let named = servers
            .flat_map(|(_, server)| server.args)
            .filter_map(|it| Vault::holding(it.as_ref()));
        let mut vaults = [Vault::of(&file.path)?].into_iter().chain(named);
        vaults.find(|vault| vault.path(STATE).exists()).map_or(Ok(None), |vault| Self::load(&vault))
    }

    pub(super) fn load(vault: &Vault) -> Result<Option<Self>> {
        let loaded = vault.load(STATE, ORIGINAL, FORMAT_VERSION)?;
        Ok(loaded.map(|(state, original)| Self { original, vault: vault.clone(), ..state }))
    }

    /// Whether `file` is only a copy of the one that this was made for, which needs it still.
    pub(super) fn is_of_another(&self, file: &HostFile) -> bool {
        self.file.exists() && real_path(&self.file) != real_path(&file.path)
    }

    /// A path for another config. It is none of the `earlier` ones, which entries still name.
    pub(super) fn free_config_path(&self, earlier: Option<&Self>) -> PathBuf {
        let names = ["ctxtax.toml".to_owned()]
            .into_iter()
            .chain((2..).map(|it| format!("ctxtax-{it}.toml")));
        let taken = || self.configs.iter().chain(earlier.into_iter().flat_map(|it| &it.configs));
        let mut paths = names.map(|name| self.vault.path(&name));
        paths.find(|path| taken().all(|config| config.path != *path)).unwrap_or_default()
    }

    pub(super) fn seal(&mut self, written: &str) {
        self.written = ids::digest(written);
    }

    pub(super) fn is_of(&self, text: &str) -> bool {
        self.written == ids::digest(text)
    }

    /// Whether `new` wraps the same entries, with configs that say the same.
    pub(super) fn does_the_same(&self, new: &Self) -> bool {
        let lines = |backup: &Self| {
            let mut lines: Vec<_> = backup
                .configs
                .iter()
                .flat_map(|config| config.text.lines())
                .map(str::to_owned)
                .collect();
            lines.sort();
            lines
        };
        let is_written = |config: &GeneratedConfig| {
            files::read_text(&config.path).is_ok_and(|now| {
                now == config.merged
                    || (config.merged == config.text
                        && self.configs.iter().any(|it| it.text == now))
            })
        };
        self.mode == new.mode
            && lines(self) == lines(new)
            && new.configs.iter().all(is_written)
            && new.entries.iter().all(|entry| self.entries.contains(entry))
    }

    pub(super) fn edited_configs(&self) -> impl Iterator<Item = &Path> {
        let edited = self
            .configs
            .iter()
            .filter(|config| files::read_text(&config.path).is_ok_and(|text| text != config.text));
        edited.map(|config| config.path.as_path())
    }

    /// The servers of the original that the `unwrapped` file lacks, or has with other values.
    pub(super) fn missing_from(&self, unwrapped: &HostFile) -> Result<Vec<String>> {
        let original = HostFile::parse(&unwrapped.path, &self.original, unwrapped.host)?;
        let entry =
            |file: &HostFile, place: &[String]| file.at(place).and_then(|it| it.decode::<Value>());
        let mut missing = Vec::new();
        for list in original.lists() {
            let is_back = |name: &String| {
                let place = place_of(&list, name);
                let both = entry(unwrapped, &place).zip(entry(&original, &place));
                both.is_some_and(|(now, before)| has_all_of(&now, &before))
            };
            missing.extend(
                original
                    .servers(&list)?
                    .into_iter()
                    .map(|(name, _)| name)
                    .filter(|it| !is_back(it)),
            );
        }
        Ok(missing)
    }

    pub(super) fn copy_path(&self) -> PathBuf {
        self.vault.path(ORIGINAL)
    }

    /// Where the copy stays for good, once it has been set aside.
    pub(super) fn lasting_path(&self) -> PathBuf {
        self.vault.path(&format!("{ORIGINAL}-{}", &ids::digest(&self.original)[..8]))
    }

    /// Where the wrapped file's `text` stays for good, if it has something of the user's that unwrapping drops.
    pub(super) fn lasting_path_of(&self, text: &str) -> PathBuf {
        self.vault.path(&format!("wrapped-{}", &ids::digest(text)[..8]))
    }

    pub(super) fn set_aside_wrapped(&self, text: &str) -> Result<()> {
        self.vault.write(&self.lasting_path_of(text), text.as_bytes())
    }

    /// The place of each entry that runs one of its configs.
    pub(super) fn one_entries(&self, file: &HostFile) -> Vec<Vec<String>> {
        let of_list = |list: ServerList| {
            Vec::from_iter(
                self.configs
                    .iter()
                    .filter_map(|it| Some(place_of(&list, &entry_with(&it.path, file, &list)?))),
            )
        };
        file.lists().into_iter().flat_map(of_list).collect()
    }

    pub(super) fn set_aside(&self) -> Result<()> {
        self.vault.write(&self.lasting_path(), &files::read_bytes(&self.copy_path())?)
    }

    /// The copy gets the encoding of `saved_like`.
    pub(super) fn save(&self, saved_like: &[u8]) -> Result<()> {
        self.vault.write(&self.copy_path(), &files::encode_like(saved_like, &self.original))?;
        for config in &self.configs {
            self.vault.write(&config.path, config.merged.as_bytes())?;
        }
        self.vault.write_record(STATE, self)
    }

    /// All of it that `successor` has not taken over. A config that the user has edited stays.
    pub(super) fn discard(&self, successor: Option<&Self>) -> Result<()> {
        let in_use = successor.iter().flat_map(|it| &it.configs).map(|it| it.path.as_path());
        let kept: Vec<_> = self.edited_configs().chain(in_use).collect();
        let configs = self
            .configs
            .iter()
            .map(|it| it.path.clone())
            .filter(|it| !kept.contains(&it.as_path()));
        let is_replaced = successor.is_some_and(|it| it.vault == self.vault);
        let own = [self.vault.path(STATE), self.copy_path()].into_iter().filter(|_| !is_replaced);
        own.chain(configs).try_for_each(|path| self.vault.remove(&path))
    }
}
