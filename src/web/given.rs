//! The files that the dashboard was started with.

use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::account::Tariff;
use crate::advice::advise::Setting;
use crate::advice::measure::Texts;
use crate::eval::scenario::Scenario;
use crate::hosts::files::Environment;
use crate::hosts::profiles::HostProfile;
use crate::proxy::gather::Gathered;
use crate::settings::config::{Presentation, SkillFolder};
use crate::tools::skills::Library;

/// What the files on the command line hold.
#[derive(Default)]
pub struct Given {
    pub servers: Vec<Gathered>,
    pub presentation: Presentation,
    pub profile: Option<HostProfile>,
    pub texts: Texts,
    /// That of the user whose hosts the ledger is of, unless it is a fleet's or a demo's.
    pub environment: Option<Environment>,
    pub skills: Arc<Library>,
    /// The folder of the example, where there is no skill of the user's.
    pub example_skill: Option<TempDir>,
}

impl Given {
    /// So that the meter can show a skill's stages to someone who has none yet.
    pub fn with_some_skill(self) -> Result<Self> {
        if !self.skills.skills.is_empty() {
            return Ok(self);
        }
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let folder = Scenario::built_in_named("procedure")?.write_skills(scratch.path())?;
        let folders = Vec::from_iter(folder.map(|path| SkillFolder { path, is_trusted: false }));
        Ok(Self { skills: Arc::new(Library::load(&folders)), example_skill: Some(scratch), ..self })
    }

    pub(super) fn setting<'a>(&'a self, tokenizer: &str, tariff: &'a Tariff) -> Setting<'a> {
        Setting {
            servers: &self.servers,
            texts: &self.texts,
            presentation: self.presentation,
            host: self.profile.map(|profile| profile.host),
            profile: self.profile,
            tokenizer: tokenizer.parse().unwrap_or_default(),
            tariff,
            keeps_proxies_apart: false,
        }
    }
}
