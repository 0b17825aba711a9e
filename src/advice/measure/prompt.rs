//! A host's whole fixed prompt, beside what its parts have cost in the user's own conversations.

use std::fmt::{Display, Formatter};
use std::path::PathBuf;

use serde::Serialize;

use crate::account::PartKind;
use crate::hosts::files::{HostKind, PromptFile, PromptFileKind, PromptFiles};
use crate::model::tokens::Tokenizer;
use crate::plumbing::table::{Cell, Table};
use crate::plumbing::text::{counted, dollars, grouped, printable};
use crate::query::PartShare;

const FILES_SHOWN: usize = 12;

/// In the tokens of the measurement.
#[derive(Debug, Serialize)]
pub struct FixedPrompt {
    #[serde(skip)]
    host: HostKind,
    /// The sum of the next five.
    pub total: u64,
    pub servers: u64,
    pub memory: u64,
    pub skills: u64,
    pub agents: u64,
    /// Its system prompt, tools and own skills under default settings. `None` where that has not been measured.
    pub host_prompt: Option<u64>,
    /// The heaviest first.
    pub files: Vec<MeasuredFile>,
    pub unread: Vec<String>,
    pub paid: Option<Paid>,
}

#[derive(Debug, Serialize)]
pub struct MeasuredFile {
    pub kind: PromptFileKind,
    pub name: String,
    pub path: PathBuf,
    pub every_turn: u64,
    pub on_use: u64,
    /// In the period of [`Paid`].
    pub paid_usd: Option<f64>,
}

/// What the host's conversations in this project paid.
#[derive(Debug, Serialize)]
pub struct Paid {
    pub days: u32,
    pub turns: u64,
    pub memory_usd: f64,
    /// For their lines and for the bodies that were loaded.
    pub skills_usd: f64,
    /// For today's skills, had their bodies been in every request.
    pub skills_as_memory_usd: f64,
}

/// The recent conversations of one host in this project.
pub struct RecentWork {
    pub days: u32,
    pub turns: u64,
    pub parts: Vec<PartShare>,
    /// The model's tokens to each of the measurement's.
    pub ratio: f64,
}

impl FixedPrompt {
    /// `servers` is what those add to every turn.
    pub fn new(
        host: HostKind,
        found: PromptFiles,
        servers: u64,
        work: Option<&RecentWork>,
        tokenizer: Tokenizer,
    ) -> Self {
        let measure = |PromptFile { kind, name, path, always, on_use }| MeasuredFile {
            paid_usd: work.and_then(|it| it.paid_for(kind, Some(&name))),
            every_turn: tokenizer.count(&always),
            on_use: tokenizer.count(&on_use),
            kind,
            name,
            path,
        };
        let mut files = Vec::from_iter(found.found.into_iter().map(measure));
        files.sort_by_key(|file| std::cmp::Reverse(file.every_turn));
        let of_kind = |kind| files.iter().filter(move |file| file.kind == kind);
        let [memory, skills, agents] =
            [PromptFileKind::Memory, PromptFileKind::Skill, PromptFileKind::Agent]
                .map(|kind| of_kind(kind).map(|file| file.every_turn).sum());
        let host_prompt = host.own_prompt().map(|own| own.system + own.definitions + own.lists);
        let bodies = of_kind(PromptFileKind::Skill).map(|file| file.on_use).sum();
        Self {
            host,
            total: servers + memory + skills + agents + host_prompt.unwrap_or(0),
            servers,
            memory,
            skills,
            agents,
            host_prompt,
            paid: work.and_then(|it| it.paid(bodies)),
            files,
            unread: found.unread,
        }
    }

    fn files_table(&self) -> Table {
        let rows = self.files.iter().take(FILES_SHOWN).map(|file| {
            [
                part_kind(file.kind).name().into(),
                Cell::from(&file.name),
                file.every_turn.into(),
                Cell::Figure(if file.on_use > 0 { grouped(file.on_use) } else { String::new() }),
            ]
        });
        let table = Table::new(["kind", "name", "every turn", "once used"], rows);
        match self.paid {
            Some(_) => table.with(["paid"], |place| {
                [Cell::Figure(self.files[place].paid_usd.map(dollars).unwrap_or_default())]
            }),
            None => table,
        }
    }
}

