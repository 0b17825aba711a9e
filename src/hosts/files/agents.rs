//! Sub-agents that are written as Markdown.
//!
//! Their front matter is often no valid YAML, so it is only searched for names.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::plumbing::files;

pub(super) struct Agent {
    pub path: PathBuf,
    /// Of its front matter, without the description.
    pub words: Vec<String>,
}

impl Agent {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        let mut lines = text.trim_start().lines().map(str::trim_end);
        let has_front_matter = lines.next() == Some("---");
        let mut is_description = false;
        let settings = lines.take_while(|line| has_front_matter && *line != "---").filter(|line| {
            if line.starts_with(char::is_alphabetic) {
                is_description = line.starts_with("description:");
            }
            !is_description
        });
        let words = settings
            .flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && !"_-*".contains(it)));
        Ok(Self {
            path: path.to_owned(),
            words: words.filter(|it| !it.is_empty()).map(str::to_owned).collect(),
        })
    }

    pub(super) fn has_servers(&self) -> bool {
        self.words.iter().any(|word| word == "mcpServers")
    }
}
