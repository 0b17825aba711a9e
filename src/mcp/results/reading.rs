//! How a result's text is read: the one rule that chooses among the formats.
//!
//! The whole text is tried as each format, and then each place where data may be wrapped. The first
//! that parses wins. Otherwise the text is one string.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::shape::field_name;
use super::{Table, literals, wrapping, yaml};
use crate::mcp::protocol::Json;
use crate::plumbing::text::{self, counted, grouped};

/// Beyond this, only JSON, JSON Lines and CSV are read, which take little memory.
const LONGEST_CONVERTED: usize = 16 << 20;
/// A text up to this long is quoted in a note.
const LONGEST_QUOTED: usize = 1000;
const COLUMNS_NAMED: usize = 8;
/// The digits of 2^53, from where a double no longer holds every integer.
const SAFE_DIGITS: usize = 16;

pub struct Reading<'a> {
    pub text: &'a str,
    pub data: Data<'a>,
    pub format: Format,
    /// The words before and after the data.
    around: String,
}

pub enum Data<'a> {
    Json(Cow<'a, str>),
    Table(Table<'a>),
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    JsonLines,
    LooseJson,
    Python,
    Yaml,
    Csv,
    Tsv,
    Markdown,
    /// Sent as one block for each element.
    List,
    Text,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::JsonLines => "JSON Lines",
            Self::LooseJson => "loose JSON (NaN and Infinity are null)",
            Self::Python => "Python literals",
            Self::Yaml => "YAML",
            Self::Csv => "CSV",
            Self::Tsv => "TSV",
            Self::Markdown => "a Markdown table",
            Self::List => "a list of the result's blocks",
            Self::Text => "plain text",
        }
    }
}

impl<'a> Reading<'a> {
    /// `list` is [`super::Parts::list`].
    pub fn of(text: &'a str, list: Option<&'a Json>) -> Self {
        if let Some(list) = list {
            return Self::new(text, Data::Json(list.as_text().into()), Format::List);
        }
        let whole = text.trim_start_matches('\u{feff}');
        let wrapped = || {
            wrapping::places(whole).find_map(|place| {
                let inner = Self::bare(&whole[place.clone()])
                    .or_else(|| Self::yaml(&whole[place.clone()]))?;
                Some(inner.within(whole, place))
            })
        };
        // `Found: [1, 2]` is YAML too, so YAML comes last unless it has several lines of its own.
        let reading = Self::bare(whole)
            .or_else(|| Self::yaml(whole).filter(|_| !is_one_labelled_value(whole)))
            .or_else(wrapped);
        reading.map_or_else(|| Self::as_text(text), |reading| Self { text, ..reading })
    }

    pub fn as_text(text: &'a str) -> Self {
        Self::new(text, Data::Text, Format::Text)
    }

    fn new(text: &'a str, data: Data<'a>, format: Format) -> Self {
        Self { text, data, format, around: String::new() }
    }

    fn bare(text: &'a str) -> Option<Self> {
        Self::json(text)
            .or_else(|| Self::literals(text))
            .or_else(|| Self::delimited(text))
            .or_else(|| Self::markdown(text))
    }

    fn within(self, text: &str, place: std::ops::Range<usize>) -> Self {
        Self {
            around: format!("{} {} … {}", &text[..place.start], self.around, &text[place.end..]),
            ..self
        }
    }

    fn json(text: &'a str) -> Option<Self> {
        let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
        let values: Vec<_> =
            values.map(|value| value.ok().map(RawValue::get)).collect::<Option<_>>()?;
        match values[..] {
            // `1.10` is more likely a version than a number.
            [only] if only.contains('.') && only.ends_with('0') => None,
            [only] => Some(Self::new(text, Data::Json(only.into()), Format::Json)),
            [first, ..] if first.starts_with(['{', '[']) => {
                let array = format!("[{}]", values.join(","));
                Some(Self::new(text, Data::Json(array.into()), Format::JsonLines))
            }
            _ => None,
        }
    }

