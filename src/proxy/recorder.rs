//! `proxy --record`: writing calls down as a scenario, away from the forwarding path.
//!
//! The file is only ever appended to, a whole table at a time, so it is valid whenever the proxy dies.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use toml::Value;

use crate::mcp::protocol::Json;
use crate::mcp::results;
use crate::plumbing::files;
use crate::settings::config::{Filter, ServerConfig};
use crate::tools::catalog::search::terms;
use crate::tools::catalog::{Catalog, ListKind, Ruleset, SavedCatalog};

/// Of scenarios, which a recording is one of.
pub const FORMAT_VERSION: u32 = 1;

/// Of arguments and results. With its escapes, the file then stays within what can be read back.
const MOST_RECORDED: usize = 24 << 20;

pub struct Recorder {
    writer: Mutex<Option<(mpsc::Sender<RecordedCall>, JoinHandle<()>)>>,
    bytes: AtomicUsize,
}

pub struct RecordedCall {
    /// Every server, as of this call, and the index of the one that was called.
    pub servers: Vec<(Arc<Ruleset>, Option<Arc<Catalog>>)>,
    pub server: usize,
    pub tool: String,
    pub arguments: Json,
    pub result: Json,
    pub filter: Option<Filter>,
    pub turn: Option<u32>,
    pub started: Instant,
    pub ended: Instant,
}

struct Writer {
    file: File,
    configs: Vec<Arc<ServerConfig>>,
    turn_gap: Duration,
    described: HashSet<usize>,
    last: Option<(Option<u32>, Instant)>,
}

impl Recorder {
    /// A host restarts its proxy with the same flags, so an earlier recording gets a numbered successor.
    pub fn start(path: &Path, configs: Vec<Arc<ServerConfig>>, turn_gap: Duration) -> Result<Self> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let numbered = (2..).map(|number| path.with_file_name(format!("{stem}-{number}.toml")));
        let mut free = [path.to_owned()]
            .into_iter()
            .chain(numbered)
            .filter(|path| path.metadata().map_or(true, |it| it.len() == 0));
        let path = std::path::absolute(free.next().unwrap_or_default())?;
        let opened = files::open_private(&path).and_then(|mut file| {
            writeln!(file, "# Recorded by `ctxtax proxy --record`. It holds arguments and results.\nversion = {FORMAT_VERSION}").map(|()| file)
        });
        let file = opened.with_context(|| format!("cannot record to {}", path.display()))?;
        tracing::info!("recording arguments and results to {}", path.display());
        let mut writer = Writer { file, configs, turn_gap, described: HashSet::new(), last: None };
        let (calls, queue) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            if let Err(error) = queue.iter().try_for_each(|call| writer.write(&call)) {
                tracing::warn!("the recording has stopped: {error}");
            }
        });
        Ok(Self { writer: Mutex::new(Some((calls, thread))), bytes: AtomicUsize::new(0) })
    }

    pub fn record(&self, call: RecordedCall) {
        let size = call.arguments.byte_len() + call.result.byte_len();
        match self.bytes.fetch_add(size, Ordering::Relaxed) {
            before if before + size <= MOST_RECORDED => {
                self.writer.lock().as_ref().and_then(|(calls, _)| calls.send(call).ok());
            }
            before if before <= MOST_RECORDED => {
                tracing::warn!("the recording has stopped at its limit of 24 MiB")
            }
            _ => {}
        }
    }

    pub fn finish(&self) {
        if let Some((calls, thread)) = self.writer.lock().take() {
            drop(calls);
            thread.join().ok();
        }
    }
}

impl Writer {
    fn write(&mut self, call: &RecordedCall) -> std::io::Result<()> {
        let mut text = String::new();
        for (index, (ruleset, catalog)) in call.servers.iter().enumerate() {
            let Some(catalog) = catalog
                .as_ref()
                .filter(|it| it.list(ListKind::Tools).is_some() && self.described.insert(index))
            else {
                continue;
            };
            let config = &self.configs[index];
            let saved = Value::from(config.without_secrets(&SavedCatalog::render(
                &config.name,
                catalog,
                ruleset,
            )));
            let tools = catalog.items(ListKind::Tools).iter().map(|tool| tool.key.as_str());
            let disabled: Vec<_> = tools
                .filter(|tool| !ruleset.enables(tool) || ruleset.is_hidden_by_host(tool))
                .collect();
            text += &format!(
                "\n[servers.{}]\ndisabled_tools = {}\ncatalog = {saved}\n",
                toml_edit::Key::new(&config.name),
                Value::from(disabled)
            );
        }
        // A turn without calls is one in which the model answered its user.
        let (turns_passed, is_parallel) =
            match (self.last.replace((call.turn, call.ended)), call.turn) {
                (None, turn) => (turn.unwrap_or(1), false),
                (Some((Some(before), _)), Some(now)) => {
                    (now.saturating_sub(before + 1), now == before)
                }
                (Some((_, ended)), _) => {
                    (0, call.started.saturating_duration_since(ended) <= self.turn_gap)
                }
            };
        text += &"\n[[turns]]\nuser = \"(not recorded)\"\n".repeat(turns_passed.min(1000) as usize);
        let config = &self.configs[call.server];
        let [arguments, result] = [&call.arguments, &call.result.without(&["resultType", "_meta"])]
            .map(|json| config.without_secrets(&json.compact()));
        let keys = [
            ("intent", Value::from(terms::words(&call.tool).join(" "))),
            ("server", config.name.as_str().into()),
            ("tool", call.tool.as_str().into()),
            ("arguments", arguments.into()),
            ("parallel", is_parallel.into()),
            ("fails", results::is_error(&call.result).into()),
            ("result_json", result.into()),
        ];
        text += "\n[[turns.steps]]\n";
        text.extend(
            keys.iter()
                .filter(|(_, value)| value.as_bool() != Some(false))
                .map(|(key, value)| format!("{key} = {value}\n")),
        );
        match &call.filter {
            // A step's `js` is an expression, and may stand in a script.
            Some(Filter::Js(code)) if !code.contains("return") && !code.contains("text") => {
                text += &format!("js = {}\n", Value::from(config.without_secrets(code)))
            }
            Some(_) => {
                text += "# The result was filtered. Add `js` for the part that was needed.\n"
            }
            None => {}
        }
        self.file.write_all(text.as_bytes())
    }
}
