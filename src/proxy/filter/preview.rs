//! What a model is told of a result that it is not given.

use super::landmarks::{self, Section};
use crate::mcp::protocol::Json;
use crate::mcp::results::records::{Record, Records};
use crate::mcp::results::shape::{self, Detail, Shape};
use crate::mcp::results::{Cell, Column, Data, Format, Reading, Table, has_long_integer};
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::{self, counted, grouped};

const SAMPLES: usize = 3;
const LONGEST_SAMPLE: u64 = 430;
const WRAPPING_SHOWN: usize = 150;
/// No preview has room for more entries of a section.
const MOST_ENTRIES: usize = 400;
/// Enough of a text to tell how its records are laid out.
const LINES_FOR_RECORDS: usize = 1000;

pub struct Preview<'a> {
    text: &'a str,
    reading: Reading<'a>,
    /// The data as one value, unless it is a table or text.
    json: Option<Json>,
    tokenizer: Tokenizer,
}

impl<'a> Preview<'a> {
    pub fn new(mut reading: Reading<'a>, tokenizer: Tokenizer) -> Self {
        let json = match &reading.data {
            // A page's snapshot is YAML, but only its lines say anything.
            Data::Json(_) if reading.format == Format::Yaml && is_page(reading.text) => {
                reading = Reading::as_text(reading.text);
                None
            }
            Data::Json(value) => Json::parse(value.to_string()).ok(),
            Data::Table(_) | Data::Text => None,
        };
        Self { text: reading.text, reading, json, tokenizer }
    }

    /// Like `74,587 tokens, 260,114 bytes, 1 line`.
    pub fn size(&self) -> String {
        let lines = counted(self.text.lines().count() as u64, "line");
        let (tokens, bytes) = (self.tokenizer.count(self.text), self.text.len() as u64);
        format!("{} tokens, {} bytes, {lines}", grouped(tokens), grouped(bytes))
    }

    /// The format and the field names, in at most `tokens`.
    pub fn shape(&self, tokens: u64) -> String {
        let opening = self.reading.description(WRAPPING_SHOWN);
        match &self.reading.data {
            Data::Table(table) => return self.first_that_fits(columns(&opening, table), tokens),
            Data::Text if is_page(self.text) => {
                return "A page's snapshot. Use `grep` or `lines`, or the raw `text`.".to_owned();
            }
            Data::Text => return "Plain text, read as one string.".to_owned(),
            Data::Json(_) => {}
        }
        let as_one =
            if self.reading.format == Format::JsonLines { ", read as one array" } else { "" };
        let note = if has_long_integer(self.text) {
            " (in js, integers past 2^53 are BigInt)"
        } else {
            ""
        };
        let shape = Shape::of(self.json.as_ref().unwrap_or(&Json::NULL));
        // Names say more than types, and the outer ones more than the inner.
        let by_depth = (2..=shape::MAX_DEPTH).rev().flat_map(|depth| {
            [true, false].map(|has_types| Detail { depth, fields: usize::MAX, has_types })
        });
        let by_width = [(2, 60), (1, 200), (1, 60), (1, 15)].map(|(depth, fields)| Detail {
            depth,
            fields,
            has_types: false,
        });
        let renderings = by_depth
            .chain(by_width)
            .map(|it| format!("{opening}{as_one}{note}: {}", shape.render(it)));
        self.first_that_fits(renderings, tokens)
    }

    /// What is most worth seeing of it, in at most `tokens`.
    pub fn samples(&self, tokens: u64) -> String {
        let Some(json) = &self.json else { return self.sample_of_lines(tokens) };
        let cuts = [(SAMPLES, 6, 60), (2, 6, 50), (1, 6, 40), (1, 4, 30), (1, 3, 20)];
        let samples = cuts.into_iter().map(|(elements, depth, length)| {
            format!("Sample, shortened: {}", SampleLimits { elements, depth, length }.apply(json))
        });
        // The shape has said most of it.
        self.first_that_fits(samples, tokens.min(LONGEST_SAMPLE))
    }

