//! Editing TOML.

use anyhow::{Context, Result, bail};
use diffy::{DiffOptions, Line};
use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, TableLike};

use super::Editor;

pub(super) struct TomlEditor {
    document: DocumentMut,
    /// For its line endings: `toml_edit` writes LF, and ends the last line.
    original: String,
}

impl TomlEditor {
    pub(super) fn new(text: &str) -> Result<Self> {
        let document = text.parse().ok().context("it is not valid TOML")?;
        Ok(Self { document, original: text.to_owned() })
    }

    fn table(&mut self, place: &[String]) -> Result<&mut dyn TableLike> {
        let root: &mut dyn TableLike = self.document.as_table_mut();
        let table =
            place.iter().try_fold(root, |table, key| table.get_mut(key)?.as_table_like_mut());
        table.with_context(|| format!("`{}` is no table", place.join(".")))
    }
}

impl Editor for TomlEditor {
    fn set(&mut self, place: &[String], key: &str, value: &Value) -> Result<()> {
        let (table, mut value) = (self.table(place)?, converted(value));
        if let Some(old) = table.get_mut(key).and_then(Item::as_value_mut) {
            *value.decor_mut() = old.decor().clone();
            *old = value;
            return Ok(());
        }
        // A server has a table of its own. All else is written inline.
        let item = match value {
            toml_edit::Value::InlineTable(members) if place.len() <= 1 => {
                Item::Table(members.into_table())
            }
            value => Item::Value(value),
        };
        table.insert(key, item);
        Ok(())
    }

    fn remove(&mut self, place: &[String], key: &str) -> Result<()> {
        // The comments above a table or a key may speak of more than that.
        let table = self.table(place)?;
        let (of_key, removed) = (table.key(key).cloned(), table.remove(key));
        let of_table = removed.as_ref().and_then(|item| item.as_table()?.decor().prefix());
        let above = of_table
            .or(of_key.as_ref().and_then(|it| it.leaf_decor().prefix()))
            .and_then(|it| it.as_str());
        if let Some(comments) = above.filter(|above| above.contains('#')) {
            let trailing =
                format!("{}{comments}", self.document.trailing().as_str().unwrap_or_default());
            self.document.set_trailing(trailing);
        }
        Ok(())
    }

    fn replace_front(
        &mut self,
        place: &[String],
        key: &str,
        count: usize,
        elements: &[String],
    ) -> Result<()> {
        let Some(array) = self.table(place)?.get_mut(key).and_then(Item::as_array_mut) else {
            return self.set(place, key, &elements.into());
        };
        let prefix = |value: &toml_edit::Value| {
            value.decor().prefix().and_then(|it| it.as_str()).unwrap_or_default().to_owned()
        };
        let opening = array.get(0).map(prefix).unwrap_or_default();
        let spacing = opening.rfind('\n').map_or(" ", |start| &opening[start..]);
        (0..count.min(array.len())).for_each(|_| drop(array.remove(0)));
        if let Some(first) = array.get_mut(0) {
            first.decor_mut().set_prefix(spacing);
        }
        for element in elements.iter().rev() {
            array.insert_formatted(0, toml_edit::Value::from(element).decorated(spacing, ""));
        }
        if let Some(first) = array.get_mut(0) {
            first.decor_mut().set_prefix(opening.as_str());
        }
        Ok(())
    }

    fn add_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()> {
        match (self.table(place)?.get_mut(key), converted(element)) {
            (Some(Item::ArrayOfTables(tables)), toml_edit::Value::InlineTable(members)) => {
                tables.push(members.into_table())
            }
            (Some(Item::Value(toml_edit::Value::Array(array))), element) => array.push(element),
            _ => bail!("`{key}` is no list of such values"),
        }
        Ok(())
    }

    fn remove_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()> {
        let whole: Value = toml::from_str(&self.document.to_string())?;
        let list = place.iter().fold(&whole, |table, key| &table[key])[key].as_array();
        let Some(index) = list.and_then(|all| all.iter().position(|it| it == element)) else {
            return Ok(());
        };
        match self.table(place)?.get_mut(key) {
            Some(Item::ArrayOfTables(tables)) => _ = tables.remove(index),
            Some(Item::Value(toml_edit::Value::Array(array))) => _ = array.remove(index),
            _ => {}
        }
        Ok(())
    }

    fn restore(&mut self, place: &[String], key: &str, earlier: &str) -> Result<()> {
        let Some(item) = Self::new(earlier)?.table(place)?.remove(key) else {
            return self.remove(place, key);
        };
        let above = item.as_table().and_then(|table| table.decor().prefix()?.as_str());
        if let Some(comments) = above.filter(|above| above.contains('#')) {
            let trailing = self.document.trailing().as_str().unwrap_or_default().replace('\r', "");
            self.document.set_trailing(trailing.replacen(&comments.replace('\r', ""), "", 1));
        }
        // Inserting a key anew would drop the comments around it.
        let table = self.table(place)?;
        match (table.get_mut(key).and_then(Item::as_value_mut), item) {
            (Some(now), Item::Value(mut value)) => {
                *value.decor_mut() = now.decor().clone();
                *now = value;
            }
            (_, item) => _ = table.insert(key, item),
        }
        Ok(())
    }

    fn text(&self) -> String {
        let written = self.document.to_string();
        let [old, new] = [&self.original, &written].map(|text| Vec::from_iter(text.lines()));
        let has_crlf =
            Vec::from_iter(self.original.split_inclusive('\n').map(|line| line.ends_with("\r\n")));
        let is_mostly_crlf =
            2 * has_crlf.iter().filter(|it| **it).count() > self.original.matches('\n').count();
        let ending = |is_crlf| if is_crlf { "\r\n" } else { "\n" };
        let ended = &old[..self.original.matches('\n').count()];
        let [before, after] =
            [ended, &new].map(|lines| String::from_iter(lines.iter().flat_map(|it| [*it, "\n"])));
        // With so much context, one hunk has every line. Equal texts have no hunk.
        let patch = DiffOptions::new().set_context_len(old.len()).create_patch(&before, &after);
        let (mut old_endings, mut endings) = (has_crlf.into_iter().map(ending), Vec::new());
        for line in patch.hunks().iter().flat_map(|hunk| hunk.lines()) {
            match line {
                Line::Context(_) => endings.extend(old_endings.next()),
                Line::Delete(_) => _ = old_endings.next(),
                Line::Insert(_) => endings.push(ending(is_mostly_crlf)),
            }
        }
        endings.extend(old_endings);
        let text: String =
            new.iter().zip(endings).flat_map(|(line, ending)| [*line, ending]).collect();
        if ended.len() == old.len() { text } else { text.trim_end_matches(['\r', '\n']).to_owned() }
    }
}

fn converted(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::Array(elements) => elements.iter().map(converted).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| (key, converted(value)))
            .collect::<InlineTable>()
            .into(),
    }
}