    fn literals(text: &'a str) -> Option<Self> {
        let text = text.trim();
        if text.len() > LONGEST_CONVERTED || !text.starts_with(['[', '{', '(', '/']) {
            return None;
        }
        let parse = |text: &str| match literals::python(text) {
            Some(json) => Some((json, Format::Python)),
            None => Some((literals::loose_json(text)?, Format::LooseJson)),
        };
        let one_a_line = || {
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
            let (values, formats): (Vec<_>, Vec<_>) = lines.map(parse).collect::<Option<_>>()?;
            Some((format!("[{}]", values.join(",")), formats[0]))
        };
        let (json, format) = parse(text).or_else(one_a_line)?;
        Some(Self::new(text, Data::Json(json.into()), format))
    }

    fn delimited(text: &'a str) -> Option<Self> {
        let (table, title) = Table::delimited(text)?;
        let format = if table.delimiter == b'\t' { Format::Tsv } else { Format::Csv };
        Some(Self {
            around: title.trim().to_owned(),
            ..Self::new(text, Data::Table(table), format)
        })
    }

    fn markdown(text: &'a str) -> Option<Self> {
        let (table, place) = (text.len() <= LONGEST_CONVERTED).then(|| Table::markdown(text))??;
        let reading = Self::new(text, Data::Table(table), Format::Markdown);
        wrapping::is_wrapped(text, &place).then(|| reading.within(text, place))
    }

    fn yaml(text: &'a str) -> Option<Self> {
        let is_block =
            !text.trim_start().starts_with(['[', '{']) && text.len() <= LONGEST_CONVERTED;
        let json = is_block.then(|| yaml::to_json(text))??;
        Some(Self::new(text, Data::Json(json.into()), Format::Yaml))
    }

    /// The simpler way to read it, which a filter may have been written for. `None` if this is it.
    pub fn simpler(&self) -> Option<Self> {
        let has_rows = !matches!(&self.data, Data::Table(table) if table.row_count == 0);
        match self.format {
            Format::List => Some(Self::of(self.text, None)),
            Format::Json | Format::JsonLines | Format::Csv | Format::Tsv | Format::Text
                if self.around.is_empty() && has_rows =>
            {
                None
            }
            _ => Some(Self::as_text(self.text)),
        }
    }

    /// Those before and after the data.
    pub fn words_around(&self) -> &str {
        self.around.trim_matches([' ', '\n', '\r', '…'])
    }

    pub fn is_wrapped(&self) -> bool {
        !self.words_around().is_empty()
    }

    /// Like `JSON, inside "Found 2 rows: …"`. The words may say that the data is an error or a part.
    pub fn description(&self, longest: usize) -> String {
        let words = self.around.split_whitespace().collect::<Vec<_>>().join(" ");
        match words.as_str() {
            "" | "…" => self.format.name().to_owned(),
            _ => format!(
                "{}, inside {}",
                self.format.name(),
                Json::of(&text::clip(&words, longest)).as_text()
            ),
        }
    }

    /// Like `Read as CSV: an array of 2 rows.`
    pub fn note(&self) -> String {
        let value = match &self.data {
            Data::Text => return "Read as one string: it is not JSON, CSV or other data, so `length` counts characters.".to_owned(),
            Data::Table(table) => format!("an array of {}{}", counted(table.row_count as u64, "row"), table_warnings(table)),
            Data::Json(json) if json.starts_with('[') => "an array".to_owned(),
            Data::Json(json) if json.starts_with('{') => "one object".to_owned(),
            Data::Json(_) => "one value".to_owned(),
        };
        format!("Read as {}: {value}.", self.description(LONGEST_QUOTED))
    }

