//! The parts that hosts write into one text: memory files, lists of skills and agents, hooks and reminders.
//!
//! A name is taken from the text only where a host's own marker stands before it, so no content becomes a name.

use std::sync::LazyLock;

use regex::Regex;

/// The tags that hosts put around a text of their own. Each names a reminder.
const TAGS: [&str; 21] = [
    "permissions instructions",
    "environment_context",
    "collaboration_mode",
    "apps_instructions",
    "plugins_instructions",
    "skills_instructions",
    "multi_agent_role",
    "multi_agent_mode",
    "app-context",
    "tools",
    "subagent_notification",
    "turn_aborted",
    "model_switch",
    "personality_spec",
    "session_context",
    "task-notification",
    "command-name",
    "command-message",
    "local-command-caveat",
    "local-command-stdout",
    "ide_opened_file",
];
const SUMMARIES: [&str; 3] =
    ["This session is being continued", "Another language model started", "<state_snapshot>"];

/// How hosts ask for a summary of the history.
const COMPACTIONS: [&str; 3] = [
    "CRITICAL: Respond with TEXT ONLY",
    "Your task is to create a detailed summary",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
];
/// The name of that reminder.
pub const COMPACTION: &str = "compaction";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Section {
    /// Whatever the message itself is.
    Plain,
    Reminder(&'static str),
    /// Its scope and its file's name.
    Memory(String),
    Skill(String),
    Agent(String),
    Hook(String),
    Summary,
    /// The name of one of the host's own deferred tools.
    Deferred(String),
    /// What [`super::mentions`] finds of MCP.
    Mention,
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Skills,
    Agents,
    Tools,
    Namespaces,
    Instructions,
}

struct Reading {
    section: Section,
    /// The list whose heading was last read, and whether an entry has followed.
    list: Option<(List, bool)>,
    /// Markers count only in what the host wrote.
    is_hosts: bool,
    has_user_memory: bool,
}

/// The sections in their order, which together are the whole text. `is_hosts` is true of a system message.
pub fn divide(text: &str, is_hosts: bool) -> Vec<(Section, &str)> {
    let section = opening(text).unwrap_or(Section::Plain);
    // pi writes the user's prompt behind a skill's body.
    if let Some((rest, end)) = text.strip_prefix("<skill name=\"").zip(text.rfind("</skill>")) {
        let name = rest.split('"').next().and_then(name_in).unwrap_or_default();
        let (body, prompt) = text.split_at(end + "</skill>".len());
        return vec![(Section::Skill(name), body), (Section::Plain, prompt)];
    }
    if matches!(section, Section::Summary | Section::Skill(_)) {
        // Codex's tags give a skill's name and path before its body.
        let tags = text.starts_with("<skill>").then(|| text.find("</path>\n")).flatten();
        let (wrapper, body) = text.split_at(tags.map_or(0, |at| at + "</path>\n".len()));
        let both = [(Section::Reminder("skill"), wrapper), (section, body)];
        return both.into_iter().filter(|(_, text)| !text.is_empty()).collect();
    }
    let has_user_memory = text.contains("\n--- project-doc ---");
    let mut reading = Reading {
        is_hosts: is_hosts || section != Section::Plain,
        section,
        list: None,
        has_user_memory,
    };
    let (mut sections, mut end) = (Vec::<(Section, &str)>::new(), 0);
    for line in text.split_inclusive('\n') {
        let (start, trimmed) = (end, line.trim_end());
        end += line.len();
        let before = reading.section.clone();
        reading.read(trimmed);
        let is_memory = matches!(reading.section, Section::Memory(_));
        let is_wrapper = is_memory && (reading.section != before || trimmed.starts_with("</"));
        let section = if is_wrapper { &Section::Reminder("") } else { &reading.section };
        match sections.last_mut().filter(|(last, _)| last == section) {
            Some((_, known)) => *known = &text[start - known.len()..end],
            None => sections.push((section.clone(), line)),
        }
        if trimmed.ends_with("</system-reminder>") {
            reading = Reading { section: Section::Plain, list: None, is_hosts, has_user_memory };
        }
    }
    sections
}

/// For a text that is one section from its start.
fn opening(text: &str) -> Option<Section> {
    let first = text.lines().next()?;
    let tag = first.strip_prefix('<').and_then(|rest| Some(rest.split_once('>')?.0));
    if SUMMARIES.iter().any(|it| text.starts_with(it)) {
        Some(Section::Summary)
    } else if COMPACTIONS.iter().any(|it| text.starts_with(it)) {
        Some(Section::Reminder(COMPACTION))
    } else if let Some(folder) = first.strip_prefix("Base directory for this skill: ") {
        Some(Section::Skill(name_in(last_of(folder)).unwrap_or_default()))
    } else if let Some(rest) = text.strip_prefix("<skill>\n<name>") {
        Some(Section::Skill(name_in(rest.split('<').next()?).unwrap_or_default()))
    } else if first.starts_with("# AGENTS.md instructions") || tag == Some("user_instructions") {
        Some(Section::Memory(String::new()))
    } else {
        TAGS.into_iter().find(|it| tag == Some(it)).map(Section::Reminder)
    }
}

fn last_of(path: &str) -> &str {
    path.trim().rsplit(['/', '\\']).next().unwrap_or_default()
}

pub fn name_in(text: &str) -> Option<String> {
    let is_name = (1..=80).contains(&text.len())
        && text.chars().all(|it| it.is_alphanumeric() || "_-.:@".contains(it));
    is_name.then(|| text.to_owned())
}

impl Reading {
    fn read(&mut self, line: &str) {
        if line.starts_with("<system-reminder>") {
            self.is_hosts = true;
            self.section = Section::Reminder("");
        } else if self.is_hosts
            && let Some(section) = self.entry(line).or_else(|| self.marker(line))
        {
            self.section = section;
        }
    }

    fn entry(&mut self, line: &str) -> Option<Section> {
        let (list, has_begun) = self.list?;
        let named = line
            .strip_prefix("- ")
            .and_then(|rest| name_in(rest.split(' ').next()?.trim_end_matches(':')));
        let section = match list {
            List::Instructions => {
                self.list.take_if(|_| line.starts_with("## "))?;
                return Some(Section::Mention);
            }
            _ if has_begun && (line.is_empty() || line.starts_with("</")) => {
                self.list = None;
                return Some(Section::Reminder(""));
            }
            List::Skills => Section::Skill(named?),
            List::Agents => Section::Agent(named?),
            List::Tools | List::Namespaces => {
                match if list == List::Tools { name_in(line)? } else { named? } {
                    name if name.starts_with("mcp__") => Section::Mention,
                    name => Section::Deferred(name),
                }
            }
        };
        self.list = Some((list, true));
        Some(section)
    }

    fn marker(&mut self, line: &str) -> Option<Section> {
        static HOOK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^([A-Z][A-Za-z]{2,30})(:\S+)? hook (success|additional context)")
                .expect("the pattern is valid")
        });
        static FILE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:Contents of|Instructions from:|--- Context from:) (.+?\.mdc?)\b(.*)")
                .expect("the pattern is valid")
        });
        let lists = [
            ("The following skills are available", List::Skills),
            ("### Available skills", List::Skills),
            ("Available agent types", List::Agents),
            ("The following deferred tools are now available", List::Tools),
            ("Deferred tool namespaces:", List::Namespaces),
            ("# MCP Server Instructions", List::Instructions),
        ];
        if let Some((_, list)) = lists.into_iter().find(|(heading, _)| line.starts_with(heading)) {
            self.list = Some((list, false));
            return Some(Section::Reminder(""));
        }
        Some(match line {
            _ if self.section == Section::Memory(String::new()) => Section::Memory(format!(
                "{}/AGENTS.md",
                if self.has_user_memory { "user" } else { "project" }
            )),
            "<custom_instruction>" => Section::Memory("custom instructions".to_owned()),
            "</custom_instruction>" | "</available_skills>" => Section::Plain,
            _ if line.trim_start() == "<skill>" => Section::Reminder("skill"),
            _ if self.section == Section::Reminder("skill")
                && let Some(rest) = line.trim_start().strip_prefix("<name>") =>
            {
                Section::Skill(name_in(rest.split('<').next()?)?)
            }
            "--- project-doc ---" => Section::Memory("project/AGENTS.md".to_owned()),
            _ if line.starts_with("--- End of Context") => Section::Plain,
            _ if let Some(name) = line.strip_prefix("### Skill: ") => {
                Section::Skill(name_in(name)?)
            }
            _ if let Some(found) = HOOK.captures(line) => Section::Hook(found[1].to_owned()),
            _ if let Some(found) = FILE.captures(line) => {
                Section::Memory(memory_name(&found[1], &found[2]))
            }
            // A memory file or a skill may have such lines of its own.
            _ if matches!(self.section, Section::Hook(_) | Section::Mention)
                && ["# Environment", "The following ", "Today's date"]
                    .iter()
                    .any(|it| line.starts_with(it)) =>
            {
                Section::Reminder("")
            }
            _ => return None,
        })
    }
}

/// `remark` is what the host says of the file.
pub fn memory_name(path: &str, remark: &str) -> String {
    let is_in = |folder: &str| path.replace('\\', "/").contains(folder);
    let scope = match () {
        () if is_in("/memory/") && is_in("/projects/") => "auto",
        () if remark.contains("global")
            || remark == "User"
            || is_in("/.gemini/")
            || is_in("/.config/") =>
        {
            "user"
        }
        () => "project",
    };
    format!("{scope}/{}", name_in(last_of(path)).unwrap_or_default())
}
