//! `${NAME}` and `${NAME:-default}` in configuration values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Stands for `/` in the paths of system-wide files, as for a test or a mounted image.
pub const SYSTEM_ROOT_VARIABLE: &str = "CTXTAX_SYSTEM_ROOT";

/// Names one start of a host, for proxies that are not its own children.
pub const HOST_START_VARIABLE: &str = "CTXTAX_HOST_START";

/// The environment variables, read once so that tests can supply their own.
#[derive(Clone, Debug, Default)]
pub struct Environment(pub BTreeMap<String, String>);

/// Expands the values of one server, and remembers what it met.
pub struct Expansion<'a> {
    environment: &'a Environment,
    /// Variables with neither a value nor a default. They are left as written.
    pub unset: Vec<String>,
    /// Values taken from the environment, which may be secrets.
    pub substituted: Vec<String>,
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self(std::env::vars_os().filter_map(text).collect())
    }

    /// On Windows, `Path` and `PATH` are one variable.
    pub fn get(&self, name: &str) -> Option<&String> {
        let in_any_case = || self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        self.0.get(name).or_else(|| Some(cfg!(windows).then(in_any_case)??.1))
    }

    /// An empty value counts as none.
    pub fn given(&self, name: &str) -> Option<&str> {
        self.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// On Windows, hosts go by `USERPROFILE` even in a shell that has set `HOME`.
    pub fn home(&self) -> Option<PathBuf> {
        let names = if cfg!(windows) { ["USERPROFILE", "HOME"] } else { ["HOME", "USERPROFILE"] };
        names.into_iter().find_map(|name| self.given(name)).map(PathBuf::from)
    }

    /// For reading a copy of someone's home folder.
    #[must_use]
    pub fn with_only_home(&self, home: &Path) -> Self {
        let root =
            self.0.get_key_value(SYSTEM_ROOT_VARIABLE).map(|(name, it)| (name.clone(), it.clone()));
        Self([("HOME".to_owned(), home.display().to_string())].into_iter().chain(root).collect())
    }

    /// Of a template that starts with `~`, `${NAME}` or the system's `/`. `None` if that is not set.
    pub fn path(&self, template: &str) -> Option<PathBuf> {
        let (first, rest) = template.split_once('/').unwrap_or((template, ""));
        let base = match first {
            "~" => self.home()?,
            // On Windows any user could make C:\etc.
            "" => self.given(SYSTEM_ROOT_VARIABLE).or(cfg!(unix).then_some("/"))?.into(),
            _ => Path::new(self.given(first.strip_prefix("${")?.strip_suffix('}')?)?).to_owned(),
        };
        Some(
            rest.split('/')
                .filter(|part| !part.is_empty())
                .fold(base, |path, part| path.join(part)),
        )
    }

    pub fn expansion(&self) -> Expansion<'_> {
        Expansion { environment: self, unset: Vec::new(), substituted: Vec::new() }
    }
}

impl Expansion<'_> {
    /// `$${` stands for a literal `${`.
    pub fn expand(&mut self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            rest = after;
            if before.ends_with('$') {
                expanded.push('{');
            } else if let Some((value, tail)) =
                after.split_once('}').and_then(|(inner, tail)| Some((self.value_of(inner)?, tail)))
            {
                expanded.push_str(&value);
                rest = tail;
            } else {
                expanded.push_str("${");
            }
        }
        expanded + rest
    }

    fn value_of(&mut self, reference: &str) -> Option<String> {
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        let value =
            self.environment.get(name).filter(|value| default.is_none() || !value.is_empty());
        match (value, default) {
            (Some(value), _) => self.substituted.push(value.clone()),
            (None, None) => self.unset.push(name.to_owned()),
            (None, Some(_)) => {}
        }
        value.map(String::as_str).or(default).map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_defaults_and_escapes() {
        let environment =
            Environment([("A".into(), "${B}".into()), ("EMPTY".into(), String::new())].into());
        let mut expansion = environment.expansion();
        assert_eq!(
            expansion.expand("${A}|${EMPTY:-d}|${NO}|$${A}|$A|${"),
            "${B}|d|${NO}|${A}|$A|${"
        );
        assert_eq!(expansion.unset, ["NO"]);
    }
}
