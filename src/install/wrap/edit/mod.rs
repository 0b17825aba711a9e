//! Changing a few values in a file, and leaving every other byte alone.

mod json;
mod toml;
mod yaml;

use anyhow::{Context, Result};
pub(super) use json::on_one_line;
use serde_json::Value;

use crate::hosts::files::Format;

/// A place is the key path of an object that exists.
pub(super) trait Editor {
    fn set(&mut self, place: &[String], key: &str, value: &Value) -> Result<()>;

    /// Nothing happens if the key is not there.
    fn remove(&mut self, place: &[String], key: &str) -> Result<()>;

    /// Replaces the first `count` elements of an array.
    fn replace_front(
        &mut self,
        place: &[String],
        key: &str,
        count: usize,
        elements: &[String],
    ) -> Result<()>;

    /// To an array that exists.
    fn add_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()> {
        let text = element.as_str().context("only a string can be added to this list")?;
        self.replace_front(place, key, 0, &[text.to_owned()])
    }

    /// Takes the first such element out of an array. Nothing happens if there is none.
    fn remove_element(&mut self, place: &[String], key: &str, element: &Value) -> Result<()>;

    /// Takes a value from an earlier version of the file as it was written there, or removes it.
    fn restore(&mut self, place: &[String], key: &str, earlier: &str) -> Result<()>;

    fn text(&self) -> String;
}

pub(super) fn open(text: &str, format: Format) -> Result<Box<dyn Editor>> {
    Ok(match format {
        Format::Json => Box::new(json::JsonEditor(text.to_owned())),
        Format::Toml => Box::new(toml::TomlEditor::new(text)?),
        Format::Yaml => Box::new(yaml::YamlEditor(text.to_owned())),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use crate::hosts::files::{Format, parse_json, parse_toml};
    use crate::plumbing::fuzz;

    const JSON: &[&str] = &[
        "{\r\n // one\r\n \"m\": {\"s\": {\"command\": \"x\", /* two */ \"args\": [\r\n  \"a\", // b\r\n  \"c\",\r\n ], \"env\": {},},},\r\n}",
        r#"{"m":{"s":{"env":{"A":"é"},"command":"x","command":"y"},"t":{}}}"#,
    ];
    const TOML: &[&str] = &[
        "# one\r\n[m.s]\r\ncommand = 'x' # two\r\nargs = [\r\n  'a', # b\r\n  'c',\r\n]\r\n\r\n# three\r\n[m.s.env]\r\nA = \"\"\"é\r\n\"\"\"",
        "m.t = {}\nm.s = { command = \"x\", args = [], env = { A = '' } }\n",
        "[m]\ns.command = 'x'\ns.env.A = '''\na\nb'''\n",
    ];

    /// The edits of `wrap`, on any file that a host would read.
    fn edits_change_only_what_they_name(text: &str, format: Format) -> Result<(), TestCaseError> {
        let read = |text: &str| match format {
            Format::Toml => {
                parse_toml::<serde_json::Value>("f".as_ref(), &text.replace("\r\n", "\n")).ok()
            }
            _ => parse_json("f".as_ref(), text).ok()?.decode(),
        };
        let is_server = |file: &serde_json::Value| file["m"]["s"].is_object();
        let (Some(original), Ok(mut editor)) =
            (read(text).filter(is_server), super::open(text, format))
        else {
            return Ok(());
        };
        let (place, mut expected) = (["m".to_owned(), "s".to_owned()], original.clone());
        let server = expected["m"]["s"].as_object_mut().unwrap();
        let args = server.get("args").and_then(|args| args.as_array()).cloned().unwrap_or_default();
        server.insert("args".into(), [vec![json!("proxy")], args].concat().into());
        server.insert("command".into(), json!("a \"b\"\\"));
        server.remove("env");
        editor.set(&place, "command", &server["command"]).unwrap();
        editor.replace_front(&place, "args", 0, &["proxy".to_owned()]).unwrap();
        editor.remove(&place, "env").unwrap();
        prop_assert_eq!(read(&editor.text()), Some(expected), "{}", editor.text());

        let mut editor = super::open(&editor.text(), format).unwrap();
        ["command", "args", "env"]
            .iter()
            .for_each(|key| editor.restore(&place, key, text).unwrap());
        prop_assert_eq!(read(&editor.text()), Some(original), "{}", editor.text());
        Ok(())
    }

    #[test]
    fn toml_with_mixed_line_endings_keeps_each() {
        let mut editor = super::open("a = '''\nx'''\r\nb = 1\r\nc = 2", Format::Toml).unwrap();
        editor.set(&[], "d", &json!(3)).unwrap();
        assert_eq!(editor.text(), "a = '''\nx'''\r\nb = 1\r\nc = 2\r\nd = 3");
    }

    proptest! {
        #![proptest_config(fuzz::seeded())]

        #[test]
        fn damaged_json_is_edited_exactly(text in fuzz::damaged_text(JSON)) {
            edits_change_only_what_they_name(&text, Format::Json)?;
        }

        #[test]
        fn damaged_toml_is_edited_exactly(text in fuzz::damaged_text(TOML)) {
            edits_change_only_what_they_name(&text, Format::Toml)?;
        }

        #[test]
        fn edits_keep_json_valid_and_its_comments(
            gaps in prop::collection::vec(prop::sample::select(vec!["", " ", "\r\n\t", " /*,}*/ ", " //,]\n"]), 16),
            trailing in ",?",
            removed in prop::sample::subsequence(vec!["a", "b", "c"], 0..=3),
        ) {
            let tokens = ["{", "\"a\":", "1", ",", "\"b\":2", ",", "\"c\":", "[", "\"x\"", &trailing, "]", &trailing, "}"];
            let text: String = tokens.iter().zip(&gaps).flat_map(|(token, gap)| [*token, gap]).collect();
            let (mut editor, mut expected) = (super::open(&text, Format::Json).unwrap(), json!({"a": 1, "b": 2, "c": ["z", "x"], "d": {"e": ["f"]}}));
            editor.replace_front(&[], "c", 0, &["y".into(), "z".into()]).unwrap();
            editor.replace_front(&[], "c", 1, &[]).unwrap();
            prop_assert_eq!(editor.text().matches('/').count(), text.matches('/').count());
            for key in removed {
                editor.remove(&[], key).unwrap();
                expected.as_object_mut().unwrap().shift_remove(key);
            }
            editor.set(&[], "d", &expected["d"]).unwrap();
            prop_assert_eq!(parse_json("f".as_ref(), &editor.text()).unwrap().decode(), Some(expected), "{}", editor.text());
        }
    }
}