impl RecentWork {
    /// For all of a kind, or the one with this name.
    fn paid_for(&self, kind: PromptFileKind, name: Option<&str>) -> Option<f64> {
        let parts = self.parts.iter().filter(|it| {
            it.label.kind == part_kind(kind) && name.is_none_or(|name| it.label.name == name)
        });
        parts.filter_map(|it| it.total_usd).reduce(|sum, more| sum + more)
    }

    /// `None` without a price. A token of the bodies would have cost what one of the fixed prompt did.
    fn paid(&self, bodies: u64) -> Option<Paid> {
        let kinds = [PartKind::Fixed, PartKind::System, PartKind::Definition, PartKind::Memory];
        let fixed = || {
            self.parts.iter().filter(|it| kinds.contains(&it.label.kind) && it.total_usd.is_some())
        };
        let tokens = Some(fixed().map(|it| it.tokens).sum::<u64>()).filter(|tokens| *tokens > 0)?;
        let usd_a_token = fixed().map(PartShare::usd).sum::<f64>() / tokens as f64;
        Some(Paid {
            days: self.days,
            turns: self.turns,
            memory_usd: self.paid_for(PromptFileKind::Memory, None).unwrap_or(0.0),
            skills_usd: self.paid_for(PromptFileKind::Skill, None).unwrap_or(0.0),
            skills_as_memory_usd: (bodies * self.turns) as f64 * self.ratio * usd_a_token,
        })
    }
}

fn part_kind(kind: PromptFileKind) -> PartKind {
    match kind {
        PromptFileKind::Memory => PartKind::Memory,
        PromptFileKind::Skill => PartKind::Skill,
        PromptFileKind::Agent => PartKind::Agent,
    }
}

impl Display for FixedPrompt {
    fn fmt(&self, out: &mut Formatter) -> std::fmt::Result {
        let (host, total) = (self.host.name(), grouped(self.total));
        match self.host_prompt {
            Some(_) => writeln!(out, "Every turn of {host} starts with about {total} tokens."),
            None => writeln!(
                out,
                "Every turn of {host} starts with {total} tokens, and the host's own prompt."
            ),
        }?;
        let parts = [
            ("the host's own prompt and tools (estimated)", self.host_prompt.unwrap_or(0)),
            ("MCP servers", self.servers),
            ("memory files and rules", self.memory),
            ("lines of skills", self.skills),
            ("lines of agents", self.agents),
        ];
        let rows = parts
            .into_iter()
            .filter(|(_, tokens)| *tokens > 0)
            .map(|(part, tokens)| [part.into(), tokens.into()]);
        writeln!(out, "{}", Table::new(["part", "every turn"], rows))?;
        if !self.files.is_empty() {
            write!(out, "{}", self.files_table())?;
            if let Some(more) = self.files.len().checked_sub(FILES_SHOWN).filter(|more| *more > 0) {
                writeln!(out, " and {more} more, which --json lists")?;
            }
            match &self.paid {
                Some(paid) => writeln!(out, "{paid}\n"),
                None => writeln!(
                    out,
                    " A memory file is paid for on every turn, and a skill's body only once it is used.\n After `ctxtax audit`, this shows what each has cost here.\n"
                ),
            }?;
        }
        self.unread.iter().try_for_each(|why| writeln!(out, "not counted: {}", printable(why)))
    }
}

impl Display for Paid {
    fn fmt(&self, out: &mut Formatter) -> std::fmt::Result {
        write!(
            out,
            " In {} of the last {} days here, memory files cost {}, and skills {} with the bodies that were loaded.\n In a memory file, the bodies of these skills would have cost about {}.",
            counted(self.turns, "turn"),
            self.days,
            dollars(self.memory_usd),
            dollars(self.skills_usd),
            dollars(self.skills_as_memory_usd)
        )
    }
}
