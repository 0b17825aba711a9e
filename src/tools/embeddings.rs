//! Semantic similarity from an OpenAI-compatible embeddings endpoint.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::mcp::protocol::Json;
use crate::plumbing::{files, ids};
use crate::settings::config::{EmbeddingSettings, Size};
use crate::transport::http_client;

const BATCH: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A search waits this long for vectors. Those of a large catalogue go on arriving behind it.
const SEARCH_PATIENCE: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
const MAX_ANSWER: Size = Size(64 << 20);
const MAX_CACHED: usize = 50_000;
/// A file of another version is ignored.
const FORMAT_VERSION: u32 = 1;

pub struct Embedder {
    settings: EmbeddingSettings,
    url: Url,
    client: reqwest::Client,
    cache_file: Option<PathBuf>,
    /// Unit vectors of tools' texts, by the digest of the text. `None` until the file is read.
    vectors: tokio::sync::Mutex<Option<HashMap<String, Arc<[f32]>>>>,
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Little-endian floats in Base64.
    vectors: HashMap<String, String>,
}

impl Embedder {
    pub fn new(settings: EmbeddingSettings, is_cached: bool) -> Result<Arc<Self>> {
        let base = settings.url.trim_end_matches('/').trim_end_matches("/embeddings");
        let url = Url::parse(&format!("{base}/embeddings"))
            .context("embeddings.url must be an address such as http://127.0.0.1:11434/v1")?;
        let name = format!("{}.json", ids::digest(format!("{url} {}", settings.model)));
        let cache_file = files::cache_dir()
            .ok()
            .filter(|_| is_cached)
            .map(|folder| folder.join("embeddings").join(name));
        let client = http_client::client(&url, None)?;
        Ok(Arc::new(Self {
            settings,
            url,
            client,
            cache_file,
            vectors: Default::default(),
            failed_at: Mutex::default(),
        }))
    }

    /// The cosine between the query and each text, or `None` if the endpoint is down or slow.
    pub async fn similarities(
        self: &Arc<Self>,
        query: &str,
        texts: Vec<String>,
    ) -> Option<Vec<f32>> {
        if self.failed_at.lock().is_some_and(|time| time.elapsed() < PAUSE_AFTER_FAILURE) {
            return None;
        }
        let (this, query) = (self.clone(), query.to_owned());
        let comparing = tokio::spawn(async move {
            let outcome = this.compare(&query, &texts).await;
            if let Err(error) = &outcome {
                tracing::warn!(
                    "searching by words alone, because the embeddings endpoint failed: {error:#}"
                );
                *this.failed_at.lock() = Some(Instant::now());
            }
            outcome.ok()
        });
        tokio::time::timeout(SEARCH_PATIENCE, comparing).await.ok()?.ok()?
    }

    /// Waits for as long as it takes.
    pub async fn compare(&self, query: &str, texts: &[String]) -> Result<Vec<f32>> {
        let query = self.embed(&[query]).await?.remove(0);
        let mut cache = self.vectors.lock().await;
        let vectors = cache.get_or_insert_with(|| self.load().unwrap_or_default());
        if vectors.len() > MAX_CACHED.max(2 * texts.len()) {
            vectors.clear();
        }
        let keys: Vec<_> = texts.iter().map(ids::digest).collect();
        // Another length means that another model now answers to the name.
        let missing: Vec<_> = keys
            .iter()
            .zip(texts)
            .filter(|(key, _)| vectors.get(*key).is_none_or(|known| known.len() != query.len()))
            .collect();
        for batch in missing.chunks(BATCH) {
            let embedded = self
                .embed(&batch.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>())
                .await?;
            vectors.extend(batch.iter().map(|(key, _)| (*key).clone()).zip(embedded));
        }
        if !missing.is_empty() {
            self.store(vectors.clone());
        }
        Ok(keys
            .iter()
            .map(|key| {
                vectors[key].iter().zip(query.iter()).map(|(first, second)| first * second).sum()
            })
            .collect())
    }

    async fn embed(&self, texts: &[&str]) -> Result<Vec<Arc<[f32]>>> {
        #[derive(Deserialize)]
        struct Embedding {
            #[serde(default)]
            index: usize,
            embedding: Vec<f32>,
        }

        let body = serde_json::json!({"model": self.settings.model, "input": texts}).to_string();
        let request = self
            .client
            .post(self.url.clone())
            .timeout(REQUEST_TIMEOUT)
            .header("content-type", "application/json")
            .body(body);
        let request =
            self.settings.api_key.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
        let response =
            request.send().await.map_err(|error| anyhow!(http_client::describe(error)))?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let answer = Json::parse(
            http_client::read_body(response, MAX_ANSWER).await.map_err(anyhow::Error::msg)?,
        )
        .ok();
        let data: Option<Vec<Embedding>> = answer.and_then(|answer| answer.get("data")?.decode());
        let mut data = data
            .filter(|data| data.len() == texts.len())
            .context("its answer has not one embedding per text")?;
        data.sort_by_key(|entry| entry.index);
        let unit = |Embedding { embedding, .. }| {
            let length = embedding
                .iter()
                .map(|value| value * value)
                .sum::<f32>()
                .sqrt()
                .max(f32::MIN_POSITIVE);
            embedding.iter().map(|value| value / length).collect()
        };
        Ok(data.into_iter().map(unit).collect())
    }

    fn load(&self) -> Option<HashMap<String, Arc<[f32]>>> {
        let stored: Stored =
            serde_json::from_slice(&std::fs::read(self.cache_file.as_ref()?).ok()?).ok()?;
        let decode = |(key, data): (String, String)| {
            Some((
                key,
                STANDARD
                    .decode(data)
                    .ok()?
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(f32::from_le_bytes)
                    .collect(),
            ))
        };
        (stored.version == FORMAT_VERSION)
            .then(|| stored.vectors.into_iter().filter_map(decode).collect())
    }

    fn store(&self, vectors: HashMap<String, Arc<[f32]>>) {
        let Some(path) = self.cache_file.clone() else { return };
        tokio::task::spawn_blocking(move || {
            let encode = |(key, vector): (String, Arc<[f32]>)| {
                (
                    key,
                    STANDARD.encode(
                        vector.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>(),
                    ),
                )
            };
            let stored = Stored {
                version: FORMAT_VERSION,
                vectors: vectors.into_iter().map(encode).collect(),
            };
            files::write_private(&path, Json::of(&stored).as_bytes())
                .inspect_err(|error| tracing::debug!("cannot cache vectors: {error}"))
        });
    }
}