    fn sample_of_lines(&self, tokens: u64) -> String {
        let is_text = matches!(self.reading.data, Data::Text);
        let sections = if is_text { landmarks::sections(self.text) } else { Vec::new() };
        let for_ends = if sections.is_empty() { tokens.min(LONGEST_SAMPLE) } else { tokens / 4 };
        let shown = if is_text { 2 * SAMPLES } else { SAMPLES + 1 };
        let to_whole_record = is_text.then(|| self.lines_to_end_of_record(shown)).flatten();
        let ends = to_whole_record.into_iter().chain([shown]).flat_map(|first| {
            [200, 80, 30].into_iter().map(move |length| self.ends(first, shown / 2, length))
        });
        let ends = self.first_that_fits(ends, for_ends);
        let (mut shown, mut room) =
            (String::new(), tokens.saturating_sub(self.tokenizer.count(&ends)));
        for (place, section) in sections.iter().enumerate() {
            let part = self.fitted(section, room / (sections.len() - place) as u64) + "\n";
            room = room.saturating_sub(self.tokenizer.count(&part));
            shown += &part;
        }
        self.tokenizer.clip(&(shown + &ends), tokens)
    }

    /// Its fullest form that fits, or else as many entries of the shortest as do.
    fn fitted(&self, Section { title, forms }: &Section, tokens: u64) -> String {
        let first = |entries: &[String], count: usize| {
            let more =
                (count < entries.len()).then(|| format!("… and {} more", entries.len() - count));
            let lines: Vec<_> = entries[..count].iter().cloned().chain(more).collect();
            format!("{title}:\n{}", lines.join("\n"))
        };
        let fits = |text: &String| self.tokenizer.fits(text, tokens.saturating_sub(1));
        let whole = forms
            .iter()
            .filter(|it| it.len() <= MOST_ENTRIES)
            .map(|it| first(it, it.len()))
            .find(fits);
        whole.unwrap_or_else(|| {
            let shortest = forms.last().map_or(&[][..], Vec::as_slice);
            let counts: Vec<_> = (1..=shortest.len().min(MOST_ENTRIES)).collect();
            first(shortest, counts.partition_point(|count| fits(&first(shortest, *count))))
        })
    }

    /// How many lines that are not blank it takes for the first `count` to end where a record does.
    fn lines_to_end_of_record(&self, count: usize) -> Option<usize> {
        let lines: Vec<_> = self.text.lines().take(LINES_FOR_RECORDS).collect();
        let is_written = |line: &&&str| !line.trim().is_empty();
        let (last, _) = lines.iter().enumerate().filter(|(_, it)| is_written(it)).nth(count - 1)?;
        let Record::Whole(record) = Records::of(&lines).around(last)? else { return None };
        Some(lines[..record.end].iter().filter(is_written).count())
    }

    fn ends(&self, first: usize, last: usize, length: usize) -> String {
        let mut lines = self.text.lines().filter(|line| !line.trim().is_empty());
        let mut sample: Vec<_> =
            lines.by_ref().take(first).map(|it| text::clip(it, length)).collect();
        let last: Vec<_> = lines.by_ref().rev().take(last).collect();
        sample.extend(lines.next().map(|_| "…".to_owned()));
        sample.extend(last.into_iter().rev().map(|line| text::clip(line, length)));
        format!("First and last lines, shortened:\n{}", sample.join("\n"))
    }

    /// Failing that, the beginning of the last.
    fn first_that_fits(&self, candidates: impl Iterator<Item = String>, tokens: u64) -> String {
        let mut last = String::new();
        for candidate in candidates {
            if self.tokenizer.fits(&candidate, tokens) {
                return candidate;
            }
            last = candidate;
        }
        self.tokenizer.clip(&last, tokens)
    }
}

fn is_page(text: &str) -> bool {
    landmarks::controls(text).is_some()
}

/// With each column's type, then with only its blanks, then with only its name.
fn columns(opening: &str, table: &Table) -> impl Iterator<Item = String> {
    let ragged = match table.ragged {
        0 => String::new(),
        count => format!(" ({count} with too few or too many cells)"),
    };
    let rows = counted(table.row_count as u64, "row object");
    let opening = format!(
        "{opening}, read as an array of {rows}{ragged}. Cells are strings, but numbers compare and add as numbers"
    );
    let survey = table.survey();
    let details: [fn(&Column) -> String; 3] =
        [|column| format!(": {}{}", kinds(column), blanks(column)), blanks, |_| String::new()];
    details.into_iter().map(move |detail| {
        let all = table
            .columns
            .iter()
            .zip(&survey)
            .map(|(name, it)| shape::field_name(name) + &detail(it));
        format!("{opening}: {{{}}}", all.collect::<Vec<_>>().join(", "))
    })
}

