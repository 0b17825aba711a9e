//! `--baseline`: what has got worse since an earlier `--json`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::outcomes::{self, Score};
use super::{Results, Run};
use crate::hosts::files::parse_json;
use crate::plumbing::files;
use crate::plumbing::text::{grouped, printable};
use crate::trial::paired::{Paired, Standard};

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
            if old.model.is_some() && new.model.is_some() {
                match sure_fall(old, new, tolerance, scenario.runs.len()) {
                    Some(fall) => found.push(format!("{place}: {fall}")),
                    None => doubts(old, new)
                        .for_each(|it| tracing::warn!("{}: {it}", printable(&place))),
                }
            } else if old.correct == Some(true) && new.correct == Some(false) {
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

/// A real agent's runs differ by chance, so only what is sure counts.
fn sure_fall(old: &Run, new: &Run, tolerance: f64, comparisons: usize) -> Option<String> {
    let (before, now) = old.model.as_ref().zip(new.model.as_ref())?;
    let Paired { success, bill, tasks, .. } =
        Paired::of(&outcomes::pairs(&new.tasks, &old.tasks), Standard { margin: 0.0, comparisons });
    // Tasks that were renamed cannot be paired, and must not hide a fall.
    let are_all_paired = tasks as usize == outcomes::by_task(&new.tasks).len() && tasks > 0;
    let is_apart =
        before.interval.zip(now.interval).is_some_and(|([low, _], [_, high])| high < low);
    let has_fallen = success.high.is_some_and(|high| high < 0.0) || (is_apart && !are_all_paired);
    let fall = has_fallen.then(|| fall_in_words(before, now));
    fall.or_else(|| {
        (bill.low * 100.0 > tolerance && old.is_bill_modelled == new.is_bill_modelled)
            .then(|| format!("the bill is up by at least {:.0}%", bill.low * 100.0))
    })
}

/// What passes the gate, and is no good news either.
fn doubts(old: &Run, new: &Run) -> impl Iterator<Item = String> {
    let scores = old.model.as_ref().zip(new.model.as_ref());
    let fall = scores
        .filter(|(before, now)| now.successes * before.tasks < before.successes * now.tasks)
        .map(|(before, now)| {
            format!("{}, but with so few tasks that may be chance", fall_in_words(before, now))
        });
    let unlike = (old.is_bill_modelled != new.is_bill_modelled).then(|| {
        "only one of its bill and the baseline's is modelled, so they are not compared".to_owned()
    });
    fall.into_iter().chain(unlike)
}

fn fall_in_words(before: &Score, now: &Score) -> String {
    format!(
        "{} of {} passed, down from {} of {}",
        now.successes, now.tasks, before.successes, before.tasks
    )
}
