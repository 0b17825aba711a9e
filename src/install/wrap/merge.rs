//! Bringing a generated config up to date, and keeping what the user has edited in it.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::edit::{self, Editor};
use super::place_of;
use crate::hosts::files::{Format, parse_toml};

/// Makes in `edited` the changes from `before` to `after`, and then sets the `chosen` keys.
pub(super) fn merged(
    path: &Path,
    [before, after, edited]: [&str; 3],
    chosen: &Map<String, Value>,
) -> Result<String> {
    if edited == before {
        return Ok(after.to_owned());
    }
    let [before, after, own] = [before, after, edited].map(|text| parse_toml::<Value>(path, text));
    let (own, mut editor) = (own?, edit::open(edited, Format::Toml)?);
    carry(editor.as_mut(), &[], [&before?, &after?, &own])?;
    for (key, value) in chosen.iter().filter(|(key, value)| own[key] != **value) {
        editor.set(&[], key, value)?;
    }
    Ok(editor.text())
}

fn carry(
    editor: &mut dyn Editor,
    place: &[String],
    [before, after, own]: [&Value; 3],
) -> Result<()> {
    let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    for key in indexmap::IndexSet::<_>::from_iter(keys) {
        match [before, after, own].map(|table| &table[key]) {
            [before, after, _] if before == after => {}
            all @ [Value::Object(_), Value::Object(_), Value::Object(_)] => {
                carry(editor, &place_of(place, key), all)?;
            }
            // The user has removed this server.
            [Value::Object(_), _, Value::Null] => {}
            [before, after, own @ Value::Array(list)]
                if own != before && key.ends_with("_tools") =>
            {
                let has =
                    |all: &Value, it: &Value| all.as_array().is_some_and(|all| all.contains(it));
                let kept = list.iter().filter(|it| !has(before, it) || has(after, it));
                let added = after
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|it| !has(before, it) && !has(own, it));
                editor.set(place, key, &kept.chain(added).cloned().collect())?;
            }
            [_, Value::Null, _] => editor.remove(place, key)?,
            [_, after, _] => editor.set(place, key, after)?,
        }
    }
    Ok(())
}
