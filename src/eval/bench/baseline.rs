//! `--baseline`: what has got worse since an earlier `--json`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Results;
use crate::hosts::files::parse_json;
use crate::plumbing::files;
use crate::plumbing::text::grouped;

impl Results {
    pub fn read(path: &Path) -> Result<Self> {
        let results = parse_json(path, &files::read_text(path)?)?.decode();
        results.with_context(|| format!("{} is no output of `ctxtax bench --json`", path.display()))
    }
}

/// `tolerance` is in percent. Runs that only one side has are not compared.
pub fn regressions(before: &Results, now: &Results, tolerance: f64) -> Result<Vec<String>> {
    ensure!(
        before.tokenizer.is_empty() || before.tokenizer == now.tokenizer,
        "the baseline was counted with {}; pass that as --tokenizer",
        before.tokenizer
    );
    let (mut found, mut compared) = (Vec::new(), 0);
    for scenario in &now.scenarios {
        let earlier =
            before.scenarios.iter().filter(|it| it.name == scenario.name).flat_map(|it| &it.runs);
        for (old, new) in earlier.filter_map(|old| {
            Some((old, scenario.runs.iter().find(|new| new.label() == old.label())?))
        }) {
            compared += 1;
            let place = format!("{}, {}", scenario.name, new.label());
            if old.correct == Some(true) && new.correct == Some(false) {
                found.push(format!("{place}: no longer correct"));
            } else if new.cumulative as f64 > old.cumulative as f64 * (1.0 + tolerance / 100.0) {
                found.push(format!(
                    "{place}: {} tokens, up from {}",
                    grouped(new.cumulative),
                    grouped(old.cumulative)
                ));
            }
        }
    }
    ensure!(compared > 0, "the baseline has none of these runs; make it again with --json");
    Ok(found)
}
