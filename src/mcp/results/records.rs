//! The record that a line belongs to: a commit in a log, a product on a page, an entry of a YAML list.
//!
//! A fixed number of lines around a match would show the end of one record beside the start of another.

use std::collections::HashSet;
use std::ops::Range;

/// A longer block is a section, and no record.
const LONGEST_RECORD: usize = 40;
/// How far the start of a long record is looked for.
const FARTHEST_OPENING: usize = 1000;
const LONGEST_LABEL: usize = 30;
/// Records that each begin with one label are told from chance by so many of them.
const FEWEST_RECORDS: usize = 3;

pub struct Records<'a> {
    lines: &'a [&'a str],
    /// The label that opens each record of a text such as a git log, and so its first line's.
    opening_label: Option<&'a str>,
}

/// Lines are counted from 0.
#[derive(Debug, PartialEq, Eq)]
pub enum Record {
    Whole(Range<usize>),
    /// It is too long to show, so this is only its first line.
    OpensAt(usize),
}

impl<'a> Records<'a> {
    pub fn of(lines: &'a [&'a str]) -> Self {
        Self { lines, opening_label: opening_label(lines) }
    }

    /// `None` if the line stands alone, as in a log or in prose.
    pub fn around(&self, line: usize) -> Option<Record> {
        let labelled = self.labelled(line);
        if matches!(labelled, Some(Record::Whole(_))) {
            return labelled;
        }
        let block = self.largest_block(line).filter(|block| block.len() > 2);
        labelled.or(block.or_else(|| self.under_heading(line)).map(Record::Whole))
    }

    fn labelled(&self, line: usize) -> Option<Record> {
        let label = self.opening_label?;
        let opens = |place: &usize| label_of(self.lines[*place]) == Some(label);
        let start = (line.saturating_sub(FARTHEST_OPENING)..=line).rev().find(opens)?;
        let last = (start + LONGEST_RECORD).min(self.lines.len());
        let end = (start + 1..last).find(opens).or((last == self.lines.len()).then_some(last));
        Some(end.map_or(Record::OpensAt(start), |end| Record::Whole(self.trimmed(start..end))))
    }

    /// Of the indented blocks that hold the line, the outermost that is short enough.
    fn largest_block(&self, line: usize) -> Option<Range<usize>> {
        let (mut depth, mut largest) = (usize::MAX, None);
        for start in (line.saturating_sub(LONGEST_RECORD)..=line).rev() {
            let Some(own) = indentation(self.lines[start]).filter(|own| *own < depth) else {
                continue;
            };
            depth = own;
            let is_outside = |it: &&str| indentation(it).is_some_and(|other| other <= own);
            match self.run_from(start, is_outside) {
                Some(block) => largest = Some(self.with_closing_line(block)),
                None => break,
            }
        }
        largest
    }

    /// On a page without blocks, what follows a heading is its own.
    fn under_heading(&self, line: usize) -> Option<Range<usize>> {
        let is_heading =
            |it: &&str| it.trim_start().starts_with("- heading ") || it.contains(" heading \"");
        let mut before = (line.saturating_sub(LONGEST_RECORD)..=line).rev();
        let start = before.find(|place| is_heading(&self.lines[*place]))?;
        self.run_from(start, is_heading).filter(|run| run.contains(&line))
    }

    /// Up to the next line that `ends` it. `None` if that is too far.
    fn run_from(&self, start: usize, ends: impl Fn(&&str) -> bool) -> Option<Range<usize>> {
        let rest = &self.lines[start + 1..];
        let length = rest.iter().take(LONGEST_RECORD).position(ends).unwrap_or(rest.len());
        (length < LONGEST_RECORD).then(|| self.trimmed(start..start + 1 + length))
    }

    fn trimmed(&self, lines: Range<usize>) -> Range<usize> {
        let last = lines.clone().rfind(|place| indentation(self.lines[*place]).is_some());
        lines.start..last.unwrap_or(lines.start) + 1
    }

    fn with_closing_line(&self, block: Range<usize>) -> Range<usize> {
        let closes = |next: &&str| {
            next.trim_start().starts_with(['}', ']', ')'])
                && indentation(next) == indentation(self.lines[block.start])
        };
        let is_closed = block.len() > 1 && self.lines.get(block.end).is_some_and(closes);
        block.start..block.end + usize::from(is_closed)
    }
}

/// The one of a line's [`short_objects`] that holds the byte at `place`.
pub fn object_around(objects: &[Range<usize>], place: usize) -> Option<Range<usize>> {
    objects
        .get(objects.partition_point(|object| object.end <= place))
        .filter(|it| it.contains(&place))
        .cloned()
}

/// The outermost objects of a JSON line that have at most `longest` bytes, in order.
pub fn short_objects(line: &str, longest: usize) -> Vec<Range<usize>> {
    let (mut objects, mut open) = (Vec::<Range<usize>>::new(), Vec::new());
    let mut bytes = line.bytes().enumerate();
    while let Some((place, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((_, inside)) = bytes.next().filter(|(_, it)| *it != b'"') {
                    if inside == b'\\' {
                        bytes.next();
                    }
                }
            }
            b'{' => open.push(place),
            b'}' if let Some(start) = open.pop().filter(|start| place - start < longest) => {
                objects.truncate(objects.partition_point(|inner| inner.start < start));
                objects.push(start..place + 1);
            }
            _ => {}
        }
    }
    objects
}

/// `None` for a blank line.
fn indentation(line: &str) -> Option<usize> {
    line.find(|it: char| !it.is_whitespace())
}

/// `Author` of `Author: …`. Git writes `commit` without a colon.
fn label_of(line: &str) -> Option<&str> {
    let opening = &line[..line.floor_char_boundary(LONGEST_LABEL)];
    let label = opening.split_once(':').map(|(label, _)| label);
    let is_word = |label: &&str| {
        label.starts_with(char::is_alphabetic)
            && label.chars().all(|it| it.is_alphabetic() || " -_".contains(it))
    };
    line.starts_with("commit ").then_some("commit").or(label.filter(is_word))
}

/// The first label that keeps recurring, each time followed by the same other label.
fn opening_label<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let labels: Vec<_> =
        lines.iter().take(FARTHEST_OPENING).filter_map(|it| label_of(it)).collect();
    let mut tried = HashSet::new();
    labels.iter().copied().filter(|label| tried.insert(*label)).find(|label| {
        let followers: Vec<_> =
            labels.windows(2).filter(|pair| pair[0] == *label).map(|pair| pair[1]).collect();
        let kinds: HashSet<_> = followers.iter().collect();
        // A merge commit has one more line.
        followers.len() >= FEWEST_RECORDS && kinds.len() <= 2 && !kinds.contains(label)
    })
}