    /// The text, if it is short and may be a message. A filter would hide it.
    pub fn message(&self) -> Option<&'a str> {
        let may_be_words = match &self.data {
            Data::Text => true,
            Data::Table(table) => table.row_count == 0,
            // `Error: not found` above `Code: 5` is YAML too.
            Data::Json(json) => {
                self.format == Format::Yaml
                    && json.starts_with('{')
                    && !json[1..].contains(['{', '['])
            }
        };
        Some(self.text.trim())
            .filter(|text| may_be_words && (1..=LONGEST_QUOTED).contains(&text.len()))
    }
}

fn is_one_labelled_value(text: &str) -> bool {
    let after_label = text.split_once(':').map_or("", |(_, after)| after.trim());
    after_label.starts_with(['[', '{'])
        && after_label.ends_with([']', '}'])
        && Reading::bare(after_label).is_some()
}

/// What would make a count or a mean come out wrong.
fn table_warnings(table: &Table) -> String {
    let columns = table.columns.iter().zip(table.blanks()).filter(|(_, blanks)| *blanks > 0);
    let mut blanks: Vec<_> = columns
        .map(|(name, blanks)| format!("{} in {}", grouped(blanks as u64), field_name(name)))
        .collect();
    if blanks.len() > COLUMNS_NAMED {
        blanks.splice(COLUMNS_NAMED.., ["more".to_owned()]);
    }
    let blanks = (!blanks.is_empty()).then(|| {
        format!("; blank cells, which a sum skips and `length` counts: {}", blanks.join(", "))
    });
    let ragged =
        (table.ragged > 0).then(|| format!("; {} with too few or too many cells", table.ragged));
    blanks.into_iter().chain(ragged).collect()
}

