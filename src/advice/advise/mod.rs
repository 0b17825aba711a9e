//! `ctxtax advise`: what to change, ranked by what it would save on the whole bill.

mod design;
mod evidence;
mod plan;
mod render;
mod repeats;
mod search;
mod size;
mod write;

use std::collections::BTreeSet;

use evidence::Evidence;
pub use plan::ConfigChange;
use plan::{Explanation, Proposal};
use search::Alternative;
pub use search::{LEAST_SAVING, MODEL_ERROR};
use serde::Serialize;
pub use write::{add_servers, config_text, policy_text, trial_text};

use crate::account::{Habits, Plan, Target, Tariff, Total};
use crate::advice::measure::Texts;
use crate::hosts::files::HostKind;
use crate::hosts::profiles::HostProfile;
use crate::mcp::protocol::Era;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text::grouped;
use crate::proxy::gather::Gathered;
use crate::query::Report;
use crate::settings::config::{Mode, Presentation};
use crate::tools::catalog::Item;
use crate::tools::surface::{Surface, View};

/// The evidence names at most this many tools.
const NAMES_SHOWN: usize = 6;
/// In tokens. A longer instruction file most likely holds procedures.
const LONGEST_INSTRUCTIONS: u64 = 3000;

#[derive(Serialize)]
pub struct Advice {
    pub tokenizer: Tokenizer,
    /// `ledger`, or `assumed` where it has no conversation with these servers.
    pub basis: &'static str,
    pub conversations: u64,
    pub turns: u64,
    /// The ledger's other conversations: those of other hosts or servers, without a known tool or a price, or too old.
    pub left_out: u64,
    /// How many of the conversations were priced with typical sizes, as theirs were not recorded.
    pub without_facts: u64,
    /// What the bill takes a turn to hold where it was not observed, and whose prices it is in.
    pub assumed: Habits,
    pub models: BTreeSet<String>,
    pub unpriced_models: BTreeSet<String>,
    /// Savings are over those turns, each by itself, and so do not add up.
    pub findings: Vec<Finding>,
    pub plan: Proposal,
    /// Each mode for all servers, cheapest first.
    pub alternatives: Vec<Alternative>,
    /// The servers that the advice is about.
    pub servers: BTreeSet<String>,
    /// The config has the plan's settings already.
    pub is_applied: bool,
    pub scorecard: [Score; 3],
    pub largest: Vec<size::LargeTool>,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// Of the cumulative tax.
    pub saving: u64,
    /// Of the whole bill. It is negative for a change that pays only together with another.
    pub saves_usd: Option<f64>,
    /// The same in the unit of [`crate::account::Cost::bill`]. `None` until it has been priced.
    #[serde(skip)]
    saves: Option<f64>,
    /// `config` if a setting does it, `server` if the server's author has to, or `prompt`.
    pub fixed_in: &'static str,
    pub server: Option<String>,
    pub tools: Vec<String>,
    pub change: String,
    pub evidence: String,
    /// A judgement of design, which may be wrong.
    pub suggestion: bool,
}

#[derive(Serialize)]
pub struct Score {
    pub question: &'static str,
    /// `None` if there is nothing to tell by.
    pub passed: Option<bool>,
    pub detail: String,
}

/// One server's enabled tools.
struct Subject<'a> {
    name: &'a str,
    tools: Vec<&'a Item>,
    tokenizer: Tokenizer,
    /// How many turns pay for its definitions.
    turns: u64,
}

/// What is to be advised on.
pub struct Setting<'a> {
    /// None, if the advice is to go by the ledger alone.
    pub servers: &'a [Gathered],
    pub texts: &'a Texts,
    /// As the config has it now.
    pub presentation: Presentation,
    /// Only this host's conversations count.
    pub host: Option<HostKind>,
    pub profile: Option<HostProfile>,
    pub tokenizer: Tokenizer,
    pub tariff: &'a Tariff,
    /// The plan is for a policy, under which each wrapped server keeps a proxy of its own.
    pub keeps_proxies_apart: bool,
}

