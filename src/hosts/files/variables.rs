//! Each host's way of naming a variable, translated to ours: `${NAME}` and `${NAME:-default}`.

use std::path::{MAIN_SEPARATOR_STR, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::hosts::Syntax;
use super::{HostKind, HostServer, Obstacle};
use crate::plumbing::files;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{\{\s*(?<double>[^}]*?)\s*\}\}|\$?\$\{(?<braced>[^}]*)\}|\{(?<bare>(?:env|file):[^}]*)\}|\$(?<plain>[A-Za-z_][A-Za-z0-9_]*)")
        .expect("the pattern is valid")
});

pub struct Variables {
    pub host: Option<HostKind>,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// Of the file itself.
    pub folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    /// The program or an argument.
    Command,
    Env,
    Other,
}

impl Variables {
    /// For values that are to be taken as they are.
    pub fn none() -> Self {
        Self {
            host: Some(HostKind::ClaudeDesktop),
            home: PathBuf::new(),
            workspace: PathBuf::new(),
            folder: PathBuf::new(),
        }
    }

    /// A value that only the host can supply becomes the server's obstacle.
    pub fn translated(&self, mut server: HostServer) -> HostServer {
        let (syntax, own, mut obstacle) = (self.syntax(), server.env.clone(), None);
        let mut translate = |value: &mut String, field: Field| {
            let syntax = if syntax == Syntax::Goose && field != Field::Other {
                Syntax::None
            } else {
                syntax
            };
            let replace = |found: &Captures| {
                let name = found.name("braced").or(found.name("plain")).map(|it| it.as_str());
                match name.and_then(|name| own.get(name)).filter(|_| syntax == Syntax::Goose) {
                    Some(value) => literal(value),
                    None => self.ours(found, syntax, field).unwrap_or_else(|reason| {
                        obstacle = Some(reason);
                        String::new()
                    }),
                }
            };
            *value = REFERENCE.replace_all(value, replace).into_owned();
        };
        server
            .command
            .iter_mut()
            .chain(&mut server.args)
            .for_each(|it| translate(it, Field::Command));
        server.env.values_mut().for_each(|value| translate(value, Field::Env));
        let others = [&mut server.cwd, &mut server.url, &mut server.env_file].into_iter().flatten();
        others.chain(server.headers.values_mut()).for_each(|it| translate(it, Field::Other));
        server.headers.extend(std::mem::take(&mut server.headers_from_variables));
        server.obstacle = server.obstacle.take().or(obstacle);
        self.as_host_starts(server)
    }

    /// What a host does to a command beside filling in its variables.
    fn as_host_starts(&self, mut server: HostServer) -> HostServer {
        let line = self.host.zip(server.command.as_ref());
        if let Some(mut words) = line.and_then(|(host, it)| host.split_command(it, &server.args)) {
            (server.command, server.args) = (Some(words.remove(0)), words);
        }
        if self.host == Some(HostKind::VsCode) {
            for path in server.command.iter_mut().chain(&mut server.cwd).chain(&mut server.args) {
                if path == "~" || path.starts_with("~/") {
                    path.replace_range(..1, &literal(&self.home.to_string_lossy()));
                }
            }
            if let Some(folders) = server.env.get_mut("PATH") {
                folders.insert_str(0, if cfg!(windows) { "${PATH};" } else { "${PATH}:" });
            }
        }
        server
    }

    /// A file that no host owns takes the editors' forms, which include ours.
    fn syntax(&self) -> Syntax {
        self.host.map_or(Syntax::Editor, |host| host.row().syntax)
    }

    fn ours(&self, found: &Captures, syntax: Syntax, field: Field) -> Result<String, Obstacle> {
        let (written, part) = (&found[0], |name| found.name(name).map(|part| part.as_str()));
        let only_host = || Obstacle::OnlyHost(format!("only the host can fill in {written}"));
        let reference = match (syntax, part("braced"), part("bare"), part("plain")) {
            (Syntax::Secrets, ..) if part("double").is_some() => {
                let name = part("double").and_then(|inner| inner.strip_prefix("secrets."));
                return name.map(|name| format!("${{{name}}}")).ok_or_else(only_host);
            }
            (Syntax::OpenCode, _, Some(bare), _) => bare,
            (Syntax::Shell | Syntax::Goose, Some(inner), ..)
            | (Syntax::Shell | Syntax::Goose, .., Some(inner)) => {
                let default = if field == Field::Env && !inner.contains(":-") { ":-" } else { "" };
                return Ok(format!("${{{inner}{default}}}"));
            }
            (_, Some(_), ..) if syntax == Syntax::Braces || written.starts_with("$$") => {
                return Ok(written.to_owned());
            }
            (Syntax::Editor, Some(inner), ..) => inner,
            _ => return Ok(literal(written)),
        };
        let shown = |path: &std::path::Path| literal(&path.to_string_lossy());
        Ok(match (reference, reference.split_once(':')) {
            (_, Some(("env", name))) => format!("${{{name}:-}}"),
            (_, Some(("file", path))) => {
                let path = path
                    .strip_prefix("~/")
                    .map_or_else(|| self.folder.join(path), |rest| self.home.join(rest));
                literal(
                    files::read_text(&path)
                        .map_err(|error| Obstacle::Lacking(format!("{error:#}")))?
                        .trim(),
                )
            }
            (_, Some(("input" | "command" | "config", _))) => return Err(only_host()),
            ("userHome", _) => shown(&self.home),
            ("workspaceFolder", _) => shown(&self.workspace),
            ("workspaceFolderBasename", _) => {
                shown(self.workspace.file_name().unwrap_or_default().as_ref())
            }
            ("pathSeparator" | "/", _) => MAIN_SEPARATOR_STR.to_owned(),
            _ => written.to_owned(),
        })
    }
}

fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// The variables that a translated value refers to.
pub fn variable_names(value: &str) -> impl Iterator<Item = &str> {
    let references = REFERENCE.captures_iter(value).filter(|found| !found[0].starts_with("$$"));
    references.filter_map(|found| found.name("braced")?.as_str().split(":-").next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_expands_only_its_own_forms() {
        for (host, expected) in [
            (HostKind::ClaudeCode, "${A} $B ${env:C} {env:D} ${userHome}"),
            (HostKind::Codex, "$${A} $B $${env:C} {env:D} $${userHome}"),
            (HostKind::GeminiCli, "${A} ${B} ${env:C} {env:D} ${userHome}"),
            (HostKind::OpenCode, "$${A} $B $${env:C} ${D:-} $${userHome}"),
            (HostKind::Cursor, "${A} $B ${C:-} {env:D} /home"),
        ] {
            let server = HostServer {
                args: vec!["${A} $B ${env:C} {env:D} ${userHome}".into()],
                ..HostServer::default()
            };
            let server = Variables { host: Some(host), home: "/home".into(), ..Variables::none() }
                .translated(server);
            assert_eq!(server.args, [expected], "{host:?}");
        }
    }
}
