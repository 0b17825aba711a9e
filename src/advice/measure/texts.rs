//! Skills and instruction files: what each stage costs, beside keeping the whole text in the prompt.

use std::fmt::{Display, Formatter};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::mcp::protocol::Era;
use crate::model::tokens::Tokenizer;
use crate::plumbing::files;
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, grouped, printable};
use crate::settings::config::Presentation;
use crate::tools::skills::{self, Library, Skill};
use crate::tools::surface::{Surface, View};

#[derive(Debug, Default, Serialize)]
pub struct Texts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<MeasuredSkill>,
    /// What every turn pays for them through the proxy, meta-tools included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills_idle: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skill_errors: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instruction_files: Vec<InstructionFile>,
}

#[derive(Debug, Serialize)]
pub struct MeasuredSkill {
    name: String,
    /// Its name and description, on every turn.
    idle: u64,
    /// From the turn in which each is loaded.
    body: u64,
    files: u64,
    /// Source that never enters the context.
    scripts: u64,
    /// All of those, as a prompt would hold them on every turn.
    whole: u64,
}

#[derive(Debug, Serialize)]
pub struct InstructionFile {
    pub path: PathBuf,
    pub tokens: u64,
}

impl Texts {
    pub fn new(
        library: &Arc<Library>,
        instruction_files: &[PathBuf],
        tokenizer: Tokenizer,
    ) -> Result<Self> {
        let count = |path: &PathBuf| {
            Ok(InstructionFile {
                path: path.clone(),
                tokens: tokenizer.count(&files::read_text(path)?),
            })
        };
        let view = View::new(Presentation::default(), Era::Legacy, tokenizer);
        Ok(Self {
            skills: library
                .skills
                .values()
                .map(|skill| MeasuredSkill::new(skill, tokenizer))
                .collect(),
            skills_idle: (!library.skills.is_empty())
                .then(|| Surface::with_skills(Vec::new(), library.clone(), view).per_turn()),
            skill_errors: library.mistakes.clone(),
            instruction_files: instruction_files.iter().map(count).collect::<Result<_>>()?,
        })
    }

    pub fn per_turn(&self) -> u64 {
        self.skills_idle.unwrap_or(0)
            + self.instruction_files.iter().map(|file| file.tokens).sum::<u64>()
    }
}

impl MeasuredSkill {
    fn new(skill: &Skill, tokenizer: Tokenizer) -> Self {
        let (scripts, others): (Vec<_>, _) =
            skill.files().into_iter().partition(|path| skills::is_script(path));
        let count = |path: &String| {
            Some(tokenizer.count(&files::decode(path.as_ref(), &skill.file(path).ok()?).ok()?))
        };
        let [scripts, files] = [scripts, others].map(|paths| paths.iter().filter_map(count).sum());
        let (idle, body) = (tokenizer.count(&skill.line()), tokenizer.count(&skill.body));
        Self {
            name: skill.name.clone(),
            idle,
            body,
            files,
            scripts,
            whole: idle + body + files + scripts,
        }
    }
}

impl Display for Texts {
    fn fmt(&self, out: &mut Formatter) -> std::fmt::Result {
        if let Some(idle) = self.skills_idle {
            let rows = self.skills.iter().map(|it| {
                [
                    Cell::from(&it.name),
                    it.idle.into(),
                    it.body.into(),
                    it.files.into(),
                    it.scripts.into(),
                    it.whole.into(),
                ]
            });
            write!(
                out,
                "Skills\n{}",
                Table::new(
                    ["skill", "1 idle", "2 body", "2 files", "3 scripts (never sent)", "whole"],
                    rows
                )
            )?;
            let sum = |of: fn(&MeasuredSkill) -> u64| grouped(self.skills.iter().map(of).sum());
            writeln!(
                out,
                " Idle, {} cost {} tokens a turn with the meta-tools. In the prompt, the bodies would cost {} a turn, and the whole text {}.\n",
                counted(self.skills.len() as u64, "skill"),
                grouped(idle),
                sum(|it| it.body),
                sum(|it| it.whole)
            )?;
        }
        self.skill_errors
            .iter()
            .try_for_each(|mistake| writeln!(out, "Skill left out: {}", printable(mistake)))?;
        if !self.instruction_files.is_empty() {
            let rows = self
                .instruction_files
                .iter()
                .map(|it| [Cell::Text(it.path.display().to_string()), it.tokens.into()]);
            writeln!(
                out,
                "{} A procedure that only some tasks need costs one line a turn as a skill.\n",
                Table::new(["instruction file", "every turn"], rows)
            )?;
        }
        Ok(())
    }
}
