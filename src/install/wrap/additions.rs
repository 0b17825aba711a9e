//! Values that ctxtax has added to a host's settings, and taking just those out again.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::edit;
use super::vault::Vault;
use crate::hosts::files::{HostFile, HostKind};
use crate::plumbing::{files, ids};

const FORMAT_VERSION: u32 = 1;
const RECORD: &str = "added.json";
const COPY: &str = "before-adding";
const NEW_FILE: &str = "{}\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Addition {
    /// What needs it, such as the path of a wrapped file. It stays for as long as any owner does.
    pub owner: String,
    /// The keys that lead to it. Missing objects are made, and go again with it.
    pub place: Vec<String>,
    pub value: Added,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Added {
    /// One more in the list at that place.
    Element(String),
    /// The value at that place, which had none.
    Value(Value),
}

/// All that stands added in one file.
#[derive(Serialize, Deserialize)]
pub(super) struct Additions {
    version: u32,
    pub file: PathBuf,
    pub host: Option<HostKind>,
    /// The file was made for them.
    pub made_file: bool,
    /// A digest of the text that was written.
    written: String,
    pub all: Vec<Addition>,
    #[serde(skip)]
    before: String,
}

impl Addition {
    fn is_in(&self, file: &HostFile) -> bool {
        let found = file.at(&self.place).and_then(|it| it.decode::<Value>());
        match (&self.value, found) {
            (Added::Element(element), Some(Value::Array(list))) => list.contains(&json!(element)),
            (Added::Value(value), Some(found)) => *value == found,
            _ => false,
        }
    }

    /// `None` if the user has a value of their own there, or on the way there.
    fn added_to(&self, file: &HostFile, text: &str) -> Result<Option<String>> {
        let Some((key, objects)) = self.place.split_last() else { return Ok(None) };
        let depth =
            (0..=objects.len()).rfind(|depth| file.at(&objects[..*depth]).is_some()).unwrap_or(0);
        if !file.at(&objects[..depth]).is_some_and(|it| it.is_object()) {
            return Ok(None);
        }
        let mut editor = edit::open(text, file.format)?;
        match (&self.value, file.at(&self.place)) {
            (Added::Element(element), Some(list)) if list.is_array() => {
                editor.replace_front(objects, key, 0, std::slice::from_ref(element))?;
            }
            (_, Some(_)) => return Ok(None),
            (value, None) => {
                let innermost = match value {
                    Added::Element(element) => json!([element]),
                    Added::Value(value) => value.clone(),
                };
                let nested = self.place[depth + 1..]
                    .iter()
                    .rfold(innermost, |inner, key| json!({key: inner}));
                editor.set(&self.place[..depth], &self.place[depth], &nested)?;
            }
        }
        Ok(Some(editor.text()))
    }
}

impl Additions {
    pub(super) fn find(file: &Path) -> Result<Option<Self>> {
        Self::load(&Vault::of(file)?)
    }

    pub(super) fn load(vault: &Vault) -> Result<Option<Self>> {
        Ok(vault
            .load(RECORD, COPY, FORMAT_VERSION)?
            .map(|(record, before)| Self { before, ..record }))
    }

    /// Gives the new text too. What the user has there already is not ours to take out, and so is not recorded.
    pub(super) fn make(
        like: &HostFile,
        before: &str,
        made_file: bool,
        wanted: &[Addition],
    ) -> Result<(Self, String)> {
        let mut text =
            if before.trim().is_empty() && !wanted.is_empty() { NEW_FILE } else { before }
                .to_owned();
        let mut all = Vec::<Addition>::new();
        for addition in wanted {
            let file = HostFile::parse(&like.path, &text, like.host)?;
            if all.iter().any(|it| (&it.place, &it.value) == (&addition.place, &addition.value)) {
                all.extend(Some(addition.clone()).filter(|it| !all.contains(it)));
            } else if !addition.is_in(&file)
                && let Some(longer) = addition.added_to(&file, &text)?
            {
                text = longer;
                all.push(addition.clone());
            }
        }
        let (file, written) = (like.path.clone(), ids::digest(&text));
        let record = Self {
            version: FORMAT_VERSION,
            file,
            host: like.host,
            made_file,
            written,
            all,
            before: before.to_owned(),
        };
        Ok((record, text))
    }

    pub(super) fn are_all_in(&self, file: &HostFile) -> bool {
        self.all.iter().all(|addition| addition.is_in(file))
    }

    /// `text` without them. One that the user has changed is now theirs, and stays.
    pub(super) fn taken_from(&self, text: &str) -> Result<String> {
        if ids::digest(text) == self.written {
            return Ok(self.before.clone());
        }
        let parse = |text: &str| HostFile::parse(&self.file, text, self.host);
        let (before, mut text) = (parse(&self.before)?, text.to_owned());
        for addition in &self.all {
            let file = parse(&text)?;
            let Some((key, objects)) =
                addition.place.split_last().filter(|_| addition.is_in(&file))
            else {
                continue;
            };
            let mut editor = edit::open(&text, file.format)?;
            match &addition.value {
                Added::Element(element) => editor.remove_element(objects, key, element)?,
                Added::Value(_) => editor.remove(objects, key)?,
            }
            for depth in (1..=addition.place.len()).rev() {
                let place = &addition.place[..depth];
                let is_empty = parse(&editor.text())?
                    .at(place)
                    .is_some_and(|it| ["{}", "[]"].contains(&&*it.compact()));
                if is_empty && before.at(place).is_none() {
                    editor.remove(&place[..depth - 1], &place[depth - 1])?;
                }
            }
            text = editor.text();
        }
        Ok(text)
    }

    pub(super) fn save(&self, saved_like: &[u8]) -> Result<()> {
        let vault = Vault::of(&self.file)?;
        vault.write(&vault.path(COPY), &files::encode_like(saved_like, &self.before))?;
        vault.write_record(RECORD, self)
    }

    pub(super) fn discard(&self) -> Result<()> {
        let vault = Vault::of(&self.file)?;
        [RECORD, COPY].into_iter().try_for_each(|name| vault.remove(&vault.path(name)))
    }
}