fn kinds(column: &Column) -> String {
    let counts = [(Cell::Number, column.numbers), (Cell::Amount, column.amounts)];
    let mut kinds: Vec<_> = counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(kind, _)| kind.name().to_owned())
        .collect();
    match column.choices() {
        Some(choices) => kinds.extend(choices.iter().map(|it| Json::of(it).as_text().to_owned())),
        None => kinds.extend((column.texts > 0).then(|| Cell::Text.name().to_owned())),
    }
    kinds.join("|")
}

fn blanks(column: &Column) -> String {
    match column.blanks {
        0 => String::new(),
        count => format!(" ({} blank)", grouped(count as u64)),
    }
}

/// How much of a JSON value a sample keeps.
#[derive(Clone, Copy)]
struct SampleLimits {
    elements: usize,
    depth: usize,
    length: usize,
}

impl SampleLimits {
    const MEMBERS: usize = 40;

    fn apply(self, value: &Json) -> String {
        let inner = Self { depth: self.depth.saturating_sub(1), ..self };
        let limit = |most| if self.depth == 0 { 0 } else { most };
        let listed = |mut shown: Vec<String>, total: usize| {
            shown.extend((total > shown.len()).then(|| "…".to_owned()));
            shown.join(",")
        };
        let quoted = |text: &str| Json::of(&text::clip(text, self.length)).as_text().to_owned();
        if value.is_array() {
            let elements = value.elements();
            let shown = elements.iter().take(limit(self.elements)).map(|it| inner.apply(it));
            format!("[{}]", listed(shown.collect(), elements.len()))
        } else if value.is_object() {
            let members = value.members();
            let member = |(key, value)| format!("{}:{}", quoted(key), inner.apply(value));
            let shown = members.iter().take(limit(Self::MEMBERS)).map(member);
            format!("{{{}}}", listed(shown.collect(), members.iter().count()))
        } else {
            value.as_string().map_or_else(|| text::clip(value.as_text(), 100), |text| quoted(&text))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plumbing::fuzz;

    const RESULTS: &[&str] = &[
        r#"{"rows":[{"id":12345678901234567,"a b":[[],{"é":null}]},{"id":"\ud83d"}],"next":true}"#,
        "{\"a\":1}\r\n[2]\r\n{\"a\":\"x\"}\n",
        "Found:\n```json\n[\n{\"name\":\"one\"},\n{\"name\":\"another one\"}\n]\n```",
        "# export\nid,name,name\r\n1,\"a,\nb\",c\r\n2,é,\r\n",
        "diff --git a/é b/é\n--- a/é\n+++ b/é\n@@\n+a\n--- x\n+++ y\n",
        "fn a() {\nERROR é\n  def b():\nclass C\n",
        "id\ttitle\n1\t\"Open\n2\tb\n",
    ];

    #[test]
    fn the_shape_covers_every_element() {
        let rows =
            r#"{"id":1,"state":"open"},"#.repeat(9) + r#"{"id":null,"state":"shut","a b":[1,2]}"#;
        assert_eq!(
            Preview::new(Reading::of(&format!("[{rows}]"), None), Tokenizer::default()).shape(500),
            r#"JSON: [10× {id: number|null, state: "open"|"shut", "a b"?: [2× number]}]"#
        );
    }

    proptest! {
        #![proptest_config(fuzz::seeded())]

        #[test]
        fn any_text_is_previewed_within_its_allowance(
            text in prop_oneof![
                fuzz::damaged_text(RESULTS),
                prop::collection::vec(r#"[\[\]{}",:\t\n]|"[a-c]":|\{"k":\[1\]\}|a,b\n|\PC{0,40}"#, 0..60).prop_map(|pieces| pieces.concat()),
            ],
            tokens in 20..200u64,
        ) {
            let tokenizer = Tokenizer::default();
            let preview = Preview::new(Reading::of(&text, None), tokenizer);
            prop_assert!(tokenizer.count(&preview.shape(tokens)) <= tokens);
            prop_assert!(tokenizer.count(&preview.samples(tokens)) <= tokens);
        }
    }
}
