//! `.env` files, and which of them each host loads.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use indexmap::IndexMap;
use regex::Regex;

use super::trust::Trust;
use super::{HostKind, Setup};
use crate::plumbing::files;

/// All that Gemini CLI takes from a `.env` file in a folder that it does not trust.
const HARMLESS: [&str; 4] =
    ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"];

/// By the rules of Node's `dotenv`, which hosts use. Rust's crates for it would also expand `$` and
/// refuse spaces.
pub(super) fn read(path: &Path) -> Result<IndexMap<String, String>> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?mR)^[ \t]*(?:export[ \t]+)?([\w.-]+)(?:[ \t]*=|:[ \t])[ \t]*(?:"((?:\\"|[^"])*)"|'([^']*)'|`([^`]*)`|([^#\r\n]*))[ \t]*(?:#.*)?$"#,
        )
        .expect("the pattern is valid")
    });
    let text = files::read_text(path)?;
    let setting = |found: regex::Captures| {
        let escaped = found.get(2).map(|it| it.as_str().replace("\\n", "\n").replace("\\r", "\r"));
        let quoted = found.get(3).or(found.get(4)).map(|it| it.as_str().to_owned());
        (found[1].to_owned(), escaped.or(quoted).unwrap_or_else(|| found[5].trim().to_owned()))
    };
    Ok(LINE.captures_iter(&text).map(setting).collect())
}

impl Setup {
    pub(super) fn load_dotenv(&mut self) {
        match self.host {
            Some(HostKind::Codex) => {
                let mut all = self.read_dotenv(&self.own_folder().join(".env"));
                all.retain(|name, _| !name.starts_with("CODEX_"));
                self.loaded.extend(all);
            }
            Some(HostKind::GeminiCli) => self.load_first_for_gemini(),
            Some(HostKind::Continue) => {
                let mut all = self.read_dotenv(&self.own_folder().join(".env"));
                all.retain(|_, value| !value.is_empty());
                self.loaded.extend(all);
            }
            _ => {}
        }
    }

    fn read_dotenv(&mut self, path: &Path) -> IndexMap<String, String> {
        let all = files::may_exist(path).then(|| read(path));
        all.and_then(|all| self.or_unread(all, super::Scope::User)).unwrap_or_default()
    }

    /// Only the first file that it finds, and none of its values over the process's own.
    fn load_first_for_gemini(&mut self) {
        let (own, trust) = (self.own_folder(), self.trust());
        let home = own.parent().unwrap_or(&own);
        let skips_plain = self.setting("/advanced/ignoreLocalEnv").is_some_and(|it| *it == true);
        let candidates = |folder: &Path| {
            let special = (trust != Trust::Refused).then(|| folder.join(".gemini/.env"));
            special.into_iter().chain((!skips_plain || folder == home).then(|| folder.join(".env")))
        };
        let found: Option<PathBuf> =
            self.project.ancestors().chain([home]).flat_map(candidates).find(|it| it.is_file());
        let Some(path) = found else { return };
        let is_users = path.starts_with(&own) || path == home.join(".env");
        let is_vouched = trust == Trust::Given || (trust == Trust::Undecided && is_users);
        for (name, value) in self.read_dotenv(&path) {
            if self.environment.0.contains_key(&name) {
                continue;
            }
            if is_vouched || HARMLESS.contains(&name.as_str()) {
                self.loaded.insert(name, value);
            } else if trust == Trust::Undecided {
                self.undecided_variables.push(name);
            }
        }
    }
}
