//! A name for a server that was given only as a command.

/// Programs that run the server rather than being it.
const LAUNCHERS: [&str; 14] = [
    "npx", "bunx", "pnpm", "uvx", "uv", "pipx", "node", "bun", "deno", "python", "python3",
    "docker", "podman", "env",
];

const VERBS: [&str; 5] = ["run", "dlx", "exec", "tool", "x"];
/// The launchers' options that the server's name may follow at once.
const PLAIN_OPTIONS: [&str; 13] = [
    "-y",
    "--yes",
    "-q",
    "--quiet",
    "-i",
    "-it",
    "--interactive",
    "--rm",
    "--init",
    "-m",
    "-A",
    "--allow-all",
    "--",
];

/// Words that say nothing about which server this is.
const GENERIC: [&str; 10] =
    ["index", "main", "__main__", "cli", "dist", "build", "src", "bin", "mcp", "server"];

const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "cmd", "powershell", "pwsh"];
/// The options of launchers and shells that code follows.
const CODE_OPTIONS: [&str; 6] = ["-c", "-lc", "/c", "-Command", "-e", "--eval"];

pub(super) fn guess(command: &str, args: &[String]) -> String {
    let name = match meaningful_part(command) {
        Some(launcher) if LAUNCHERS.contains(&launcher) => {
            let operand = place_of_operand(args).map(|place| &args[place]);
            operand
                .filter(|it| !it.contains(' ') && !it.contains("://"))
                .and_then(|it| meaningful_part(it))
        }
        program => program,
    };
    name.unwrap_or("server").to_owned()
}

/// Which argument is the package, the script or the code that a launcher or a shell runs.
pub fn place_of_code(command: &str, args: &[String]) -> Option<usize> {
    meaningful_part(command).filter(|it| LAUNCHERS.contains(it) || SHELLS.contains(it))?;
    let is_inline = args.first().is_some_and(|it| CODE_OPTIONS.contains(&it.as_str()));
    if is_inline { Some(1) } else { place_of_operand(args) }
}

/// Only the first operand says what is run. An option's value or a later word may be a secret.
fn place_of_operand(args: &[String]) -> Option<usize> {
    let mut words = args.iter().map(String::as_str).enumerate();
    while let Some((place, word)) = words.next() {
        match word {
            _ if word.contains('=')
                || [&PLAIN_OPTIONS[..], &LAUNCHERS, &VERBS].iter().any(|it| it.contains(&word)) => {
            }
            option if option.starts_with('-') => _ = words.next(),
            _ => return Some(place),
        }
    }
    None
}

/// The last part of a path or package name that is not generic, without extension or version.
fn meaningful_part(path: &str) -> Option<&str> {
    let parts = path.rsplit(['/', '\\']).take(3);
    let mut stems =
        parts.filter_map(|part| part.trim_start_matches('@').split(['.', '@', ':']).next());
    stems.find(|stem| !stem.is_empty() && !GENERIC.contains(stem))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_name_is_what_the_command_runs() {
        for (line, name) in [
            ("npx -y @modelcontextprotocol/server-everything@1.2", "server-everything"),
            ("npx @playwright/mcp@latest", "playwright"),
            ("node /opt/notes/dist/index.js", "notes"),
            (
                "docker run -i -e TOKEN -e A=b ghcr.io/github/github-mcp-server:v1",
                "github-mcp-server",
            ),
            ("/usr/bin/mcp-server-git --repository .", "mcp-server-git"),
            ("python3 server.py", "server"),
            ("python3 server.py hunter", "server"),
            ("uvx --password hunter mcp-server-git", "mcp-server-git"),
            ("uv run python -m weather", "weather"),
        ] {
            let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
            assert_eq!(super::guess(&words[0], &words[1..]), name);
        }
    }
}
