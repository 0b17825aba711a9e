//! A ledger and a config for `demo --serve`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::{call, config, conversation_in, start_named};
use crate::eval::scenario::Scenario;
use crate::ledger::sql::Place;
use crate::ledger::store::ScratchLedger;
use crate::mcp::protocol::meta;
use crate::model::tokens::Tokenizer;
use crate::settings::config::Mode;

/// The demo's conversation in three ways. Always-on comes last, so the page opens on the full tax.
pub fn fill(folder: &Path, tokenizer: Tokenizer) -> Result<(Place, PathBuf)> {
    let (ledger, file) = (ScratchLedger::create(folder)?, folder.join("servers.json"));
    std::fs::write(&file, config()?)?;
    let skills = Scenario::built_in_named("procedure")?.write_skills(folder)?.unwrap_or_default();
    let skills = skills.to_string_lossy();
    let runs: [(_, _, &[&str]); 3] = [
        ("filtered-with-a-skill", Mode::Search, &["--filter", "--skills", &skills]),
        ("deferred", Mode::Deferred, &[]),
        ("always-on", Mode::AlwaysOn, &[]),
    ];
    for (name, mode, flags) in runs {
        let all_flags = [&["--mode", mode.name()], flags].concat();
        let mut driver =
            start_named(&format!("late-deliveries/{name}"), &all_flags, tokenizer, Some(&ledger))?;
        let mut later = 0;
        for calls in conversation_in(mode).chunk_by(|call, next| call.0 == next.0) {
            let (turn, mut follow_ups) = (calls[0].0 + later, Vec::new());
            for (_, tool, arguments) in calls {
                let handle = call(&mut driver, turn, tool, arguments.clone())?
                    .at(&[meta::KEY, meta::HANDLE]);
                follow_ups.extend(handle.map(|handle| {
                    ("query_result", json!({"handle": handle, "jq": "[.items[].id]"}))
                }));
                if !flags.is_empty() && arguments["name"] == "documents__search_documents" {
                    follow_ups.push(("load_skill", json!({"name": super::skill::SKILL})));
                }
            }
            later += u32::from(!follow_ups.is_empty());
            follow_ups.into_iter().try_for_each(|(tool, arguments)| {
                call(&mut driver, turn + 1, tool, arguments).map(drop)
            })?;
        }
        super::finish(driver)?;
    }
    Ok((ledger.place().clone(), file))
}
