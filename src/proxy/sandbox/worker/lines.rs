//! `grep` and `lines`, which read any result as text.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use regex::{Match, Regex};

use super::Evaluation;
use crate::mcp::results::records::{self, Record, Records};
use crate::plumbing::text::{self, counted};
use crate::proxy::sandbox::{Extent, Grep, Output};

/// More than a page can show. The proxy cuts it to the budget, and says so.
const LONGEST_SELECTION: usize = 1 << 20;
/// Minified JSON is one line, so of a longer line only the object around each match is shown.
const LONGEST_LINE: usize = 1000;
const SURROUNDING_BYTES: usize = 150;
const USUAL_CONTEXT: usize = 2;
/// Prose has so many words in a line, or more, and nearly nothing else.
const WORDS_IN_PROSE: usize = 8;

/// As grep writes it: `7:a match`, `8-its context`, and `--` where lines are left out.
pub(super) fn grep(Grep { pattern, context, lines: range }: &Grep, input: &str) -> Evaluation {
    let regex =
        Regex::new(pattern).map_err(|error| format!("grep takes a regular expression. {error}"))?;
    let lines: Vec<_> = input.lines().collect();
    let searched = range.as_ref().map_or(Ok(1..=lines.len()), |it| within(it, lines.len()))?;
    let matching: Vec<_> = searched.clone().filter(|it| regex.is_match(lines[it - 1])).collect();
    let (mut shown, mut next) = (String::new(), 1);
    for number in with_context(&matching, *context, &lines) {
        if shown.len() > LONGEST_SELECTION {
            break;
        }
        if *context != Some(0) && number > next && !shown.is_empty() {
            shown += "--\n";
        }
        let line = lines[number - 1];
        if matching.binary_search(&number).is_ok() {
            show_match(&regex, number, line, &mut shown);
        } else {
            shown += &format!("{number}-{}\n", text::clip(line, 2 * SURROUNDING_BYTES));
        }
        next = number + 1;
    }
    let extent = Extent {
        lines: searched,
        total: lines.len(),
        matching: matching.len(),
        is_cut: shown.len() > LONGEST_SELECTION,
        prose_bytes: is_prose(&lines).then_some(input.len()),
    };
    Ok(Output { answer: shown.pop().map(|_| shown), extent: Some(extent), ..Output::default() })
}

/// The numbers of the lines to show. Unless `context` is given, a match brings its whole record.
fn with_context(matching: &[usize], context: Option<usize>, lines: &[&str]) -> BTreeSet<usize> {
    let (records, mut numbers) = (Records::of(lines), BTreeSet::new());
    let around = context.unwrap_or(USUAL_CONTEXT);
    // Each line that is shown takes a few bytes at least.
    for &found in matching.iter().take(LONGEST_SELECTION / 2) {
        let last = numbers.last().copied().unwrap_or(0);
        let near = found.saturating_sub(around).max(last + 1)..=(found + around).min(lines.len());
        match context.is_none().then(|| records.around(found - 1)).flatten() {
            Some(Record::Whole(record)) => numbers.extend(record.start + 1..=record.end),
            Some(Record::OpensAt(line)) => numbers.extend(near.chain([line + 1])),
            None => numbers.extend(near),
        }
        numbers.insert(found);
    }
    numbers
}

/// A rule in prose may be amended anywhere, in other words.
fn is_prose(lines: &[&str]) -> bool {
    let is_sentence = |line: &&&str| {
        let is_wordy = |it: &char| it.is_alphabetic() || it.is_whitespace() || !it.is_ascii();
        let is_long =
            line.split_whitespace().nth(WORDS_IN_PROSE - 1).is_some() || line.contains('。');
        is_long && 5 * line.chars().filter(is_wordy).count() > 4 * line.chars().count()
    };
    let bytes = |all: &mut dyn Iterator<Item = &&str>| all.map(|line| line.len()).sum::<usize>();
    2 * bytes(&mut lines.iter().filter(is_sentence)) > bytes(&mut lines.iter())
}

fn show_match(regex: &Regex, number: usize, line: &str, shown: &mut String) {
    if line.len() <= LONGEST_LINE {
        return *shown += &format!("{number}:{line}\n");
    }
    let (objects, mut shown_until) = (records::short_objects(line, LONGEST_LINE), 0);
    for found in regex.find_iter(line) {
        if shown.len() > LONGEST_SELECTION {
            break;
        }
        if found.end() > shown_until {
            let object = records::object_around(&objects, found.start());
            let object = object.filter(|object| object.end >= found.end());
            let part = object.unwrap_or_else(|| surroundings(line, found));
            let mark = |is_cut| if is_cut { "…" } else { "" };
            let (before, after) = (mark(part.start > 0), mark(part.end < line.len()));
            shown_until = part.end;
            *shown += &format!("{number}:{before}{}{after}\n", &line[part]);
        }
    }
}

fn surroundings(line: &str, found: Match) -> Range<usize> {
    let end = found.end().min(found.start() + LONGEST_LINE) + SURROUNDING_BYTES;
    line.floor_char_boundary(found.start().saturating_sub(SURROUNDING_BYTES))
        ..line.ceil_char_boundary(end)
}

/// Line ends stay as they are, so that an edit copied from the lines finds its place.
pub(super) fn select(range: &str, input: &str) -> Evaluation {
    let total = input.lines().count();
    let lines = within(range, total)?;
    let selected: String =
        input.split_inclusive('\n').take(*lines.end()).skip(lines.start() - 1).collect();
    let selected = selected.strip_suffix('\n').map_or(&*selected, |it| it.trim_end_matches('\r'));
    let shown = &selected[..selected.floor_char_boundary(LONGEST_SELECTION)];
    let is_cut = shown.len() < selected.len();
    let extent = Extent { lines, total, matching: 0, is_cut, prose_bytes: None };
    Ok(Output { answer: Some(shown.to_owned()), extent: Some(extent), ..Output::default() })
}

fn within(range: &str, total: usize) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = parse_range(range, total).ok_or_else(|| {
        format!(
            "`lines` is {:?}; write it like \"10-40\", \"10-\", \"10\", or \"-20\" for the last 20. Lines count from 1.",
            text::clip(range, 50)
        )
    })?;
    if first > total {
        return Err(format!(
            "There is no line {first}: the result has {}.",
            counted(total as u64, "line")
        ));
    }
    Ok(first..=last.min(total))
}

/// Models also write `10:40`, `10..40` and `[10, 40]`.
fn parse_range(range: &str, total: usize) -> Option<(usize, usize)> {
    let range = range.replace("..", "-").replace(['[', ']', ' '], "");
    let number = |text: &str| text.parse::<usize>().ok();
    let (first, last) = match range.split_once(['-', ':', ',', '–']) {
        None => (number(&range)?, number(&range)?),
        Some(("", count)) if range.starts_with('-') => {
            (total.saturating_sub(number(count)?) + 1, total)
        }
        Some(("", last)) => (1, number(last)?),
        Some((first, "")) => (number(first)?, usize::MAX),
        Some((first, last)) => (number(first)?, number(last)?),
    };
    (first.max(1) <= last).then_some((first.max(1), last))
}
