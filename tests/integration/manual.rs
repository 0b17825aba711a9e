//! The manual against the binary. `CTXTAX_UPDATE_DOCS=1` rewrites the pages that are made from it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use regex::Regex;

use crate::support::*;

fn path_of(page: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(page)
}

fn read(page: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path_of("").join(page)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = walkdir::WalkDir::new(path_of("docs")).into_iter().map(|it| it.unwrap().into_path());
    let docs = docs.filter(|it| it.extension().is_some_and(|it| it == "md"));
    docs.chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"].map(path_of))
        .collect()
}

fn assert_page(page: &str, text: &str, normalise: fn(&str) -> String) {
    if std::env::var_os("CTXTAX_UPDATE_DOCS").is_some() {
        std::fs::write(path_of(page), text).unwrap();
    }
    let difference = diffy::create_patch(&normalise(&read(page)), &normalise(text)).to_string();
    assert!(
        !difference.contains("@@"),
        "{page} is out of date; run this with CTXTAX_UPDATE_DOCS=1\n{difference}"
    );
}

/// Runs each command of the `console` blocks in one shell, and gives the page with what they printed.
/// A block that shows a line of `…` leaves out what stands between its neighbours.
fn with_real_output(page: &str) -> String {
    const END: &str = "end of a command's output\n";
    let (home, steps) = (
        Home::new(),
        Regex::new(r"(?m)^\$ (.*\n(?:> .*\n)*)((?:(?:[^$`\n].*|\$[^ ].*|`[^`].*)?\n)*)").unwrap(),
    );
    let command_of = |step: &regex::Captures| step[1].replace("\n> ", "\n");
    let script = String::from_iter(
        steps
            .captures_iter(page)
            .map(|it| format!("{}printf %s {END:?}\n", command_of(&it).to_owned())),
    );
    let folder = Path::new(env!("CARGO_BIN_EXE_ctxtax")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell
        .env_clear()
        .current_dir(home.path(""))
        .env("HOME", home.path(""))
        .env("CTXTAX_SYSTEM_ROOT", home.path(""));
    shell.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    let outcome = Outcome::of(
        shell.args(["-ec", &format!("exec 2>&1\n{}", script.replace("\\n\"", "\n\""))]),
    );
    assert_eq!(outcome.status, 0, "{}", outcome.stdout);
    let own_paths =
        [(home.path("practice"), "/home/me/practice"), (folder.to_owned(), "/home/me/.local/bin")];
    let printed = own_paths
        .iter()
        .fold(outcome.stdout, |text, (own, shown)| text.replace(own.to_str().unwrap(), shown));
    let mut outputs = printed.split(END);
    steps
        .replace_all(page, |step: &regex::Captures| {
            format!("$ {}{}", &step[1], abridged(outputs.next().unwrap(), &step[2]))
        })
        .into_owned()
}

/// As many of the first and of the last lines as `shown` has around its `…`.
fn abridged(output: &str, shown: &str) -> String {
    let Some((head, tail)) = shown.split_once("…\n") else { return output.to_owned() };
    let lines = Vec::from_iter(output.split_inclusive('\n'));
    format!(
        "{}…\n{}",
        lines[..head.lines().count()].concat(),
        lines[lines.len() - tail.lines().count()..].concat()
    )
}

fn without_dates(text: &str) -> String {
    let changing = Regex::new(r"\d{4}-\d\d-\d\d([T ][\d:.]+Z?)?|wrapped/[\w./-]+").unwrap();
    changing.replace_all(text, "*").into_owned()
}

#[test]
fn the_tutorial_shows_what_its_commands_print() {
    let page = read("docs/tutorial.md");
    assert!(page.matches("\n$ ctxtax ").count() >= 6);
    assert_page("docs/tutorial.md", &with_real_output(&page), without_dates);
}

#[test]
fn the_guide_to_trials_shows_what_its_commands_print() {
    let page = read("docs/check/trial.md");
    assert!(page.contains("\nVerdict: lean saves.\n"));
    assert_page("docs/check/trial.md", &with_real_output(&page), without_dates);
}

#[test]
fn the_readme_shows_lines_of_the_audit_of_real_logs() {
    let Some(real_logs) = corpus("real-logs") else { return };
    let (home, readme) = (unpacked(&real_logs, "a"), read("README.md"));
    let block = readme.split("```").nth(1).unwrap();
    let mut shown = block.lines().skip(1).filter(|line| *line != "…");
    let words = shown.next().unwrap().split(' ').skip(2);
    let printed = home.run(&Vec::from_iter(words.chain(["a"]))).stdout;
    let missing = Vec::from_iter(shown.filter(|line| !printed.lines().any(|it| it == *line)));
    assert!(missing.is_empty() && block.contains("ctxtax apply"), "{missing:#?}\n{printed}");
}

/// That of a command, and then those of its own commands. An option that has been `seen` is only named.
fn help_of(home: &Home, words: &[&str], seen: &mut HashSet<String>) -> String {
    let help = home.run(&[words, &["-h"]].concat()).stdout;
    // The options that every command takes stand once, under the first heading.
    let own = help.split("\nShared options:").next().filter(|_| !words.is_empty()).unwrap_or(&help);
    let option = Regex::new(r"(?m)^ +(?:-\w, )?(--[\w-]+).*\n(?: {8,}[^ -].*\n)*").unwrap();
    let mut repeated = Vec::new();
    let own = option.replace_all(own, |found: &regex::Captures| {
        match seen.insert(String::from_iter(found[0].split_whitespace())) {
            true => return found[0].to_owned(),
            false if &found[1] == "--help" => {}
            false => repeated.push(found[1].to_owned()),
        }
        String::new()
    });
    let mut text = format!(
        "\n## {}\n\n```text\n{}\n```\n",
        [&["ctxtax"], words].concat().join(" "),
        Vec::from_iter(own.trim_end().trim_end_matches("\n\nOptions:").lines().map(str::trim_end))
            .join("\n")
    );
    if !repeated.is_empty() {
        text += &format!("\nAs above: `{}`.\n", repeated.join("`, `"));
    }
    let listed = help
        .split("\nCommands:\n")
        .nth(1)
        .unwrap_or_default()
        .lines()
        .take_while(|it| !it.is_empty());
    for name in listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|it| !["", "help"].contains(it))
    {
        text += &help_of(home, &[words, &[name]].concat(), seen);
    }
    text
}

