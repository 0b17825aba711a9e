//! Who may use a listener: `[listener]`, `[callers]`, `[teams]` and `[profiles]`.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use url::Url;

use super::Mode;
use crate::plumbing::{addresses, ids};

const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ListenerSettings {
    pub token: Option<String>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub jwt: Option<JwtSettings>,
    /// A secret. With it, the ledger gets digests in the place of callers' names.
    pub hash_users: Option<String>,
    /// Each with its token.
    #[serde(skip)]
    pub callers: Vec<(String, Arc<Principal>)>,
    /// What a member of each team is, but for the name.
    #[serde(skip)]
    pub teams: Vec<Principal>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct JwtSettings {
    pub issuer: String,
    /// The URL at which hosts reach `/mcp`, and by default the audience.
    pub resource: String,
    pub audience: Option<String>,
    pub jwks_url: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub team_claim: Option<String>,
    pub user_claim: Option<String>,
    /// For hosts to ask the issuer for.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// A caller whose token has been checked.
#[derive(Clone, Debug)]
pub struct Principal {
    /// Distinct for each caller.
    pub id: String,
    /// Its name in the ledger.
    pub user: String,
    pub team: String,
    pub grant: Arc<Grant>,
    pub permissions: Vec<Permission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Permission {
    Call,
    /// The page and `/metrics`.
    Observe,
    /// The page, with the figures of its own team only.
    ObserveTeam,
    /// Its own counts and its own telemetry.
    Push,
    /// The reports of a gateway or a collector, which may name any user and team.
    Ingest,
}

/// `[profiles.NAME]`. Its lists only narrow what the servers' own tables allow.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    pub mode: Option<Mode>,
    pub filter: Option<bool>,
    servers: Option<Vec<String>>,
    /// Globs, by server.
    pub enabled_tools: IndexMap<String, Vec<String>>,
    pub disabled_tools: IndexMap<String, Vec<String>>,
    pub skills: Option<bool>,
    pub requests_per_minute: Option<NonZeroU32>,
    /// Only a trial's profile may have these four.
    pub(super) compact: Option<bool>,
    pub(super) result_budget: Option<NonZeroU64>,
    pub(super) modes: IndexMap<String, Mode>,
    pub(super) pinned_tools: IndexMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct TeamEntry {
    profile: Option<String>,
    permissions: Option<Vec<Permission>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct CallerEntry {
    pub token: String,
    team: String,
    profile: Option<String>,
    permissions: Option<Vec<Permission>>,
}

impl Grant {
    fn is_only_for_trials(&self) -> bool {
        self.compact.is_some()
            || self.result_budget.is_some()
            || !self.modes.is_empty()
            || !self.pinned_tools.is_empty()
    }

    pub fn has_server(&self, name: &str) -> bool {
        self.servers.as_ref().is_none_or(|servers| servers.iter().any(|server| server == name))
    }
}

impl JwtSettings {
    /// Keys that came over plain HTTP could be anyone's.
    pub fn trusted_url(text: &str) -> Option<Url> {
        Url::parse(text).ok().filter(addresses::is_secure)
    }
}

impl ListenerSettings {
    pub fn identifies_callers(&self) -> bool {
        self.jwt.is_some() || !self.callers.is_empty()
    }

    /// What the ledger calls the caller of this name.
    pub fn user_named(&self, name: &str) -> String {
        match &self.hash_users {
            Some(salt) => ids::digest(format!("{}\n{name}", salt.trim()))[..16].to_owned(),
            None => name.to_owned(),
        }
    }

    /// A name that is not known is an error, since leaving it out could grant too much.
    pub(super) fn admit(
        &mut self,
        callers: IndexMap<String, CallerEntry>,
        teams: IndexMap<String, TeamEntry>,
        profiles: IndexMap<String, Grant>,
        servers: &[String],
    ) -> Result<()> {
        for (name, grant) in &profiles {
            let mut named = grant
                .servers
                .iter()
                .flatten()
                .chain(grant.enabled_tools.keys())
                .chain(grant.disabled_tools.keys())
                .chain(grant.modes.keys())
                .chain(grant.pinned_tools.keys());
            if let Some(unknown) = named.find(|server| !servers.contains(server)) {
                bail!(
                    "profile {name:?}: there is no server {unknown:?}; choose from {}",
                    servers.join(", ")
                );
            }
        }
        let grant = |profile: &String| {
            let grant = profiles.get(profile).with_context(|| {
                format!("there is no profile {profile:?}; add [profiles.{profile}]")
            })?;
            ensure!(
                !grant.is_only_for_trials(),
                "profile {profile:?} has compact, result_budget, modes or pinned_tools, which only a trial applies; remove them"
            );
            Ok(Arc::new(grant.clone()))
        };
        ensure!(
            self.hash_users.as_ref().is_none_or(|salt| salt.trim().len() >= SHORTEST_TOKEN),
            "listener.hash_users must be a secret of {SHORTEST_TOKEN} characters or more; try `openssl rand -hex 24`"
        );
        for (team, TeamEntry { profile, permissions }) in teams {
            let grant = profile
                .as_ref()
                .map(grant)
                .transpose()
                .with_context(|| format!("team {team:?}"))?
                .unwrap_or_default();
            self.teams.push(Principal {
                id: String::new(),
                user: String::new(),
                team,
                grant,
                permissions: permissions.unwrap_or(vec![Permission::Call]),
            });
        }
        for (name, CallerEntry { token, team, profile, permissions }) in callers {
            let (token, whose) = (token.trim().to_owned(), format!("caller {name:?}"));
            let member = self.teams.iter().find(|known| known.team == team);
            let member = member
                .with_context(|| format!("{whose}: there is no team {team:?}; add [teams.{team}]"))?
                .clone();
            ensure!(
                token.len() >= SHORTEST_TOKEN,
                "{whose}: its token must have {SHORTEST_TOKEN} characters or more; try `openssl rand -hex 24`"
            );
            let is_taken = self
                .callers
                .iter()
                .map(|(other, _)| other)
                .chain(&self.token)
                .any(|other| *other == token);
            ensure!(!is_taken, "{whose}: its token is also another's; give each its own");
            let grant =
                profile.as_ref().map(grant).transpose().context(whose)?.unwrap_or(member.grant);
            let permissions = permissions.unwrap_or(member.permissions);
            let (id, user) = (format!("token {name}"), self.user_named(&name));
            self.callers.push((token, Arc::new(Principal { id, user, team, grant, permissions })));
        }
        if let Some(jwt) = &self.jwt {
            for (key, url) in [
                ("issuer", Some(&jwt.issuer)),
                ("resource", Some(&jwt.resource)),
                ("jwks_url", jwt.jwks_url.as_ref()),
            ] {
                ensure!(
                    url.is_none_or(|url| JwtSettings::trusted_url(url).is_some()),
                    "listener.jwt.{key} must be an https:// URL, or one on loopback"
                );
            }
            ensure!(
                !self.teams.is_empty(),
                "listener.jwt would admit nobody; add a [teams.NAME] for each value of its team claim"
            );
        }
        Ok(())
    }
}

impl std::fmt::Debug for ListenerSettings {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("ListenerSettings").finish_non_exhaustive()
    }
}
