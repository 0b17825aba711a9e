//! Which program a call of a host's shell runs. Only common ones are named, since a command is content.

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

/// `None` for a tool whose results no host limits.
pub fn result_kind(tool: &str, program: Option<&str>) -> Option<ResultKind> {
    match tool {
        _ if FILE_TOOLS.contains(&tool) => Some(ResultKind::File),
        _ if tool != "exec" && !SHELLS.contains(&tool) => None,
        _ if program.is_some_and(|it| READERS.contains(&it)) => Some(ResultKind::ShellFile),
        _ => Some(ResultKind::Shell),
    }
}

/// For a call that starts a sub-agent, it is that agent.
pub fn of_call(tool: &str, arguments: &str) -> Option<String> {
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
            assert_eq!(of_call(tool, arguments).as_deref(), program, "{arguments}");
        }
    }
}
