//! The demo's third part: a procedure as a skill, in its three stages.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::{call, start};
use crate::eval::scenario::Scenario;
use crate::mcp::results::Parts;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::grouped;

pub(super) const SKILL: &str = "refund-review";
const SCRIPT: &str = "scripts/late.js";

/// In tokens.
#[derive(Serialize)]
pub struct Stages {
    /// The meta-tools, with the skill's name and description.
    idle: u64,
    loaded: u64,
    script_output: u64,
    script_source: u64,
}

pub fn three_stages(tokenizer: Tokenizer) -> Result<Stages> {
    let (scenario, scratch) = (Scenario::built_in_named("procedure")?, tempfile::tempdir()?);
    let folder = scenario.write_skills(scratch.path())?.context("the scenario has no skill")?;
    let mut driver = start(&["--skills", &folder.to_string_lossy()], tokenizer)?;
    let own = driver
        .link
        .tools
        .iter()
        .filter(|tool| tool.string("name").is_some_and(|name| !name.contains("__")));
    let idle = own.map(|tool| tokenizer.count_definition(tool)).sum();
    let body = call(&mut driver, 1, "load_skill", json!({"name": SKILL}))?;
    let output = call(
        &mut driver,
        2,
        "run_skill_script",
        json!({"name": SKILL, "script": SCRIPT, "args": ["harbour"]}),
    )?;
    super::finish(driver)?;
    let [loaded, script_output] =
        [body, output].map(|result| tokenizer.count(Parts::of(&result).input()));
    let script_source = tokenizer.count(&std::fs::read_to_string(folder.join(SKILL).join(SCRIPT))?);
    Ok(Stages { idle, loaded, script_output, script_source })
}

impl std::fmt::Display for Stages {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [idle, loaded, output, source, whole] = [
            self.idle,
            self.loaded,
            self.script_output,
            self.script_source,
            self.loaded + self.script_source,
        ]
        .map(grouped);
        writeln!(
            out,
            "A procedure and its script would cost {whole} tokens a turn in the prompt. As a skill:"
        )?;
        writeln!(out, "    1. idle, {idle} tokens a turn, meta-tools included")?;
        writeln!(out, "    2. loaded, {loaded} more from that turn on")?;
        writeln!(
            out,
            "    3. its script is run for {output} tokens of output; the {source} of its source never enter"
        )
    }
}
