//! Reading files as people save them, and writing our own safely.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;

const MAX_INPUT_BYTES: u64 = 64 << 20;

/// Reads UTF-8 or, given a byte order mark, UTF-16 (what Windows PowerShell writes).
pub fn read_text(path: &Path) -> Result<String> {
    decode(path, &read_bytes(path)?)
}

/// True also where a folder on the way may not be entered, so that reading it says why it fails.
pub fn may_exist(path: &Path) -> bool {
    path.metadata()
        .map_or_else(|error| error.kind() == io::ErrorKind::PermissionDenied, |it| !it.is_dir())
}

/// As a shell finds it: by its path, or in one of the `folders` of a `PATH`. On Windows `npx` finds `npx.cmd`.
pub fn find_program(name: &str, folders: Option<&str>) -> Option<PathBuf> {
    which::which_in(name, folders, std::env::current_dir().unwrap_or_default()).ok()
}

/// What to give `Command::new`. Windows by itself would find only an `.exe`, whatever `PATHEXT` says.
pub fn program_to_start(name: &str, folders: Option<&str>) -> PathBuf {
    let own = || std::env::var("PATH").ok();
    let found = || find_program(name, folders.map(str::to_owned).or_else(own).as_deref());
    cfg!(windows).then(found).flatten().unwrap_or_else(|| name.into())
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        bail!("{} is larger than the limit of 64 MiB; is it the right file?", path.display());
    }
    Ok(bytes)
}

pub fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "{} is not UTF-8 text; save it as UTF-8", path.display());
    // Some tools add a mark each time that they save.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// `text` in the encoding of `original`, for writing back someone else's file.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match original {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
        _ => text.into(),
    }
}

/// Replaces someone else's file in one step, through any symbolic link, with its permissions and
/// owner. Gives false, and leaves it, unless `may_replace` still holds at the last moment.
pub fn replace(path: &Path, contents: &[u8], may_replace: impl Fn() -> bool) -> io::Result<bool> {
    let path = path.canonicalize()?;
    let metadata = path.metadata()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(contents)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root can give a file away, and others own theirs already.
        fchown(file.as_file(), Some(metadata.uid()), Some(metadata.gid())).ok();
    }
    file.as_file().set_permissions(metadata.permissions())?;
    file.as_file().sync_all()?;
    if !may_replace() {
        return Ok(false);
    }
    file.persist(path)?;
    Ok(true)
}

/// Where the user's own settings live.
pub fn config_dir() -> Result<PathBuf> {
    Ok(user_dirs()?.config_dir().join("ctxtax"))
}

/// Where the ledger and credentials live.
pub fn data_dir() -> Result<PathBuf> {
    Ok(user_dirs()?.data_dir().join("ctxtax"))
}

fn user_dirs() -> Result<impl BaseStrategy> {
    etcetera::choose_base_strategy().context("cannot find the home folder; set HOME")
}

/// Makes a folder, and its parents, that only the owner can enter.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    #[cfg(windows)]
    let is_new = !path.as_os_str().is_empty() && !path.exists();
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)?;
    #[cfg(windows)]
    if is_new {
        super::windows::keep_for_owner(path)?;
    }
    Ok(())
}

/// Replaces a file in one step. Only the owner can read the new one.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    #[cfg(windows)]
    super::windows::keep_for_owner(file.path())?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Opens a file without emptying it. If it is new, only the owner can read it.
pub fn open_private(path: &Path) -> io::Result<File> {
    create_private_dir(path.parent().unwrap_or(Path::new(".")))?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    #[cfg(windows)]
    if File::create_new(path).is_ok() {
        super::windows::keep_for_owner(path)?;
    }
    options.write(true).create(true).truncate(false).open(path)
}

/// Where things that can be fetched again live.
pub fn cache_dir() -> Result<PathBuf> {
    Ok(user_dirs()?.cache_dir().join("ctxtax"))
}
