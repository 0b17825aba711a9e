//! A measurement as text.

use std::fmt::{Display, Formatter, Result};

use super::{Growth, MeasuredMode, MeasuredServer, Measurement};
use crate::plumbing::table::{Cell, Table, bar, markdown_text};
use crate::plumbing::text::{counted, grouped, percent, printable};
use crate::settings::config::Mode;
use crate::tools::catalog::ToolCount;

impl Display for Measurement {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let partial = if self.partial { " (partial)" } else { "" };
        if let Some(prompt) = &self.fixed_prompt {
            prompt.fmt(out)?;
            if self.servers.is_empty() && !self.partial && self.passed_over.is_empty() {
                return writeln!(
                    out,
                    "It has no MCP server here. The counts are {}'s.",
                    self.tokenizer
                );
            }
        }
        self.profile.iter().try_for_each(|profile| writeln!(out, "Host: {profile}"))?;
        self.files.iter().try_for_each(|file| {
            writeln!(out, "From {}", printable(&file.display().to_string()))
        })?;
        self.unread.iter().try_for_each(|why| writeln!(out, "not read: {}", printable(why)))?;
        self.passed_over
            .iter()
            .try_for_each(|why| writeln!(out, "not counted: {}", printable(why)))?;
        writeln!(out, "{} tools enabled{partial}, counted with {}\n", self.tools, self.tokenizer)?;
        if !self.servers.is_empty() {
            writeln!(out, "{}", self.servers_table())?;
        }
        if self.by_kind.iter().filter(|it| it.count > 0).count() > 1 {
            let rows = self.by_kind.iter().map(|it| {
                [
                    it.kind.name().into(),
                    it.count.into(),
                    it.controlled_by.into(),
                    it.costs.into(),
                    it.per_turn.into(),
                ]
            });
            writeln!(
                out,
                "{}",
                Table::new(["kind", "count", "controlled by", "costs", "per turn"], rows)
            )?;
        }
        write!(out, "{}", self.texts)?;
        if self.tools.enabled > 0 && self.options.top > 0 {
            writeln!(out, "Heaviest tools\n{}", self.heaviest_table())?;
        }
        if !self.servers.is_empty() {
            write!(out, "Through the proxy\n{}", self.modes_table())?;
            writeln!(
                out,
                " Plain always-on is the servers as they are without a proxy.\n The bill is modelled: {} that call four tools, with lookups, caching, {}, at {}'s prices.",
                counted(self.turns, "turn"),
                self.assumed,
                printable(&self.price_model)
            )?;
            self.modes
                .iter()
                .filter_map(|mode| mode.reason.as_ref())
                .try_for_each(|reason| writeln!(out, " auto: {}\n", printable(reason)))?;
        }
        if let Some(growth) = &self.baseline {
            writeln!(out, "{growth}")?;
        }
        for server in &self.servers {
            server.write_problems(out)?;
        }
        let configured = self
            .modes
            .iter()
            .find(|it| it.mode == self.configured_mode && it.mode != Mode::AlwaysOn);
        if let Some(configured) = configured {
            let (mode, tokens) = (configured.mode.name(), grouped(configured.per_turn));
            writeln!(
                out,
                "The config's mode, {mode}, serves {tokens} tokens a turn. What follows, and --max-tokens, is for always-on."
            )?;
        }
        let texts = Some(self.texts.per_turn())
            .filter(|tokens| *tokens > 0)
            .map(|tokens| format!(", {} of idle skills and instruction files", grouped(tokens)))
            .unwrap_or_default();
        let scope = if self.fixed_prompt.is_some() { " for the servers" } else { "" };
        let (definitions, instructions) = (grouped(self.definitions), grouped(self.instructions));
        writeln!(
            out,
            "Every turn pays {} tokens{partial}{scope}: {definitions} of definitions, {instructions} of instructions{texts}.",
            grouped(self.per_turn)
        )?;
        let tools =
            self.servers.iter().flat_map(|server| &server.tools).filter(|tool| tool.enabled);
        if let Some(loaded) = tools.filter_map(|tool| tool.loaded).reduce(|sum, more| sum + more) {
            writeln!(
                out,
                "The host defers: a definition is added once it is used, {} tokens for all.",
                grouped(loaded)
            )?;
        }
        writeln!(
            out,
            "A turn takes {} of a {}-token context window.",
            percent(
                self.fixed_prompt.as_ref().map_or(self.per_turn, |it| it.total),
                self.context_window
            ),
            grouped(self.context_window)
        )?;
        writeln!(
            out,
            "Over {}: {} tokens, before any call (modelled).",
            counted(self.turns, "turn"),
            grouped(self.cumulative)
        )?;
        self.model.iter().try_for_each(|model| writeln!(out, "{model}"))
    }
}

/// A comment on a pull request may have 65,536 characters.
const CHANGES_IN_COMMENT: usize = 100;

