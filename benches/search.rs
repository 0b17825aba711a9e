//! Quality and speed of tool search: `CTXTAX_CORPUS=DIR cargo bench --bench search`.
//!
//! With `CTXTAX_EMBEDDINGS_URL` and `CTXTAX_EMBEDDINGS_MODEL` set, it also ranks with that model.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use ctxtax::for_benches::{Document, Embedder, EmbeddingSettings, Index, Json};
use serde::Deserialize;

const LARGE: usize = 10_000;

#[derive(Deserialize)]
struct Query {
    query: String,
    relevant: Vec<String>,
    kind: Option<String>,
}

fn tools(path: &Path) -> Result<Vec<(String, Json)>> {
    let tools = Json::parse(std::fs::read(path)?)?.get("tools").context("no tools")?.elements();
    Ok(tools.into_iter().filter_map(|tool| Some((tool.string("name")?, tool))).collect())
}

fn queries(folder: &Path) -> Result<Vec<Query>> {
    std::fs::read_to_string(folder.join("queries.jsonl"))?
        .lines()
        .map(|line| Ok(serde_json::from_str(line)?))
        .collect()
}

async fn quality(folder: &Path, kind: Option<&str>, embedder: Option<&Embedder>) -> Result<String> {
    let tools = tools(&folder.join("tools.json"))?;
    let index = Index::new(tools.iter().map(|(name, tool)| Document::new(name, tool)).collect());
    let summaries: Vec<_> = index.documents.iter().map(Document::summary).collect();
    let mut places = Vec::new();
    for query in queries(folder)?.iter().filter(|query| query.kind.as_deref() == kind) {
        let similarities = match embedder {
            Some(embedder) => Some(embedder.compare(&query.query, &summaries).await?),
            None => None,
        };
        let ranked = index.rank(&query.query, similarities.as_deref(), 5, |_| true);
        places.push(ranked.iter().position(|&tool| query.relevant.contains(&tools[tool].0)));
    }
    let hits = |within| {
        places.iter().flatten().filter(|place| **place < within).count() as f64
            / places.len() as f64
    };
    Ok(format!("{:4} queries  hit@1 {:.3}  hit@5 {:.3}", places.len(), hits(1), hits(5)))
}

/// Real tools, repeated under other servers' names.
fn speed(folder: &Path) -> Result<()> {
    let (tools, queries) = (tools(&folder.join("tools.json"))?, queries(folder)?);
    let started = Instant::now();
    let copies = tools.iter().cycle().take(LARGE).enumerate();
    let index = Index::new(
        copies
            .map(|(number, (name, tool))| {
                Document::new(&format!("s{}-{name}", number / tools.len()), tool)
            })
            .collect(),
    );
    let building = started.elapsed();
    let time = |query: &Query| {
        let started = Instant::now();
        std::hint::black_box(index.rank(&query.query, None, 5, |_| true));
        started.elapsed()
    };
    let mut times: Vec<_> = queries.iter().map(time).collect();
    times.sort();
    println!(
        "{LARGE} tools: indexed in {building:.0?}; a search takes {:.2?} (median), {:.2?} (slowest)",
        times[times.len() / 2],
        times[times.len() - 1]
    );
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let root = PathBuf::from(
        std::env::var_os("CTXTAX_CORPUS")
            .context("set CTXTAX_CORPUS to the folder that holds retrieval/")?,
    )
    .join("retrieval");
    let endpoint = std::env::var("CTXTAX_EMBEDDINGS_URL")
        .ok()
        .zip(std::env::var("CTXTAX_EMBEDDINGS_MODEL").ok());
    let embedder = endpoint
        .map(|(url, model)| Embedder::new(EmbeddingSettings { url, model, api_key: None }, false))
        .transpose()?;
    for (set, kind) in [
        ("toole", None),
        ("livemcpbench", Some("search")),
        ("livemcpbench", Some("task")),
        ("mcpproxy", None),
    ] {
        let label = format!("{set} {}", kind.unwrap_or_default());
        println!("{label:20} words      {}", quality(&root.join(set), kind, None).await?);
        if let Some(embedder) = &embedder {
            println!(
                "{label:20} embeddings {}",
                quality(&root.join(set), kind, Some(embedder)).await?
            );
        }
    }
    speed(&root.join("livemcpbench"))
}
