//! The catalogues of a host's servers as they were last measured, for logs that have no definitions.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::offers;
use crate::account::SurfaceCost;
use crate::hosts::files::{HostKind, project_here};
use crate::hosts::profiles::HostProfile;
use crate::model::tokens::Tokenizer;
use crate::plumbing::{files, ids};
use crate::proxy::gather::{self, Gathered};
use crate::settings::config::Presentation;
use crate::tools::surface::{Surface, View};

fn folder(host: HostKind) -> Result<PathBuf> {
    Ok(files::cache_dir()?.join("hosts").join(host.name()))
}

fn project_folder(host: HostKind, project: &str) -> Result<PathBuf> {
    Ok(files::cache_dir()?.join("projects").join(host.name()).join(&ids::digest(project)[..16]))
}

/// `gathered` are the host's servers in the working folder. Only a whole set is kept, since a part would
/// pass for all that the host sends.
pub fn keep(host: HostKind, gathered: &[Gathered]) {
    let replace = |folder: PathBuf| {
        std::fs::remove_dir_all(&folder).ok();
        files::create_private_dir(&folder)?;
        super::save(gathered, &folder)
    };
    let replace_both = || {
        replace(folder(host)?)?;
        project_here().map_or(Ok(()), |project| replace(project_folder(host, &project)?))
    };
    if gathered.iter().all(|server| server.error.is_none())
        && let Err(error) = replace_both()
    {
        tracing::debug!("cannot keep the catalogues of {}: {error:#}", host.name());
    }
}

/// The servers that the host had when it was last measured in that project.
pub fn of_project(host: HostKind, project: &str) -> Option<Vec<Gathered>> {
    gather::read_folder(&project_folder(host, project).ok()?).ok()
}

/// The same in whichever project it was last measured.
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
