//! The lines of a long text that decide the next step: a diff's files, a page's controls, a log's
//! failures, a source file's outline.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use crate::plumbing::text::{self, counted};

const LONGEST_LINE: usize = 160;
const LONGEST_DEFINITION: usize = 70;
const FEWEST_DEFINITIONS: usize = 3;

pub(super) struct Section {
    pub title: String,
    /// The same entries in several forms, the fullest first.
    pub forms: Vec<Vec<String>>,
}

struct ChangedFile<'a> {
    line: usize,
    path: &'a str,
    added: u64,
    removed: u64,
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub(super) fn sections(text: &str) -> Vec<Section> {
    if let Some(only) = changed_files(text).or_else(|| controls(text)) {
        return vec![only];
    }
    let outline = outline(text);
    // Source code speaks of errors without having any.
    failures(text, outline.is_none()).into_iter().chain(outline).collect()
}

fn changed_files(text: &str) -> Option<Section> {
    let (mut files, mut is_in_header) = (Vec::<ChangedFile>::new(), false);
    let mut lines = (1..).zip(text.lines()).peekable();
    while let Some((number, line)) = lines.next() {
        let new_name =
            lines.next_if(|(_, next)| line.starts_with("--- ") && next.starts_with("+++ "));
        let path = match (line.strip_prefix("diff --git "), new_name) {
            (Some(paths), _) => paths.rsplit_once(" b/").map(|(_, new)| new).or(Some(paths)),
            (_, Some(_)) if is_in_header => None,
            (_, Some((_, new))) if new.contains("/dev/null") || new == "+++ None" => {
                Some(&line[4..])
            }
            (_, Some((_, new))) => Some(new[4..].strip_prefix("b/").unwrap_or(&new[4..])),
            _ => None,
        };
        is_in_header = line.starts_with("diff --git ") || (is_in_header && !line.starts_with("@@"));
        match (path, files.last_mut()) {
            (Some(path), _) => files.push(ChangedFile { line: number, path, added: 0, removed: 0 }),
            (None, Some(file)) if !is_in_header => {
                file.added += u64::from(line.starts_with('+'));
                file.removed += u64::from(line.starts_with('-'));
            }
            _ => {}
        }
    }
    let path = |file: &ChangedFile| text::clip(file.path, LONGEST_LINE);
    let full =
        |it: &ChangedFile| format!("{}: {} +{} -{}", it.line, path(it), it.added, it.removed);
    (!files.is_empty()).then(|| Section {
        title: format!("A diff of {}", counted(files.len() as u64, "file")),
        forms: vec![files.iter().map(full).collect(), files.iter().map(path).collect()],
    })
}

/// Of a browser's snapshot. Controls that differ only in their references are shown once, and links last.
pub(super) fn controls(text: &str) -> Option<Section> {
    static CONTROL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"^(?:- '?|uid=\S+ )(textbox|searchbox|combobox|listbox|checkbox|radio|switch|slider|spinbutton|button|tab|menuitem|link)\b(?: "[^"]*")?"#,
        )
    });
    struct Alike {
        entry: String,
        count: u64,
        rank: usize,
    }
    if !text.contains("[ref=") && !text.contains("uid=") {
        return None;
    }
    let mut found = IndexMap::<&str, Alike>::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let Some(control) = CONTROL.captures(line) else { continue };
        let (role, whole) = (control.get(1)?, control.get_match());
        let shown = line.trim_start_matches("- ").replace(" [cursor=pointer]", "");
        let entry = format!("{number}: {}", text::clip(shown.trim_end_matches(':'), LONGEST_LINE));
        let rank = ["button", "tab", "menuitem", "link"].iter().position(|it| *it == role.as_str());
        let first = Alike { entry, count: 0, rank: rank.map_or(0, |rank| rank + 1) };
        found.entry(&line[role.start()..whole.end()]).or_insert(first).count += 1;
    }
    // A control that repeats stands for many, so it comes before the others of its kind.
    found.sort_by_key(|_, alike| (alike.rank, alike.count == 1));
    let entry = |Alike { entry, count, .. }: &Alike| match count {
        1 => entry.clone(),
        _ => format!("{entry} (and {} like it; grep finds each in its record)", count - 1),
    };
    (!found.is_empty()).then(|| Section {
        title: "The page's controls".to_owned(),
        forms: vec![found.values().map(entry).collect()],
    })
}

