//! Refits the counting models on recorded requests, and scores them.
//!
//! `cargo run --example counting` reads `$CTXTAX_CORPUS/recorded/*.jsonl`. With `-- --write` it also
//! puts the new constants into `models.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use ctxtax::for_benches::{Constants, CountingModel, Family, Recording, Term};
use serde::Deserialize;
use serde_json::value::RawValue;

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/model/counting/models.toml");
/// Each pair is scored by constants that were fitted to the other folds.
const FOLDS: u32 = 5;

#[derive(Deserialize)]
struct Row {
    /// The cassette, a dash, and the place in it.
    id: String,
    url_path: String,
    request: Box<RawValue>,
    response: Option<Box<RawValue>>,
    response_sse: Option<String>,
    response_b64: Option<String>,
    input_total: f64,
    /// The request's text determines its count.
    plain: bool,
}

/// One constant to be fitted: the family's own, or what one of its variants adds.
#[derive(Clone, Copy)]
struct Unknown {
    variant: Option<usize>,
    term: Term,
}

/// `billed` should be `fixed` plus each amount times its constant.
struct Pair {
    fold: u32,
    has_tools: bool,
    billed: f64,
    fixed: f64,
    amounts: Vec<f64>,
}

fn main() -> Result<()> {
    let corpus =
        std::env::var("CTXTAX_CORPUS").context("set CTXTAX_CORPUS to the corpus's folder")?;
    let pairs = read_pairs(&Path::new(&corpus).join("recorded"))?;
    let mut file: toml_edit::DocumentMut = std::fs::read_to_string(MODELS)?.parse()?;
    let mut by_provider = BTreeMap::<&str, Vec<f64>>::new();
    println!(
        "| Family | Pairs | Median | 90th | With tools | Median | 90th |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (place, family) in Family::all().iter().enumerate() {
        let Some(pairs) = pairs.get(family.name.as_str()) else { continue };
        let unknowns = unknowns(family);
        let others = |fold| pairs.iter().filter(|pair| pair.fold != fold).collect::<Vec<_>>();
        let fits: Vec<_> = (0..FOLDS).map(|fold| fit(&others(fold), &unknowns)).collect();
        let error = |pair: &Pair| pair.error(&fits[pair.fold as usize]);
        let with_tools: Vec<_> = pairs.iter().filter(|pair| pair.has_tools).map(error).collect();
        println!(
            "| `{}` | {} | {} |",
            family.name,
            spread(pairs.iter().map(error).collect()),
            spread(with_tools.clone())
        );
        by_provider
            .entry(family.name.split('-').next().unwrap_or_default())
            .or_default()
            .extend(with_tools);

        for (unknown, value) in unknowns.iter().zip(fit(&Vec::from_iter(pairs), &unknowns)) {
            let table = &mut file["family"][place];
            let table = if let Some(variant) = unknown.variant {
                &mut table["variant"][variant]
            } else {
                table
            };
            let term = serde_json::to_value(unknown.term)?;
            table["fitted"][term.as_str().unwrap_or_default()] =
                toml_edit::value((value * 100.0).round() / 100.0 + 0.0);
        }
    }
    println!("\n| Provider | With tools | Median | 90th |\n|---|--:|--:|--:|");
    by_provider
        .into_iter()
        .for_each(|(provider, errors)| println!("| {provider} | {} |", spread(errors)));
    if std::env::args().any(|word| word == "--write") {
        std::fs::write(MODELS, file.to_string())?;
    }
    Ok(())
}

/// The plain ones, by family.
fn read_pairs(folder: &Path) -> Result<BTreeMap<&'static str, Vec<Pair>>> {
    let mut pairs = BTreeMap::<_, Vec<_>>::new();
    for entry in std::fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "jsonl") {
            for line in std::fs::read_to_string(&path)?.lines() {
                let row: Row =
                    serde_json::from_str(line).with_context(|| path.display().to_string())?;
                if row.plain {
                    let recording = row.recording()?;
                    pairs
                        .entry(recording.model.family.name.as_str())
                        .or_default()
                        .push(Pair::of(&row, &recording));
                }
            }
        }
    }
    ensure!(!pairs.is_empty(), "{} has no plain pairs", folder.display());
    Ok(pairs)
}

