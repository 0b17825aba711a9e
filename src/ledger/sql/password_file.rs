//! libpq's password file: lines of `host:port:database:user:password`.

use std::path::Path;

use anyhow::Result;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::plumbing::files;

/// The password of the first line that fits. A field of `*` fits anything.
pub(super) fn look_up(path: &Path, config: &Config) -> Result<Option<String>> {
    #[cfg(unix)]
    if path.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o077 != 0) {
        static WARNING: std::sync::Once = std::sync::Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "{} is not used, as others can read it; run `chmod 600` on it",
                path.display()
            )
        });
        return Ok(None);
    }
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name,
        _ => "localhost",
    };
    let (port, user) = (
        config.get_ports().first().unwrap_or(&5432).to_string(),
        config.get_user().unwrap_or_default(),
    );
    let wanted = [host, &port, config.get_dbname().unwrap_or(user), user];
    let fits = |fields: &Vec<String>| {
        fields.len() > wanted.len()
            && fields.iter().zip(wanted).all(|(it, wanted)| it == "*" || it == wanted)
    };
    Ok(files::read_text(path)?
        .lines()
        .map(fields)
        .find(fits)
        .map(|mut fields| fields.swap_remove(wanted.len())))
}

/// A backslash escapes a colon or itself.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
