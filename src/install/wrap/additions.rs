//! Values that ctxtax has added to a host's settings, and taking just those out again.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::edit;
use super::vault::Vault;
use crate::hosts::files::{Format, HostFile, HostKind};
use crate::plumbing::{files, ids};

/// Format 1 has no replacements, and only strings as elements.
const FORMAT_VERSION: u32 = 2;
const RECORD: &str = "added.json";
const COPY: &str = "before-adding";
const NEW_JSON: &str = "{}\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Addition {
    /// What needs it: the path of a wrapped file, or the id of an applied change. It stays for as long as any owner does.
    pub owner: String,
    /// The keys that lead to it. Missing objects are made, and go again with it.
    pub place: Vec<String>,
    pub value: Added,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Added {
    /// One more in the list at that place.
    Element(Value),
    /// The value at that place, which had none.
    Value(Value),
    /// The value at that place, whatever it had.
    Replacement(Value),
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
    /// Otherwise it is a rule that `wrap` has added.
    pub(super) fn is_applied(&self) -> bool {
        !Path::new(&self.owner).is_absolute()
    }

    fn is_in(&self, file: &HostFile) -> bool {
        let found = file.at(&self.place).and_then(|it| it.decode::<Value>());
        match (&self.value, found) {
            (Added::Element(element), Some(Value::Array(list))) => list.contains(element),
            (Added::Value(value) | Added::Replacement(value), Some(found)) => *value == found,
            _ => false,
        }
    }

    /// Fails if the user has another kind of value on the way to its place, or no list where it is an element.
    pub(super) fn ensure_room_in(&self, file: &HostFile) -> Result<()> {
        for depth in 1..=self.place.len() {
            let Some(found) = file.at(&self.place[..depth]) else { break };
            let (fits, shape) = match self.value {
                _ if depth < self.place.len() => (found.is_object(), "a table of settings"),
                Added::Element(_) => (found.is_array(), "a list"),
                _ => break,
            };
            ensure!(
                fits,
                "{}: `{}` must be {shape} for this change; write it as one first",
                file.path.display(),
                self.place[..depth].join(".")
            );
        }
        Ok(())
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
                editor.add_element(objects, key, element)?;
            }
            (Added::Replacement(value), Some(_)) => editor.set(objects, key, value)?,
            (_, Some(_)) => return Ok(None),
            (value, None) => {
                let innermost = match value {
                    Added::Element(element) => json!([element]),
                    Added::Value(value) | Added::Replacement(value) => value.clone(),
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
        let is_new_json =
            like.format == Format::Json && before.trim().is_empty() && !wanted.is_empty();
        let mut text = if is_new_json { NEW_JSON } else { before }.to_owned();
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

    /// The file as the user wants it: its `bare` text, with those of `all` that `apply` has made.
    pub(super) fn with_applied(like: &HostFile, bare: &str, all: &[Addition]) -> Result<HostFile> {
        let applied = Vec::from_iter(all.iter().filter(|it| it.is_applied()).cloned());
        HostFile::parse(&like.path, &Self::make(like, bare, false, &applied)?.1, like.host)
    }

    /// Less the applied ones that the user has since taken out or changed.
    pub(super) fn standing_in(&self, file: &HostFile) -> Vec<Addition> {
        self.all.iter().filter(|it| !it.is_applied() || it.is_in(file)).cloned().collect()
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
                Added::Replacement(_) if before.at(&addition.place).is_some() => {
                    editor.restore(objects, key, &self.before)?
                }
                Added::Value(_) | Added::Replacement(_) => editor.remove(objects, key)?,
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