impl Row {
    fn recording(&self) -> Result<Recording> {
        let text = self.response.as_deref().map(RawValue::get).or(self.response_sse.as_deref());
        let reply = match &self.response_b64 {
            Some(frames) => base64::engine::general_purpose::STANDARD.decode(frames)?,
            None => text.unwrap_or_default().into(),
        };
        let path = self.url_path.split('?').next().unwrap_or_default();
        Recording::read(path, &self.request.get().to_owned().into(), &reply.into())
            .map_err(|reason| anyhow!("pair {}: {reason}", self.id))
    }
}

fn unknowns(family: &Family) -> Vec<Unknown> {
    let of_variants =
        family.variants.iter().enumerate().map(|(place, it)| (Some(place), &it.fitted));
    let all = [(None, &family.fitted)].into_iter().chain(of_variants);
    all.flat_map(|(variant, fitted)| fitted.keys().map(move |&term| Unknown { variant, term }))
        .collect()
}

impl Pair {
    /// The prediction is linear in the constants, so one run with each alone gives its amount.
    fn of(row: &Row, recording: &Recording) -> Self {
        let model = &recording.model;
        let with = |constants: Constants| {
            recording.predicted(&CountingModel { constants, ..model.clone() })
        };
        let unread = with(Constants::new());
        let amount = |Unknown { variant, term }| match variant {
            Some(variant) if !model.variants.contains(&variant) => 0.0,
            _ => with([(term, 1.0)].into()) - unread,
        };
        // Requests of one cassette are much alike, so they stay together.
        let cassette = row.id.split('-').next().unwrap_or_default();
        Self {
            fold: cassette.bytes().map(u32::from).sum::<u32>() % FOLDS,
            has_tools: recording.has_tools(),
            billed: row.input_total,
            fixed: with(model.family.fixed.clone()),
            amounts: unknowns(model.family).into_iter().map(amount).collect(),
        }
    }

    fn error(&self, constants: &[f64]) -> f64 {
        let fitted: f64 =
            self.amounts.iter().zip(constants).map(|(amount, each)| amount * each).sum();
        ((self.fixed + fitted) / self.billed - 1.0).abs()
    }
}

impl Unknown {
    /// What it is without evidence, and how strongly it is held there. The recordings are small, so
    /// a weight for tokens, which large requests depend on, is held hardest.
    fn prior(self) -> (f64, f64) {
        match self.term {
            Term::TextToken | Term::DefinitionToken => (1.0, 20.0),
            Term::CalledNameToken | Term::OutputSchemaToken => (1.0, 0.01),
            Term::Tools | Term::ForcedTool | Term::OutputSchema => (0.0, 1e-7),
            _ => (0.0, 1e-5),
        }
    }
}

/// The least sum of relative errors, by least squares that are weighted anew in each round.
fn fit(pairs: &[&Pair], unknowns: &[Unknown]) -> Vec<f64> {
    let (count, mut constants) = (unknowns.len(), Vec::new());
    for round in 0..60 {
        let mut equations = vec![vec![0.0; count + 1]; count];
        for (place, equation) in equations.iter_mut().enumerate() {
            let (prior, strength) = unknowns[place].prior();
            (equation[place], equation[count]) = (strength, strength * prior);
            for pair in pairs {
                let error = if round == 0 { 1.0 } else { pair.error(&constants).max(0.002) };
                let weight = pair.amounts[place] / (error * pair.billed * pair.billed);
                let sides = pair.amounts.iter().copied().chain([pair.billed - pair.fixed]);
                equation.iter_mut().zip(sides).for_each(|(sum, amount)| *sum += weight * amount);
            }
        }
        constants = solve(equations);
    }
    constants
}

/// Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting.
fn solve(mut equations: Vec<Vec<f64>>) -> Vec<f64> {
    for place in 0..equations.len() {
        let pivot: Vec<_> =
            equations[place].iter().map(|it| it / equations[place][place]).collect();
        for equation in &mut equations {
            let factor = equation[place];
            equation
                .iter_mut()
                .zip(&pivot)
                .for_each(|(value, of_pivot)| *value -= factor * of_pivot);
        }
        equations[place] = pivot;
    }
    equations.iter().filter_map(|equation| equation.last().copied()).collect()
}

/// How many, their median and their 90th percentile.
fn spread(mut errors: Vec<f64>) -> String {
    errors.sort_by(f64::total_cmp);
    let at =
        |share: usize| errors.get(errors.len() * share / 100).map_or(0.0, |error| error * 100.0);
    format!("{} | {:.1}% | {:.1}%", errors.len(), at(50), at(90))
}