#[test]
fn the_page_of_flags_is_the_binarys_help() {
    let page = read("docs/reference/flags.md");
    let introduction = page.split("\n## ").next().unwrap();
    assert_page(
        "docs/reference/flags.md",
        &(introduction.to_owned() + &help_of(&Home::new(), &[], &mut HashSet::new())),
        str::to_owned,
    );
}

#[test]
fn every_flag_that_the_manual_gives_ctxtax_exists() {
    let (flags, used) = (
        read("docs/reference/flags.md"),
        Regex::new(r"ctxtax ((?:ledger )?[a-z]+)([^`\n#|]*)").unwrap(),
    );
    let section = |name: &str| flags.split(&format!("## {name}\n")).nth(1)?.split("\n## ").next();
    for page in pages() {
        for command in used.captures_iter(&read(&page)) {
            let own_words = command[2].split(' ').take_while(|word| *word != "--");
            let Some(help) = section(&format!("ctxtax {}", &command[1])) else { continue };
            for flag in own_words
                .filter(|word| word.starts_with("--"))
                .flat_map(|it| it.split(['=', ',', '.', ';']).next())
            {
                assert!(
                    help.contains(flag) || section("ctxtax").unwrap().contains(flag),
                    "{}: {}",
                    page.display(),
                    &command[0]
                );
            }
        }
    }
}

#[test]
fn every_message_in_troubleshooting_is_one_of_the_programs() {
    let files = walkdir::WalkDir::new(path_of("src")).into_iter().map(|it| it.unwrap().into_path());
    let source =
        String::from_iter(files.filter(|it| it.extension().is_some_and(|it| it == "rs")).map(read));
    let page = read("docs/troubleshooting.md");
    let messages = Vec::from_iter(
        page.lines().filter_map(|line| line.strip_prefix("### \"")?.strip_suffix('"')),
    );
    assert!(messages.len() > 15);
    let parts = messages.iter().flat_map(|message| message.split('…')).map(str::trim);
    assert_eq!(Vec::from_iter(parts.filter(|part| !source.contains(part))), [""; 0]);
}

fn anchors_in(page: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), None::<String>);
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::Text(text) | Event::Code(text) => heading.iter_mut().for_each(|it| *it += &text),
            Event::End(TagEnd::Heading(_)) => anchors.extend(heading.take()),
            _ => {}
        }
    }
    let anchor = |heading: String| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    anchors.into_iter().map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        for event in Parser::new(&read(&page)) {
            let (Event::Start(Tag::Link { dest_url, .. })
            | Event::Start(Tag::Image { dest_url, .. })) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = target.exists()
                && (anchor.is_empty() || anchors_in(&read(&target)).iter().any(|it| it == anchor));
            if !is_there && !file.starts_with("https://") {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn each_schedule_of_the_fleet_guide_makes_a_laptop_that_only_audits_push() {
    let guide = read("docs/see/fleet.md");
    let scheduled = |marker: &str| {
        let line = guide
            .lines()
            .find(|line| line.contains(marker))
            .unwrap_or_else(|| panic!("no line has {marker}"));
        let words = line
            .split([' ', '"', '\'', '<', '>'])
            .filter(|word| !["", "string", "/string", "/array"].contains(word));
        Vec::from_iter(
            words
                .skip_while(|word| !word.contains("ctxtax"))
                .skip(1)
                .take_while(|word| !word.starts_with('/'))
                .map(str::to_owned),
        )
    };
    let central = fleet::Central::new("");
    for (turns, (marker, user)) in
        (1..).zip([("ExecStart=", "ann"), ("<array>", "bob"), ("/TR ", "cyd")])
    {
        let laptop = Home::new();
        fleet::Logged::new(user, &["2026-06-01T10:00:00Z"]).write(&laptop);
        laptop.write(
            ".config/ctxtax/policy.toml",
            format!("push = '{}'", central.dashboard.origin()),
        );
        let words = scheduled(marker);
        let outcome = Outcome::of(
            laptop
                .command(&Vec::from_iter(words.iter().map(String::as_str)))
                .env("CTXTAX_PUSH_TOKEN", fleet::token(user)),
        );
        assert_eq!(outcome.status, 0, "{words:?}: {}", outcome.stderr);
        central.overview("lead", "", turns);
    }
}
