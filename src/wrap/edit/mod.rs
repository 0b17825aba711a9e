//! Changing a few values in a file, and leaving every other byte alone.

mod json;
mod toml;

use anyhow::Result;
use serde_json::Value;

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

    /// Takes a value from an earlier version of the file as it was written there, or removes it.
    fn restore(&mut self, place: &[String], key: &str, earlier: &str) -> Result<()>;

    fn text(&self) -> String;
}

pub(super) fn open(text: &str, is_toml: bool) -> Result<Box<dyn Editor>> {
    Ok(if is_toml {
        Box::new(toml::TomlEditor::new(text)?)
    } else {
        Box::new(json::JsonEditor(text.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use crate::host_files::parse_json;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn edits_keep_json_valid_and_its_comments(
            gaps in prop::collection::vec(prop::sample::select(vec!["", " ", "\r\n\t", " /*,}*/ ", " //,]\n"]), 16),
            trailing in ",?",
            removed in prop::sample::subsequence(vec!["a", "b", "c"], 0..=3),
        ) {
            let tokens = ["{", "\"a\":", "1", ",", "\"b\":2", ",", "\"c\":", "[", "\"x\"", &trailing, "]", &trailing, "}"];
            let text: String = tokens.iter().zip(&gaps).flat_map(|(token, gap)| [*token, gap]).collect();
            let (mut editor, mut expected) = (super::open(&text, false).unwrap(), json!({"a": 1, "b": 2, "c": ["z", "x"], "d": {"e": ["f"]}}));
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
