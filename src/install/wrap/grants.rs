//! The rules that a host needs in order to treat what the proxy lists as it treated the servers' own tools.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::additions::{Added, Additions};
use super::grant::{Grant, Needs, Subject};
use super::vault::Vault;
use super::{Wrapping, place_of};
use crate::hosts::files::{HostFile, HostKind, Ruling, Rulings, Scope, ServerList};
use crate::plumbing::files;
use crate::plumbing::text::plain_name;
use crate::tools::surface::MetaTool;

/// These show the model only definitions, and results that it has been let to fetch.
const LOOKUPS: [MetaTool; 2] = [MetaTool::Search, MetaTool::Describe];

/// Each file that has additions, as it is without a wrap's. A wrap goes by the user's rules, and not by its own.
pub fn files_without_grants() -> Result<Vec<HostFile>> {
    let without = |added: Additions| {
        let found = files::read_text(&added.file).ok()?;
        let file = HostFile::parse(&added.file, &found, added.host).ok()?;
        Additions::with_applied(&file, &added.taken_from(&found).ok()?, &added.standing_in(&file))
            .ok()
    };
    Ok(Vault::all()?.iter().filter_map(|vault| without(Additions::load(vault).ok()??)).collect())
}

impl Wrapping<'_> {
    /// Lets the model look tools up and read held results unasked, as it needed no leave for either before.
    pub(super) fn allow_harmless_meta_tools(
        &mut self,
        list: &ServerList,
        entry: &str,
        served: &Rulings,
        needs: Needs,
    ) {
        let lookups = LOOKUPS.into_iter().filter(|_| needs.lookups);
        for tool in lookups.chain(needs.queries.then_some(MetaTool::QueryResult)) {
            if served.of(tool.name(), tool.claim()) != Ruling::Allowed {
                let subject = Subject { list, entry, tools: tool.name(), is_of_project: false };
                let file = self.rules_file(false);
                self.grants
                    .extend(file.and_then(|file| self.grant_in(file, &subject, Ruling::Allowed)));
            }
        }
    }

    /// `None` if the host has no such rule, or no file in which it would hold just where the user's own does.
    pub(super) fn grant(&self, subject: &Subject, ruling: Ruling) -> Option<Grant> {
        let is_for_every_project = self.scope == Scope::User && subject.list.project.is_none();
        self.grant_in(
            self.rules_file(subject.is_of_project || !is_for_every_project)?,
            subject,
            ruling,
        )
    }

    fn rules_file(&self, is_for_project: bool) -> Option<PathBuf> {
        let host = self.file.host?;
        match (host, is_for_project) {
            (HostKind::ClaudeCode, true) => {
                Some(self.setup.project().join(".claude/settings.local.json"))
            }
            (HostKind::ClaudeCode | HostKind::GeminiCli, false) => {
                Some(host.own_folder(self.environment).join("settings.json"))
                    .filter(|it| it.is_absolute())
            }
            (HostKind::Codex | HostKind::OpenCode, _)
                if !is_for_project || self.scope == Scope::Project =>
            {
                Some(self.file.path.clone())
            }
            _ => None,
        }
    }

    fn grant_in(
        &self,
        file: PathBuf,
        Subject { list, entry, tools, .. }: &Subject,
        ruling: Ruling,
    ) -> Option<Grant> {
        let word = |allowed: &str, asked: &str| match ruling {
            Ruling::Allowed => Some(allowed.to_owned()),
            Ruling::Asked => Some(asked.to_owned()),
            Ruling::Unruled | Ruling::Refused => None,
        };
        let plain = Vec::from_iter(tools.split('*').map(plain_name)).join("*");
        let has_glob = tools.contains('*');
        let (place, value) = match self.file.host? {
            HostKind::ClaudeCode => {
                let rule = format!("mcp__{}__{plain}", plain_name(entry));
                (vec!["permissions".to_owned(), word("allow", "ask")?], Added::Element(rule.into()))
            }
            HostKind::GeminiCli if !has_glob || *tools == "*" => {
                let rule = format!("mcp_{entry}_{tools}");
                (
                    vec!["tools".to_owned(), word("allowed", "confirmationRequired")?],
                    Added::Element(rule.into()),
                )
            }
            HostKind::OpenCode
                if self.file.json.get("permission").is_none_or(|it| it.is_object()) =>
            {
                let rule = format!("{}_{plain}", plain_name(entry));
                (vec!["permission".to_owned(), rule], Added::Value(json!(word("allow", "ask")?)))
            }
            HostKind::Codex if !has_glob => {
                let keys = ["tools", tools, "approval_mode"].map(str::to_owned);
                (
                    [place_of(list, entry), keys.into()].concat(),
                    Added::Value(json!(word("approve", "prompt")?)),
                )
            }
            _ => return None,
        };
        Some(Grant { file, place, value })
    }
}