impl Measurement {
    /// For a comment on a pull request. `failures` are the checks that it has failed.
    pub fn markdown(&self, failures: &[String]) -> String {
        let mut blocks = vec![format!("### Every turn pays {} tokens", grouped(self.per_turn))];
        blocks.extend(
            failures.iter().map(|failure| format!("**Failed:** {}.", markdown_text(failure))),
        );
        match &self.baseline {
            Some(growth) => {
                blocks.push(markdown_text(&growth.headline()));
                blocks.extend(
                    (!growth.changes.is_empty())
                        .then(|| growth.table().first(CHANGES_IN_COMMENT).markdown()),
                );
                let more = growth.changes.len().saturating_sub(CHANGES_IN_COMMENT) as u64;
                blocks.extend(
                    (more > 0).then(|| format!("And {}.", counted(more, "smaller change"))),
                );
            }
            None => blocks.push(self.heaviest_table().markdown()),
        }
        let failed = self
            .servers
            .iter()
            .filter_map(|it| Some(format!("Server {:?} failed: {}", it.name, it.error.as_ref()?)));
        blocks.extend(failed.map(|line| markdown_text(&line)));
        blocks.push(format!(
            "{} tools enabled, counted with {}.\n",
            self.tools,
            markdown_text(self.tokenizer.name())
        ));
        Vec::from_iter(blocks.iter().map(|block| block.trim_end())).join("\n\n") + "\n"
    }

    fn servers_table(&self) -> Table {
        let heaviest = self
            .servers
            .iter()
            .map(|server| server.definitions + server.instructions)
            .max()
            .unwrap_or(0);
        let row = |server: &MeasuredServer| {
            let count: ToolCount = server.tools.iter().map(|tool| tool.enabled).collect();
            let tokens = server.definitions + server.instructions;
            [
                Cell::from(&server.name),
                Cell::Figure(if server.error.is_some() && server.tools.is_empty() {
                    "failed".to_owned()
                } else {
                    count.to_string()
                }),
                server.definitions.into(),
                server.instructions.into(),
                Cell::Figure(percent(tokens, self.per_turn)),
                bar(&[('█', tokens)], heaviest),
            ]
        };
        Table::new(
            ["server", "tools", "definitions", "instructions", "share", ""],
            self.servers.iter().map(row),
        )
    }

    fn modes_table(&self) -> Table {
        let bill = |mode: &MeasuredMode| mode.task.map_or(0, |task| task.cost.weighted_bill);
        let highest = self.modes.iter().map(bill).max().unwrap_or(0);
        let rows = self.modes.iter().map(|it| {
            let name = format!("{}{}", it.mode.name(), if it.compact { " --compact" } else { "" });
            [
                Cell::Text(name),
                it.listed.into(),
                it.per_turn.into(),
                Cell::Figure(it.task.map(|task| task.turns.to_string()).unwrap_or_default()),
                Cell::Figure(it.task.map(|task| task.cost.bill_text()).unwrap_or_default()),
                bar(&[('█', bill(it))], highest),
            ]
        });
        Table::new(["mode", "listed", "per turn", "turns", "bill", ""], rows)
    }

    fn heaviest_table(&self) -> Table {
        let all = self
            .servers
            .iter()
            .flat_map(|server| server.tools.iter().map(move |tool| (server, tool)));
        let mut tools: Vec<_> = all.filter(|(_, tool)| tool.enabled).collect();
        tools.sort_by_key(|(_, tool)| std::cmp::Reverse(tool.loaded.unwrap_or(tool.cost.tokens)));
        let rows = tools.into_iter().take(self.options.top).map(|(server, tool)| {
            [
                Cell::from(&server.name),
                Cell::from(&tool.name),
                tool.loaded.unwrap_or(tool.cost.tokens).into(),
                tool.cost.description.into(),
                tool.cost.schema.into(),
            ]
        });
        Table::new(["server", "tool", "tokens", "description", "schema"], rows)
    }
}

impl MeasuredServer {
    fn write_problems(&self, out: &mut Formatter) -> Result {
        for glob in &self.unmatched_globs {
            writeln!(out, "Server {:?}: {glob:?} in its tool lists matches no tool.\n", self.name)?;
        }
        let Some(error) = &self.error else {
            return Ok(());
        };
        writeln!(
            out,
            "Server {:?} {}: {}",
            self.name,
            if self.tools.is_empty() { "failed" } else { "is incomplete" },
            printable(error)
        )?;
        self.stderr.iter().try_for_each(|line| writeln!(out, "  | {line}"))?;
        writeln!(out)
    }
}

fn signed(delta: i64) -> String {
    format!("{}{}", if delta < 0 { '-' } else { '+' }, grouped(delta.unsigned_abs()))
}

impl Display for Growth {
    fn fmt(&self, out: &mut Formatter) -> Result {
        writeln!(out, "{}", self.headline())?;
        if self.changes.is_empty() { Ok(()) } else { self.table().fmt(out) }
    }
}

impl Growth {
    fn headline(&self) -> String {
        if self.changes.is_empty() {
            return "No change against the baseline.".to_owned();
        }
        let delta = signed(self.after.cast_signed() - self.before.cast_signed());
        format!(
            "Against the baseline: {} to {} tokens per turn ({delta})",
            grouped(self.before),
            grouped(self.after)
        )
    }

    fn table(&self) -> Table {
        let rows = self.changes.iter().map(|change| {
            let note = match (change.before, change.after) {
                (0, _) => "new",
                (_, 0) => "gone",
                _ => "",
            };
            let tool = change.tool.as_deref().unwrap_or("(instructions)");
            [
                Cell::from(&change.server),
                tool.into(),
                change.before.into(),
                change.after.into(),
                Cell::Figure(signed(change.delta())),
                note.into(),
            ]
        });
        Table::new(["server", "tool", "before", "after", "change", ""], rows)
    }
}
