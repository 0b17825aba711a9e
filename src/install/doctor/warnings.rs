//! The warnings of a host's wrapped proxies, kept because hosts hide a server's stderr.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::hosts::files::HostKind;
use crate::plumbing::{files, text};

/// A full file takes the place of the one before it.
const LARGEST_FILE: u64 = 64 << 10;
const LONGEST_LINE: usize = 1000;

/// Format 1 has one warning a line, after its time and a space.
#[derive(Clone)]
pub struct Warnings(PathBuf);

impl Warnings {
    pub fn of(host: HostKind) -> Option<Self> {
        Some(Self(files::data_dir().ok()?.join("warnings").join(format!("{}.1.log", host.name()))))
    }

    fn older(&self) -> PathBuf {
        self.0.with_extension("old")
    }

    /// The last ones, each wording once, the oldest first.
    pub(super) fn latest(&self, since: SystemTime, count: usize) -> Vec<String> {
        let all = [self.older(), self.0.clone()].map(|path| files::read_text(&path));
        let mut lines = indexmap::IndexMap::new();
        for line in all.iter().flatten().flat_map(|text| text.lines()).rev() {
            let Some((time, words)) = line.split_once(' ') else { continue };
            if lines.len() < count && humantime::parse_rfc3339(time).is_ok_and(|it| it >= since) {
                lines.entry(words).or_insert(line);
            }
        }
        lines.into_values().rev().map(str::to_owned).collect()
    }
}

impl Write for Warnings {
    /// Takes one whole warning. The lock keeps the lines of several proxies apart.
    fn write(&mut self, warning: &[u8]) -> io::Result<usize> {
        let words = text::clip(String::from_utf8_lossy(warning).trim(), LONGEST_LINE);
        let time = humantime::format_rfc3339_seconds(SystemTime::now());
        let mut file = files::open_private(&self.0)?;
        file.lock()?;
        let length = file.seek(SeekFrom::End(0))?;
        file.write_all(format!("{time} {}\n", text::printable(&words)).as_bytes())?;
        if length > LARGEST_FILE {
            std::fs::rename(&self.0, self.older())?;
        }
        Ok(warning.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
