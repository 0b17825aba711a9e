//! Whether a host takes settings from a project's folder.

use std::path::Path;

use serde_json::Value;

use super::places::repository_root;
use super::{HostFile, HostKind, Layer, Scope, Setup};
use crate::plumbing::files;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Given,
    Refused,
    /// The host would ask.
    Undecided,
}

impl Setup {
    /// Whether the host passes over this file of a project's.
    pub(super) fn ignores(&self, path: &Path) -> bool {
        match self.host {
            Some(HostKind::Codex) => !self.codex_trusts(path.ancestors().nth(2).unwrap_or(path)),
            Some(HostKind::GeminiCli) => self.trust() == Trust::Refused,
            _ => false,
        }
    }

    /// Claude Code takes a project's allow rules once its user trusts the folder. Before that it takes only
    /// those of the user's own local file, which one that came with the repository is not.
    pub(super) fn takes_allowances_of(&self, layer: &Layer) -> bool {
        const LOCAL: &str = "settings.local.json";
        let is_accepted = |folder: &Path| {
            let keys = ["projects", &folder.to_string_lossy(), "hasTrustDialogAccepted"];
            self.outside_project().any(|it| it.file.json.at(&keys).is_some_and(|it| it.is_true()))
        };
        let may_be_tracked = |root: &Path| {
            let index = files::read_bytes(&root.join(".git/index"));
            index.map_or(root.join(".git").is_file(), |it| {
                memchr::memmem::find(&it, LOCAL.as_bytes()).is_some()
            })
        };
        layer.scope != Scope::Project
            || [&self.project, self.project_key()].into_iter().any(is_accepted)
            || (layer.file.path.ends_with(LOCAL)
                && !repository_root(&self.project).is_some_and(may_be_tracked))
    }

    /// The folder's own entry decides, or else its repository's.
    fn codex_trusts(&self, folder: &Path) -> bool {
        let level = |folder: &Path| {
            let keys = ["projects", folder.to_str()?, "trust_level"];
            self.outside_project().rev().find_map(|layer| layer.file.json.at(&keys)?.as_string())
        };
        level(folder).or_else(|| level(repository_root(folder)?)).is_some_and(|it| it == "trusted")
    }

    /// Gemini CLI's, in the working folder.
    pub(super) fn trust(&self) -> Trust {
        let given = |name| self.environment.given(name);
        let mut settings = self.outside_project().rev().map(|layer| &layer.settings);
        let asks = settings.find_map(|it| it.pointer("/security/folderTrust/enabled"));
        match (given("GEMINI_RESTRICTED_MODE"), given("GEMINI_CLI_TRUST_WORKSPACE")) {
            (Some("true"), _) | (_, Some("false")) => return Trust::Refused,
            (_, Some("true")) => return Trust::Given,
            _ if asks == Some(&Value::Bool(false)) => return Trust::Given,
            _ => {}
        }
        let path = given("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
            .map_or_else(|| self.own_folder().join("trustedFolders.json"), Into::into);
        let rules =
            HostFile::read(&path, self.host).map(|it| it.json.members()).unwrap_or_default();
        let applies = |(folder, rule): &(&str, Option<String>)| {
            let parent =
                Path::new(folder).parent().filter(|_| rule.as_deref() == Some("TRUST_PARENT"));
            self.project.starts_with(parent.unwrap_or(Path::new(folder)))
        };
        let rules = rules.iter().map(|(folder, rule)| (folder, rule.as_string())).filter(applies);
        match rules.max_by_key(|(folder, _)| folder.len()).and_then(|(_, rule)| rule).as_deref() {
            Some("TRUST_FOLDER" | "TRUST_PARENT") => Trust::Given,
            Some(_) => Trust::Refused,
            None => Trust::Undecided,
        }
    }
}
