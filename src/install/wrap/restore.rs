//! Bringing back the servers that moved behind one entry, in a file that has been edited since.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::backup::{Backup, entry_with};
use super::{edit, place_of};
use crate::hosts::files::{HostFile, wrapped};

/// A file's text, and what it says.
struct Restoring {
    text: String,
    file: HostFile,
}

/// They come back even if the one entry is gone. A server that the user has added again stays as it is.
pub(super) fn moved_servers(file: &HostFile, text: &str, backup: &Backup) -> Result<String> {
    let original = HostFile::parse(&file.path, &backup.original, file.host)?;
    let mut now = Restoring { text: text.to_owned(), file: file.clone() };
    let moves = || {
        backup.entries.iter().filter_map(|it| Some((it.place.split_last()?, it.moved_to.as_ref()?)))
    };
    for ((name, list), _) in moves() {
        let place = place_of(list, name);
        let found =
            now.file.servers(list).unwrap_or_default().into_iter().find(|(key, _)| key == name);
        // An entry without a command only switches the server, as `{"enabled": false}` does.
        if found.is_some_and(|(_, it)| it.command.is_some() || it.url.is_some()) {
            continue;
        }
        let switches: Map<String, Value> =
            now.file.at(&place).and_then(|it| it.decode()).unwrap_or_default();
        now.bring_back(&place, &original, &backup.original)?;
        for (key, value) in switches {
            now.change(|editor| editor.set(&place, &key, &value))?;
        }
    }
    for ((_, list), config) in moves() {
        while let Some(entry) = entry_with(config, &now.file, list) {
            now.change(|editor| editor.remove(list, &entry))?;
        }
    }
    Ok(now.text)
}

/// Takes out each entry whose generated config is gone. Gives the text, and what could not be undone.
pub(super) fn without_dead_entries(file: &HostFile, text: &str) -> Result<(String, Vec<String>)> {
    let mut now = Restoring { text: text.to_owned(), file: file.clone() };
    let mut failures = Vec::new();
    for list in file.lists() {
        for (name, server) in file.servers(&list)? {
            let Some(config) = wrapped::generated_config_of(&server) else { continue };
            if std::path::Path::new(config).exists() {
                failures.push(format!(
                    "{name:?} is still wrapped: its backup is gone; copy its servers back from {config}"
                ));
            } else {
                now.change(|editor| editor.remove(&list, &name))?;
                failures.push(format!(
                    "the servers behind {name:?} cannot be restored: {config} and the backup beside it are gone. That entry could not start, and unwrap takes it out; bring that folder back and unwrap again, or add the servers anew"
                ));
            }
        }
    }
    Ok((now.text, failures))
}

impl Restoring {
    fn change(&mut self, change: impl FnOnce(&mut dyn edit::Editor) -> Result<()>) -> Result<()> {
        let mut editor = edit::open(&self.text, self.file.format)?;
        change(editor.as_mut())?;
        let text = editor.text();
        self.file = HostFile::parse(&self.file.path, &text, self.file.host)?;
        self.text = text;
        Ok(())
    }

    /// As it was written, if that suits the file as it now is, and otherwise as a plain value.
    fn bring_back(
        &mut self,
        entry: &[String],
        original: &HostFile,
        original_text: &str,
    ) -> Result<()> {
        let value =
            |file: &HostFile, place: &[String]| file.at(place).and_then(|it| it.decode::<Value>());
        let list = &entry[..entry.len() - 1];
        let has_entries = self.file.at(list).is_some_and(|it| !it.members().is_empty());
        // A list that is gone or empty may be of another kind, as YAML's are, so it comes back whole.
        let place = if has_entries || list.is_empty() { entry } else { list };
        let Some((key, parent)) = place.split_last() else { return Ok(()) };
        for depth in 0..parent.len() {
            if self.file.at(&parent[..=depth]).is_none() {
                self.change(|editor| editor.set(&parent[..depth], &parent[depth], &json!({})))?;
            }
        }
        let (text, file) = (self.text.clone(), self.file.clone());
        let restored = self.change(|editor| editor.restore(parent, key, original_text));
        if restored.is_err() || value(&self.file, place) != value(original, place) {
            (self.text, self.file) = (text, file);
            self.change(|editor| {
                editor.set(parent, key, &value(original, place).unwrap_or_default())
            })?;
        }
        Ok(())
    }
}