/// Lines that differ only in their numbers are shown once. Those that shout come first.
fn failures(text: &str, takes_mentions: bool) -> Option<Section> {
    static LOUD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?-u:\b)(FAIL(ED|URE)?|ERROR|ERR!|FATAL|CRITICAL|PANIC|panicked at|Traceback)(?-u:\b)|^(not ok|error(\[\w+\])?:|fatal:|panic:|[\w.]*(Error|Exception):)",
        )
    });
    static MENTION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i-u)\b(fail(s|ed|ure)?|error|fatal|exception|timed out|denied|refused|segmentation fault)\b",
        )
    });
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i-u)\b(ok|passed|expected failure)$|\b(0|no) (fail|error)|\b(failed|errors?)[=:] ?0\b",
        )
    });
    struct Alike<'a> {
        number: usize,
        line: &'a str,
        count: u64,
        is_loud: bool,
    }
    let mut found = IndexMap::<String, Alike>::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let is_loud = LOUD.is_match(line);
        if is_loud || (takes_mentions && MENTION.is_match(line) && !HARMLESS.is_match(line)) {
            let form = line.chars().filter(|it| !it.is_ascii_digit()).take(LONGEST_LINE).collect();
            found.entry(form).or_insert(Alike { number, line, count: 0, is_loud }).count += 1;
        }
    }
    found.sort_by_key(|_, alike| !alike.is_loud);
    let entry = |Alike { number, line, count, .. }: &Alike| {
        let more = if *count > 1 { format!(" (and {} like it)", count - 1) } else { String::new() };
        format!("{number}: {}{more}", text::clip(line, LONGEST_LINE))
    };
    (!found.is_empty()).then(|| Section {
        title: "Lines that speak of a failure".to_owned(),
        forms: vec![found.values().map(entry).collect()],
    })
}

fn outline(text: &str) -> Option<Section> {
    static DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x-u)
            ^\s*((pub(\(\w+\))?|export|default|async|static|public|private|protected|abstract|final|unsafe|const)\s+)*
                (fn|def|func|function\*?|fun|class|struct|enum|trait|impl|interface|type|mod|module|namespace)[\s<]+[\w(]
            | ^\s*(public|private|protected)\s[\w\s<>\[\],]+\(
            | ^(export\s+)?const\s+\w+\s*=\s*(async\s*)?\(
            | ^\w[\w\s*]*\s\**\w+\([\w\s*,\[\]]*\)\s*\{?$",
        )
    });
    static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^#{1,4} \S"));
    let matching = |pattern: &Regex| {
        let lines: Vec<_> =
            (1u64..).zip(text.lines()).filter(|(_, it)| pattern.is_match(it)).collect();
        Some(lines).filter(|lines| lines.len() >= FEWEST_DEFINITIONS)
    };
    let lines = matching(&DEFINITION).or_else(|| matching(&HEADING))?;
    let entry = |number: u64, line: &str| {
        format!(
            "{number}: {}",
            text::clip(line.trim().trim_end_matches(['{', ':', ' ']), LONGEST_DEFINITION)
        )
    };
    let named = |(number, line): &(u64, &str)| {
        entry(*number, line.split(['(', '<', '=']).next().unwrap_or(line))
    };
    let outermost = lines.iter().filter(|(_, line)| !line.starts_with(char::is_whitespace));
    let forms = [
        lines.iter().map(|(number, line)| entry(*number, line)).collect(),
        lines.iter().map(named).collect(),
        outermost.map(named).collect::<Vec<_>>(),
    ];
    Some(Section {
        title: format!("Outline, of {} places", lines.len()),
        forms: forms.into_iter().filter(|form| form.len() >= FEWEST_DEFINITIONS).collect(),
    })
}