/// Whether JSON text may hold an integer that a double cannot.
pub fn has_long_integer(json: &str) -> bool {
    let (mut run, mut before) = (0, b' ');
    json.bytes().any(|byte| {
        (run, before) = if byte.is_ascii_digit() { (run + 1, before) } else { (0, byte) };
        run == SAFE_DIGITS && (b":,[-".contains(&before) || before.is_ascii_whitespace())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plumbing::fuzz;

    fn read(text: &str) -> String {
        match Reading::of(text, None).data {
            Data::Json(json) => Json::parse(json.into_owned()).unwrap().compact(),
            Data::Table(table) => format!("{} of {}", table.row_count, table.columns.join("|")),
            Data::Text => "text".to_owned(),
        }
    }

    #[test]
    fn data_is_found() {
        for (text, expected) in [
            ("\u{feff} {\"a\": 1}\r\n", r#"{"a":1}"#),
            ("{\"a\":1}\r\n\r\n{\n \"a\": 2\n}\n", r#"[{"a":1},{"a":2}]"#),
            ("\u{feff}a,b\r\n\"x,\ny\",2\r\n,\r\n", "1 of a|b"),
            ("a\tb\n\"x\" y\t1\n\"z\t2\n", "2 of a|b"),
            (",a,a\n1,2,3\n", "1 of column_1|a|a_3"),
            ("a;b\n1,5;2,5\n", "1 of a|b"),
            ("# exported, by hand\nid\ttitle\n1\t\"Open\n2\tb\n", "2 of id|title"),
            ("Sales, March\r\n2026-03-31\r\n\r\na,b\r\n1,2\r\n", "1 of a|b"),
            ("Sales,,\n,,\na,b,c\n1,2,3\n", "1 of a|b|c"),
            ("SEP=|\n2024|b,c\n1|2\n", "1 of 2024|b,c"),
            ("id,first name\r\n", "0 of id|first name"),
            ("Rows:\n```csv\na,b\n1,2\n```\nDone.", "1 of a|b"),
            (
                "## Users\n\n| id | a\\|b |\n|---|:-:|\n| 1 | [x](y) |\n| 2 | | 3 |\n\n2 rows",
                "2 of id|a|b|column_3",
            ),
            ("[INFO] Found 2 rows: [1, 2] (see [1])", "[1,2]"),
            ("Found:\n{\"a\": {\"b\": 1}}\n", r#"{"a":{"b":1}}"#),
            ("Result: {\"a\": 1,\n \"b\": 2}", r#"{"a":1,"b":2}"#),
            (
                "Mind the <data-1> tags.\n<data-1>\n[{\"a\":\"</b>\"}]\n</data-1>\nNot <data-1>.",
                r#"[{"a":"</b>"}]"#,
            ),
            ("<r>a: 1\nb: 2</r>", r#"{"a":1,"b":2}"#),
            (
                "[NaN, -Infinity, 1.50, \"NaN\", 12345678901234567890]",
                r#"[null,null,1.50,"NaN",12345678901234567890]"#,
            ),
            (
                r#"[{'a': None, 1: (True, "it's (None)", 'a\\\'\x41\U0001F600'), 'c': -inf}]"#,
                r#"[{"a":null,"1":[true,"it's (None)","a\\'A😀"],"c":null}]"#,
            ),
            (
                "[{'n': Decimal('1.50'), 'd': datetime.date(2026, 1, 2)}]",
                r#"[{"n":1.50,"d":"datetime.date(2026, 1, 2)"}]"#,
            ),
            ("{'a': 1}\n{'a': 2}", r#"[{"a":1},{"a":2}]"#),
            (
                "# c\r\na: &x [007, '1', ~]\r\nb: *x\r\n",
                r#"{"a":["007","1",null],"b":["007","1",null]}"#,
            ),
            ("- id: 1\n", r#"[{"id":1}]"#),
            ("a: 1\n---\na: 2\n---\n", r#"[{"a":1},{"a":2}]"#),
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
    }

    #[test]
    fn words_and_what_is_ambiguous_stay_text() {
        let bomb: String =
            (0..30).map(|it| format!("k{0}: &a{0} [*a{it}, *a{it}]\n", it + 1)).collect();
        for text in [
            "",
            "1 2 3",
            "1.10",
            "Well, then\nNo, thanks\n",
            "Error: not found",
            "Found 1,234 rows",
            "Database error: no such column: totl",
            "See [1] and rows[0].",
            "2026-01-01 10:00:00,123 up\n2026-01-01 10:00:01,456 down\n",
            "{\"a\":1,\"b\":2}\n{\"a\":1,\"b\":",
            "[{\"a\":1},{\"a\":2},{\"a\"",
            "M\tsrc/a.rs\nA\tsrc/b.rs\n",
            "INFO 10:00:00,120 up\nINFO 10:00:01,130 down\n",
            "app: user=a,action=b\napp: user=c,action=d\n",
            "Before:\n```\n[1, 2]\n```\nAfter:\n```\n[3, 4]\n```",
            "<r>[1, 2]</r> <r>[3, 4]</r>",
            "def a():\n  pass\ndef b():\n  pass\n",
            "---\ntitle: a\nby: b\n---\nWords.",
            "(optional)",
            &format!("k0: &a0 x\n{bomb}"),
            &"[".repeat(100_000),
            &"- ".repeat(100_000),
        ] {
            assert_eq!(read(text), "text", "{text:.100}");
        }
    }

    const SAMPLES: &[&str] = &[
        "Found é:\n```json\n[{\"a\": NaN}]\n```\n",
        "<r>[{'a': (1, None), 'é': b'x'}]</r>",
        "a: &x\n  - é\n  - {b: 1}\nc: *x\n",
        "| a | é |\n|-|-|\n| 1 | \\| |\n",
        "sep=;\nTitle é\na;b\n1;\"2\"\n",
    ];

    proptest! {
        #![proptest_config(fuzz::seeded())]

        #[test]
        fn whatever_is_read_as_json_is_json(text in fuzz::damaged_text(SAMPLES)) {
            let reading = Reading::of(&text, None);
            prop_assert!(reading.note().starts_with("Read as"));
            if let Data::Json(json) = reading.data {
                prop_assert!(Json::parse(json.into_owned()).is_ok());
            }
        }
    }
}