impl Setting<'_> {
    /// What a proxy would serve from these servers, in their own modes unless one is `forced`.
    pub fn surface(&self, forced: Option<Mode>) -> Surface {
        let view = View::new(self.presentation, Era::Legacy, self.tokenizer);
        let view = View { profile: self.profile, ..view };
        let offers = Gathered::offers(self.servers, |server| server.ruleset.clone());
        Surface::new(offers, forced.map_or(view, |mode| view.forcing(mode)))
    }

    /// What the servers add to every turn without a proxy, as `measure` gives it.
    fn plain_per_turn(&self) -> u64 {
        let view = View {
            profile: self.profile,
            ..View::new(self.presentation, Era::Legacy, self.tokenizer)
        };
        Surface::new(
            Gathered::offers(self.servers, |server| server.ruleset.clone()),
            view.baseline(),
        )
        .per_turn()
    }

    fn long_instruction_files(&self) -> impl Iterator<Item = Finding> {
        let long =
            self.texts.instruction_files.iter().filter(|it| it.tokens > LONGEST_INSTRUCTIONS);
        long.map(|file| {
            let change =
                format!("Move what only some tasks need from {} into skills", file.path.display());
            let evidence = format!("every turn pays its {} tokens", grouped(file.tokens));
            let finding = Finding::new(design::PROCEDURE, change, evidence);
            Finding { suggestion: true, fixed_in: "prompt", ..finding }
        })
    }
}

impl Advice {
    /// `None` if there are no tools to advise on.
    pub fn new(setting: &Setting, report: &Report) -> Option<Self> {
        let configured = Plan::serving(&[setting.surface(None).current_facts()]);
        let evidence = Evidence::new(setting, &configured, report)?;
        let searched = search::search(&evidence);
        let plan = Proposal::new(&evidence, &searched);
        let mut findings =
            Explanation { evidence: &evidence, searched: &searched, proposal: &plan }.findings();
        if evidence.current.filter != Some(true) {
            findings.extend(repeats::doubled(&evidence));
        }
        findings.extend(repeats::repeated(&evidence));
        findings.extend(setting.long_instruction_files());
        let mut largest = Vec::new();
        for server in setting.servers {
            // A host that defers pays for few definitions.
            let turns = if evidence.host_defers { 0 } else { evidence.turns_listing(&server.name) };
            let (tools, tokenizer) = (server.enabled_tools().collect(), setting.tokenizer);
            let subject = Subject { name: &server.name, tools, tokenizer, turns };
            findings.extend(size::findings(&subject).chain(design::findings(&subject)));
            size::note_largest(&subject, &mut largest);
        }
        findings.retain(|it| it.kind != size::UNREFERENCED || !setting.presentation.compact);
        findings.iter_mut().for_each(|finding| finding.price_at_mean_of(plan.served));
        findings.sort_by(|first, second| {
            second.saves.unwrap_or(0.0).total_cmp(&first.saves.unwrap_or(0.0))
        });
        let requests = evidence.conversations.iter().flat_map(|it| &it.turns).map(|it| &it.request);
        let models: BTreeSet<_> = requests.filter_map(|request| request.model.as_deref()).collect();
        Some(Self {
            tokenizer: setting.tokenizer,
            basis: if evidence.is_assumed { "assumed" } else { "ledger" },
            conversations: evidence.conversations.len() as u64,
            turns: evidence.conversations.iter().map(|it| it.turns.len() as u64).sum(),
            left_out: report.conversation_count().saturating_sub(if evidence.is_assumed {
                0
            } else {
                evidence.conversations.len() as u64
            }),
            without_facts: evidence.conversations.iter().filter(|it| !it.has_all_facts()).count()
                as u64,
            assumed: setting.tariff.habits,
            unpriced_models: models
                .iter()
                .filter(|it| report.unpriced_models.contains(**it))
                .map(|it| (*it).to_owned())
                .collect(),
            models: models.into_iter().map(str::to_owned).collect(),
            scorecard: scorecard(setting, &evidence, &findings),
            findings,
            largest,
            is_applied: match setting.servers {
                [] => plan.changes_nothing,
                _ => plan.settings.is_in(&configured),
            },
            plan,
            alternatives: searched.alternatives,
            servers: evidence.servers.clone(),
        })
    }
}

