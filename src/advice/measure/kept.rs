//! The catalogues of a host's servers as they were last measured, for logs that have no definitions.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::offers;
use crate::account::SurfaceCost;
use crate::hosts::files::HostKind;
use crate::hosts::profiles::HostProfile;
use crate::model::tokens::Tokenizer;
use crate::plumbing::files;
use crate::proxy::gather::{self, Gathered};
use crate::settings::config::Presentation;
use crate::tools::surface::{Surface, View};

fn folder(host: HostKind) -> Result<PathBuf> {
    Ok(files::cache_dir()?.join("hosts").join(host.name()))
}

/// Only a whole set is kept, since a part would pass for all that the host sends.
pub fn keep(host: HostKind, gathered: &[Gathered]) {
    let replace = || {
        let folder = folder(host)?;
        std::fs::remove_dir_all(&folder).ok();
        files::create_private_dir(&folder)?;
        super::save(gathered, &folder)
    };
    if gathered.iter().all(|server| server.error.is_none())
        && let Err(error) = replace()
    {
        tracing::debug!("cannot keep the catalogues of {}: {error:#}", host.name());
    }
}

pub fn load(host: HostKind) -> Option<Vec<Gathered>> {
    gather::read_folder(&folder(host).ok()?).ok()
}

/// What the host sends of these servers without ctxtax.
pub fn as_sent(
    gathered: &[Gathered],
    profile: HostProfile,
    tokenizer: Tokenizer,
) -> Arc<SurfaceCost> {
    let view = View::new(Presentation::default(), profile.revision().era(), tokenizer);
    Surface::new(offers(gathered), View { profile: Some(profile), ..view }.baseline())
        .current_facts()
}
