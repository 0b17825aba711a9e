//! The path by which a wrapped entry starts ctxtax. It has to work next month, and after an upgrade.
//!
//! `npx` and `uvx` run ctxtax from a cache, and npm and pip put it in folders that go with their
//! Node.js or Python. From those, entries name a copy in the user's data folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hosts::files::Environment;
use crate::plumbing::{files, processes};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A project's file is shared, so it gets no path of this machine if it can do without.
pub fn for_entry(is_shared: bool, environment: &Environment) -> Result<String> {
    Ok(match lasting_path(environment)? {
        Lasting::OnPath(_) if is_shared => "ctxtax".to_owned(),
        Lasting::OnPath(path) | Lasting::Own(path) => path.display().to_string(),
        Lasting::Copy => copy_path()?.display().to_string(),
    })
}

enum Lasting {
    /// It may be a link, as Homebrew's is, to a folder that the next version replaces.
    OnPath(PathBuf),
    Own(PathBuf),
    Copy,
}

fn own_path() -> Result<PathBuf> {
    processes::own_program().context("cannot find this program's own path")
}

fn lasting_path(environment: &Environment) -> Result<Lasting> {
    let own = own_path()?;
    let real = own.canonicalize().unwrap_or(own.clone());
    let found = files::find_program("ctxtax", environment.given("PATH"));
    let found = found.filter(|it| {
        it.is_absolute() && !is_in_package(it) && it.canonicalize().is_ok_and(|it| it == real)
    });
    Ok(match found {
        Some(found) => Lasting::OnPath(found),
        None if is_in_package(&real) || real.iter().any(|part| part == "Cellar") => Lasting::Copy,
        None => Lasting::Own(own),
    })
}

fn is_in_package(program: &Path) -> bool {
    let is_in_python_environment =
        program.ancestors().nth(2).is_some_and(|it| it.join("pyvenv.cfg").exists());
    is_in_python_environment || program.iter().any(|part| part == "node_modules")
}

fn copy_path() -> Result<PathBuf> {
    Ok(files::data_dir()?.join("bin").join(format!("ctxtax{}", std::env::consts::EXE_SUFFIX)))
}

/// That of the copy, if there is one.
fn copied_version(copy: &Path) -> Option<Vec<u64>> {
    let noted = files::read_text(&copy.with_file_name("version")).ok();
    noted.filter(|_| copy.exists()).as_deref().map(numbers_in)
}

fn numbers_in(version: &str) -> Vec<u64> {
    version.split(['.', '-']).map_while(|part| part.trim().parse().ok()).collect()
}

/// Before an entry is written. A copy of a later version stays.
pub fn install_copy(environment: &Environment) -> Result<()> {
    match lasting_path(environment)? {
        Lasting::Copy if copied_version(&copy_path()?) <= Some(numbers_in(VERSION)) => {
            replace_copy()
        }
        _ => Ok(()),
    }
}

/// A later version may move the ledger to a format that the copy cannot write, so it replaces the copy.
pub fn upgrade_copy() {
    let is_older = copy_path()
        .ok()
        .and_then(|it| copied_version(&it))
        .is_some_and(|it| it < numbers_in(VERSION));
    if is_older && let Err(error) = replace_copy() {
        tracing::warn!("wrapped hosts still run an older ctxtax: {error:#}");
    }
}

fn replace_copy() -> Result<()> {
    let (own, copy) = (own_path()?, copy_path()?);
    let replace = || -> std::io::Result<()> {
        let folder = copy.with_file_name("");
        files::create_private_dir(&folder)?;
        let new = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        std::fs::copy(&own, &new)?;
        // Windows lets a running program be moved, but not replaced.
        if cfg!(windows) {
            std::fs::rename(&copy, copy.with_extension("old")).ok();
        }
        new.persist(&copy)?;
        files::write_private(&copy.with_file_name("version"), VERSION.as_bytes())
    };
    replace().with_context(|| format!("cannot copy this program to {}", copy.display()))
}