fn scorecard(setting: &Setting, evidence: &Evidence, findings: &[Finding]) -> [Score; 3] {
    let (limits, knows_definitions) = (setting.presentation, !setting.servers.is_empty());
    let latest = evidence.latest();
    // The surface has the idle skills already, if the proxy served them.
    let served_skills = latest.surfaces().iter().map(|surface| surface.of_skills()).sum();
    let is_plain = evidence.current.modes.values().all(|it| *it == Mode::AlwaysOn)
        && !latest.surfaces().iter().any(|it| it.has_meta_tool(Target::QUERY));
    // The latest conversation of a fleet may have had a mode that few others have.
    let usual = Plan { modes: evidence.current.modes.clone(), ..evidence.served.clone() };
    let of_servers = if knows_definitions && is_plain {
        setting.plain_per_turn()
    } else {
        latest.per_turn(&usual)
    };
    let per_turn = of_servers + setting.texts.per_turn().saturating_sub(served_skills);
    let modes: BTreeSet<_> = evidence.current.modes.values().map(|mode| mode.name()).collect();
    let recorded = evidence.conversations.iter().filter(|_| !evidence.is_assumed);
    let added = recorded
        .flat_map(|it| it.turns.windows(2))
        .map(|pair| pair[1].results.saturating_sub(pair[0].results));
    let largest = added.max();
    let procedures: u64 = findings
        .iter()
        .filter(|it| it.kind == design::PROCEDURE)
        .map(|it| it.tools.len().max(1) as u64)
        .sum();
    [
        Score {
            question: "Is the surface lean?",
            passed: (!latest.lacks_definitions()).then_some(per_turn <= limits.auto_budget),
            detail: if latest.lacks_definitions() {
                "the logs lack the definitions".to_owned()
            } else {
                format!(
                    "{}, every turn pays {} tokens; lean is up to {}",
                    if modes.len() == 1 { modes.first().unwrap_or(&"") } else { "mixed" },
                    grouped(per_turn),
                    grouped(limits.auto_budget)
                )
            },
        },
        Score {
            question: "Are results bounded?",
            passed: largest.map(|largest| largest <= limits.result_budget),
            detail: largest.map_or("no call is recorded".to_owned(), |largest| {
                format!(
                    "the most that one turn's results added is {} tokens; the budget is {}",
                    grouped(largest),
                    grouped(limits.result_budget)
                )
            }),
        },
        Score {
            question: "Are procedures packed as skills?",
            passed: knows_definitions.then_some(procedures == 0),
            detail: match knows_definitions {
                true if setting.texts.instruction_files.is_empty() => {
                    format!("{procedures} found in descriptions; no instruction file was read")
                }
                true => format!("{procedures} found in descriptions and instruction files"),
                false => "the ledger holds no descriptions".to_owned(),
            },
        },
    ]
}

impl Finding {
    fn new(kind: &'static str, change: String, evidence: String) -> Self {
        Self {
            kind,
            saving: 0,
            saves_usd: None,
            saves: None,
            fixed_in: "config",
            server: None,
            tools: Vec::new(),
            change,
            evidence,
            suggestion: false,
        }
    }

    fn saving(self, before: Total, after: Total) -> Self {
        let in_dollars = before.cost.complete_usd().zip(after.cost.complete_usd());
        Self {
            saving: before.cumulative.saturating_sub(after.cumulative),
            saves_usd: in_dollars.map(|(before, after)| before - after),
            saves: Some(before.cost.bill() - after.cost.bill()),
            ..self
        }
    }

    /// For a change that no plan can make: each token saved is worth what one of the `served` tax cost.
    fn price_at_mean_of(&mut self, served: Total) {
        if self.saves.is_none() {
            let share = self.saving as f64 / served.cumulative.max(1) as f64;
            self.saves_usd = served.cost.complete_usd().and(served.cost.usd).map(|usd| usd * share);
            self.saves = self.saves_usd.or(Some(served.cost.weighted as f64 * share));
        }
    }

    fn about(self, server: &str, tools: Vec<String>) -> Self {
        Self { server: Some(server.to_owned()), tools, ..self }
    }
}

impl Subject<'_> {
    /// One finding for all the tools that have the fault, each with what it wastes on a turn and a
    /// note. `None` if there are none.
    fn finding(
        &self,
        kind: &'static str,
        change: &str,
        mut faults: Vec<(&Item, u64, String)>,
    ) -> Option<Finding> {
        faults.sort_by_key(|(_, wasted, _)| std::cmp::Reverse(*wasted));
        let saving = faults.iter().map(|(_, wasted, _)| wasted * self.turns).sum();
        let notes: Vec<_> =
            faults.iter().map(|(tool, _, note)| format!("{}{note}", tool.key)).collect();
        let finding = Finding {
            saving,
            fixed_in: "server",
            ..Finding::new(kind, change.to_owned(), some_of(&notes))
        };
        (!faults.is_empty()).then(|| {
            finding.about(self.name, faults.iter().map(|(tool, ..)| tool.key.clone()).collect())
        })
    }
}

fn some_of(names: &[String]) -> String {
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    if names.len() > NAMES_SHOWN {
        format!("{shown} and {} more", names.len() - NAMES_SHOWN)
    } else {
        shown
    }
}
