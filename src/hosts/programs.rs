//! What a call of a host's own tool runs. Of a shell's programs only common ones are named, since a command is content.

use serde::{Deserialize, Serialize};

use super::levers::ResultKind;
use super::sections;
use crate::mcp::protocol::Json;

const SHELLS: [&str; 8] = [
    "Bash",
    "bash",
    "shell",
    "shell_command",
    "local_shell",
    "exec_command",
    "run_shell_command",
    "PowerShell",
];
const PROGRAMS: &str = "awk aws az bun bundle cargo cat cmake curl deno diff docker dotnet echo eslint fd find gcloud gh git go gradle grep \
    head java jest jq kubectl ls make mvn nl node npm npx php pip playwright pnpm psql pytest python rg ruby ruff sed sqlite3 swift \
    tail terraform tree tsc uv vitest wc xcodebuild yarn";
/// They only set the scene for the program.
const PREFIXES: [&str; 6] = ["sudo", "time", "timeout", "env", "nice", "command"];
const PREPARATIONS: [&str; 6] = ["cd", "export", "set", "source", "pushd", "sleep"];

/// Those that mostly print a file.
const READERS: [&str; 5] = ["sed", "cat", "nl", "head", "tail"];
const FILE_TOOLS: [&str; 3] = ["Read", "read", "read_file"];

const SKILL_TOOLS: [&str; 3] = ["Skill", "skill", "activate_skill"];
const SKILL_FILE: &str = "SKILL.md";
const MOST_SKILLS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Program {
    /// A shell's program, or a sub-agent.
    Named(String),
    /// The skills that it loads, or whose files it reads.
    Skills(Vec<String>),
}

impl Program {
    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

/// `None` for a tool whose results no host limits.
pub fn result_kind(tool: &str, program: Option<&Program>) -> Option<ResultKind> {
    match program {
        _ if FILE_TOOLS.contains(&tool) => Some(ResultKind::File),
        _ if !is_shell(tool) => None,
        Some(Program::Named(name)) if !READERS.contains(&name.as_str()) => Some(ResultKind::Shell),
        Some(_) => Some(ResultKind::ShellFile),
        None => Some(ResultKind::Shell),
    }
}

pub fn of_call(tool: &str, arguments: &str) -> Option<Program> {
    let skills = Some(skills_of(tool, arguments)).filter(|it| !it.is_empty());
    skills.map(Program::Skills).or_else(|| name_of(tool, arguments).map(Program::Named))
}

fn is_shell(tool: &str) -> bool {
    tool == "exec" || SHELLS.contains(&tool)
}

/// Codex and pi have no tool for skills. Their models read a skill's file, whose folder has its name.
fn skills_of(tool: &str, arguments: &str) -> Vec<String> {
    if SKILL_TOOLS.contains(&tool) {
        let arguments = Json::parse(arguments.to_owned()).unwrap_or(Json::NULL);
        let named = ["skill", "name"].iter().find_map(|key| arguments.string(key));
        return Vec::from_iter(named.and_then(|it| sections::name_in(it.trim_start_matches('/'))));
    }
    if !is_shell(tool) && !FILE_TOOLS.contains(&tool) {
        return Vec::new();
    }
    let folder = |(place, _): (usize, _)| {
        let before = arguments[..place].strip_suffix(['/', '\\'])?.trim_end_matches('\\');
        sections::name_in(before.rsplit(['/', '\\', ' ', '"', '\'']).next()?)
    };
    arguments.match_indices(SKILL_FILE).take(MOST_SKILLS).filter_map(folder).collect()
}

fn name_of(tool: &str, arguments: &str) -> Option<String> {
    let command = match tool {
        "Agent" | "Task" => {
            let named = Json::parse(arguments.to_owned()).ok()?.string("subagent_type");
            return sections::name_in(named.as_deref().unwrap_or("general-purpose"));
        }
        // Codex's script calls the shell.
        "exec" => arguments
            .split_once("cmd")?
            .1
            .trim_start_matches(['"', '\'', '`', '\\', ':', ' '])
            .to_owned(),
        _ if SHELLS.contains(&tool) => {
            let arguments = Json::parse(arguments.to_owned()).ok()?;
            let command = arguments.get("command").or_else(|| arguments.get("cmd"))?;
            let words = || command.decode::<Vec<String>>();
            command
                .as_string()
                .or_else(|| Some(words()?.join(" ").rsplit("-lc ").next()?.to_owned()))?
        }
        _ => return None,
    };
    let is_program = |word: &&str| {
        !PREFIXES.contains(word)
            && !word.contains('=')
            && word.starts_with(|it: char| it.is_alphabetic() || "./".contains(it))
    };
    let mut firsts = command
        .split(['&', ';', '|', '\n', '('])
        .filter_map(|step| step.split_whitespace().find(is_program));
    let name = firsts
        .find(|word| !PREPARATIONS.contains(word))?
        .rsplit('/')
        .next()?
        .trim_end_matches(['"', '\'', '`', '\\', '}', ')']);
    let name = if name.starts_with("python") { "python" } else { name };
    PROGRAMS.split_whitespace().find(|known| *known == name).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_common_program_is_named() {
        for (tool, arguments, program) in [
            (
                "Bash",
                r#"{"command":"cd /x && A=1 timeout 5 /usr/bin/git diff | head"}"#,
                Some("git"),
            ),
            ("shell", r#"{"command":["bash","-lc","python3 x.py"]}"#, Some("python")),
            ("exec", r#"text((await tools.exec_command({cmd:"cat notes"})).output)"#, Some("cat")),
            ("Bash", r#"{"command":"./secret-project.sh"}"#, None),
            ("Read", r#"{"command":"git"}"#, None),
        ] {
            assert_eq!(name_of(tool, arguments).as_deref(), program, "{arguments}");
        }
    }
}
