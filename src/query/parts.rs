//! The bill by part: every part as JSON gives it, and the largest in plain words.

use std::collections::BTreeMap;

use serde::Serialize;

use super::causes::{Causes, Figures};
use crate::account::{PartKind, PartName, Target};
use crate::plumbing::table::{Cell, Table, bar};
use crate::plumbing::text::{counted, dollars, share};

/// The name of the tax of pruned turns that have no parts.
const PRUNED: &str = "pruned";
const HIDDEN_PROMPT: &str = "fixed prompt (not shown in the logs)";
const PROGRAMS_NAMED: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct PartShare {
    #[serde(flatten)]
    pub label: PartLabel,
    /// The model's own, over all the turns that carried it.
    pub tokens: u64,
    /// `None` if none of those turns has a price.
    pub total_usd: Option<f64>,
    /// The share of that which went on sending it again without a cache.
    pub lost_usd: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PartLabel {
    pub kind: PartKind,
    pub name: String,
    /// `None` unless it is MCP's.
    pub server: Option<String>,
    pub detail: Option<String>,
}

/// The parts that a screen shows as one line.
pub struct Outlay {
    pub title: String,
    pub tokens: u64,
    pub usd: f64,
    /// Of the bill, or of the tokens where nothing has a price.
    pub share: f64,
}

impl Causes {
    /// The dearest first. They add up to the bill.
    pub fn by_part(&self) -> Vec<PartShare> {
        let mut sums = BTreeMap::<PartLabel, Figures>::new();
        let parts = self.parts().map(|(part, figures)| (PartLabel::of(part), figures));
        let pruned = self.undivided().map(|(server, figures)| {
            let of = Target { name: PRUNED.to_owned(), ..Target::server(server) };
            (PartLabel::of(&PartName::new(PartKind::Unexplained, of)), figures)
        });
        parts.chain(pruned).for_each(|(label, figures)| *sums.entry(label).or_default() += figures);
        let share = |(label, figures): (PartLabel, Figures)| {
            let is_priced = figures.priced_lines > 0.0;
            PartShare {
                label,
                tokens: figures.tokens as u64,
                total_usd: is_priced.then_some(figures.usd()),
                lost_usd: is_priced.then_some(figures.lost_usd()),
            }
        };
        let mut all = Vec::from_iter(sums.into_iter().map(share));
        all.retain(|part| part.tokens > 0 || part.usd() != 0.0);
        all.sort_by(|one, other| {
            other.usd().total_cmp(&one.usd()).then(other.tokens.cmp(&one.tokens))
        });
        all
    }
}

impl PartShare {
    pub fn usd(&self) -> f64 {
        self.total_usd.unwrap_or(0.0)
    }
}

impl PartLabel {
    pub fn of(part: &PartName) -> Self {
        let server = Some(part.of.server.clone()).filter(|server| server != Target::HOST);
        let name = match &server {
            Some(server) if part.kind == PartKind::Instructions => server.clone(),
            Some(_) if part.of.name.is_empty() => part.of.label(),
            _ => part.of.name.clone(),
        };
        Self { kind: part.shown_kind(), name, server, detail: part.detail.clone() }
    }

    /// Without its remark in brackets.
    pub fn short_title(&self) -> String {
        self.title().split(" (").next().unwrap_or_default().to_owned()
    }

    /// It also tells skills apart, and a shell's programs.
    pub(super) fn own_title(&self) -> String {
        match (self.kind, &self.detail) {
            (PartKind::Result | PartKind::Arguments, Some(program)) => {
                format!("{} ({program})", self.title())
            }
            (PartKind::Skill, None) if !self.name.is_empty() => format!("skill: {}", self.name),
            _ => self.title(),
        }
    }

    /// Parts with one title share a line.
    fn title(&self) -> String {
        let Self { kind, name, server, detail } = self;
        let tool =
            server.as_ref().map_or_else(|| name.clone(), |server| format!("{server}/{name}"));
        let named = |words: &str| {
            if name.is_empty() { words.to_owned() } else { format!("{words}: {name}") }
        };
        match kind {
            PartKind::Fixed if detail.is_some() => "prompt and messages (modelled)".to_owned(),
            PartKind::Memory if detail.is_some() => format!("memory file: {name} (estimated)"),
            PartKind::Output => "the model's output".to_owned(),
            _ if detail.as_deref() == Some(PartName::ESTIMATED) => HIDDEN_PROMPT.to_owned(),
            PartKind::Fixed => HIDDEN_PROMPT.to_owned(),
            PartKind::Definition => match server {
                Some(server) => format!("tool definitions of {server}"),
                None => "definitions of the host's own tools".to_owned(),
            },
            PartKind::System => "system prompt".to_owned(),
            PartKind::Memory => named("memory file"),
            PartKind::Agent => "list of agents".to_owned(),
            PartKind::Instructions => format!("instructions of {name}"),
            PartKind::Summary => "summaries of compacted history".to_owned(),
            PartKind::Thinking => "earlier thinking, sent again".to_owned(),
            PartKind::Assistant => "earlier replies, sent again".to_owned(),
            PartKind::Arguments => format!("arguments of {tool}"),
            PartKind::Result => format!("results of {tool}"),
            PartKind::Lookup => "searches for tools".to_owned(),
            PartKind::Image if name.is_empty() => "images in prompts".to_owned(),
            PartKind::Image => format!("images from {tool}"),
            PartKind::Skill => "skills, listed and loaded".to_owned(),
            PartKind::Hook => named("hook"),
            PartKind::Reminder => "the host's reminders".to_owned(),
            PartKind::User => "your prompts".to_owned(),
            PartKind::Unexplained if name == PRUNED => "pruned, and not divided".to_owned(),
            PartKind::Unexplained if name.is_empty() => "unexplained".to_owned(),
            PartKind::Unexplained => name.clone(),
            PartKind::Fee => named("fees"),
        }
    }
}

impl Outlay {
    /// The largest first, if `parts` are.
    pub fn all(parts: &[PartShare]) -> Vec<Self> {
        let is_priced = parts.iter().any(|part| part.usd() > 0.0);
        let weight = |part: &PartShare| if is_priced { part.usd() } else { part.tokens as f64 };
        let whole: f64 = parts.iter().map(weight).sum();
        let mut by_title = BTreeMap::<_, Vec<_>>::new();
        parts.iter().for_each(|part| by_title.entry(part.label.title()).or_default().push(part));
        let outlay = |(title, parts): (String, Vec<&PartShare>)| Self {
            title: with_programs(title, &parts),
            tokens: parts.iter().map(|part| part.tokens).sum(),
            usd: parts.iter().map(|part| part.usd()).sum(),
            share: parts.iter().copied().map(weight).sum::<f64>() / whole,
        };
        let mut all = Vec::from_iter(by_title.into_iter().map(outlay));
        all.sort_by(|one, other| other.share.total_cmp(&one.share));
        all
    }

    /// The `most` largest, and the others in one row.
    pub fn table(parts: &[PartShare], most: usize) -> Table {
        let mut all = Self::all(parts);
        let largest = all.first().map_or(0.0, |it| it.share);
        if all.len() > most + 1 {
            let others = all.split_off(most);
            all.push(Self {
                title: counted(others.len() as u64, "smaller part"),
                tokens: others.iter().map(|it| it.tokens).sum(),
                usd: others.iter().map(|it| it.usd).sum(),
                share: others.iter().map(|it| it.share).sum(),
            });
        }
        let is_priced = parts.iter().any(|part| part.total_usd.is_some());
        // The longest bar is half as wide as a bar may be, so that the rows fit a terminal.
        let thousandths = |share: f64| (share.min(largest) / largest * 500.0) as u64;
        let rows = all.into_iter().enumerate().map(|(place, it)| {
            [
                Cell::Text(it.title),
                it.tokens.into(),
                Cell::Figure(if is_priced { dollars(it.usd) } else { "no price".to_owned() }),
                Cell::Figure(share(it.share, 1.0)),
                bar(&[(if place < most { '█' } else { '░' }, thousandths(it.share))], 1000),
            ]
        });
        Table::new(["part", "tokens", "cost", "share", ""], rows)
    }
}

/// A shell's line names its dearest programs.
fn with_programs(title: String, parts: &[&PartShare]) -> String {
    let of_calls = parts.iter().filter(|part| part.label.kind == PartKind::Result);
    let programs = of_calls.filter_map(|part| part.label.detail.as_deref());
    match Vec::from_iter(programs.take(PROGRAMS_NAMED)).join(", ") {
        programs if programs.is_empty() => title,
        programs => format!("{title} ({programs})"),
    }
}
