//! The few changes that would have lowered the bill most. Each is priced alone, on the whole bill.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use serde_json::json;

use crate::account::{CallKind, Plan, ToolSet, price};
use crate::hosts::files::HostKind;
use crate::model::prices::Prices;
use crate::plumbing::text::counted;
use crate::query::{ConversationReport, Report};
use crate::settings::config::Mode;

const MOST_ACTIONS: usize = 3;
/// A change must save this share of its host's bill, and this many dollars, to be worth making.
const LEAST_SHARE: f64 = 0.01;
const LEAST_USD: f64 = 0.01;

#[derive(Serialize)]
pub(super) struct Action {
    pub title: String,
    pub saves_usd: f64,
    /// Or a line for a config file, which the title names.
    pub command: String,
}

/// One host's conversations.
struct Work<'a> {
    host: HostKind,
    conversations: Vec<&'a ConversationReport>,
    prices: &'a Prices,
}

#[derive(Default)]
struct ServerUse<'a> {
    offered: BTreeSet<&'a str>,
    called: BTreeSet<&'a str>,
}

pub(super) fn best(report: &Report, prices: &Prices) -> Vec<Action> {
    let mut actions = Vec::new();
    for host in HostKind::all() {
        let conversations: Vec<_> = report
            .conversations
            .iter()
            .map(|it| &**it)
            .filter(|it| it.host == host.name())
            .collect();
        let bill: f64 = conversations.iter().filter_map(|it| it.cost.total_usd).sum();
        let work = Work { host, conversations, prices };
        let all = work.of_servers().into_iter().chain(work.of_proxy());
        actions.extend(all.filter(|action| action.saves_usd >= LEAST_USD.max(bill * LEAST_SHARE)));
    }
    actions.sort_by(|one, other| other.saves_usd.total_cmp(&one.saves_usd));
    actions.truncate(MOST_ACTIONS);
    actions
}

impl Work<'_> {
    /// `plan` gives `None` for a conversation that the change leaves as it was.
    fn saving<'p>(&self, plan: impl Fn(&ConversationReport) -> Option<&'p Plan>) -> f64 {
        let saving = |it: &&ConversationReport| {
            let plan = plan(it)?;
            Some(
                it.cost.total_usd?
                    - self.prices.cost(&price(&it.booked.with_called_tools(), plan)).total_usd?,
            )
        };
        self.conversations.iter().filter_map(saving).sum()
    }

    /// For each server, leaving out what was never called.
    fn of_servers(&self) -> Vec<Action> {
        let host = self.host.name();
        let action = |(server, usage): (&str, ServerUse)| {
            let unused: BTreeSet<_> =
                usage.offered.difference(&usage.called).map(|it| (*it).to_owned()).collect();
            let (title, command) = match usage.called.len() {
                0 => (
                    format!("Remove {server} from {host}, which never called it in this period"),
                    self.removal(server)?,
                ),
                count => {
                    let (place, line) =
                        self.allow_list(server, &usage.called).filter(|_| !unused.is_empty())?;
                    let kept = counted(count as u64, "tool");
                    (
                        format!(
                            "Give {host} only the {kept} of {server} that it called; add this {place}"
                        ),
                        line,
                    )
                }
            };
            let plan =
                Plan { disabled: ToolSet([(server.to_owned(), unused)].into()), ..Plan::default() };
            Some(Action { title, saves_usd: self.saving(|_| Some(&plan)), command })
        };
        // A name goes into a command, so it must be a plain word.
        let is_plain = |name: &str| {
            !name.starts_with('-')
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it))
        };
        self.servers()
            .into_iter()
            .filter(|(server, _)| is_plain(server))
            .filter_map(action)
            .collect()
    }

    /// Those whose tools the host listed itself, and not through a proxy's lean mode.
    fn servers(&self) -> BTreeMap<&str, ServerUse<'_>> {
        let (mut servers, mut seen) = (BTreeMap::<&str, ServerUse>::new(), HashSet::new());
        let turns = || self.conversations.iter().flat_map(|it| &it.booked.turns);
        for surface in
            turns().flat_map(|turn| &turn.surfaces).filter(|surface| seen.insert(surface.key))
        {
            for tool in surface.offered_tools().iter().filter(|tool| tool.tokens > 0) {
                servers.entry(&tool.server).or_default().offered.insert(&tool.name);
            }
        }
        let called: HashSet<_> =
            turns().flat_map(|turn| &turn.made).map(|call| &call.target).collect();
        for target in called.into_iter().filter(|target| target.kind != CallKind::Discovery) {
            if let Some(usage) = servers.get_mut(target.server.as_str()) {
                usage.offered.remove(target.name.as_str());
                usage.called.insert(&target.name);
            }
        }
        servers
    }

    fn removal(&self, server: &str) -> Option<String> {
        Some(match self.host {
            HostKind::ClaudeCode => format!("claude mcp remove {server}"),
            HostKind::Codex => format!("codex mcp remove {server}"),
            HostKind::GeminiCli => format!("gemini mcp disable {server}"),
            HostKind::OpenCode => format!(r#""mcp": {{"{server}": {{"enabled": false}}}}"#),
            _ => return None,
        })
    }

    /// Where it goes, and the line. Claude Code has only a list of what to deny.
    fn allow_list(&self, server: &str, tools: &BTreeSet<&str>) -> Option<(&'static str, String)> {
        // A resource has no name, and is no tool.
        let tools: Vec<_> = tools.iter().filter(|name| !name.is_empty()).collect();
        let switches = tools.iter().map(|tool| (format!("{server}_{tool}"), true));
        let switches = serde_json::Value::from_iter(
            [(format!("{server}_*"), false)].into_iter().chain(switches),
        );
        Some(match self.host {
            HostKind::Codex => {
                ("to its table in config.toml", format!("enabled_tools = {}", json!(tools)))
            }
            HostKind::GeminiCli => {
                ("to its entry in settings.json", format!(r#""includeTools": {}"#, json!(tools)))
            }
            HostKind::OpenCode => ("to opencode.json", format!(r#""tools": {switches}"#)),
            _ => return None,
        })
    }

    /// The best way to put the proxy before the host's servers.
    fn of_proxy(&self) -> Option<Action> {
        let (host, filter_only) =
            (self.host.name(), Plan { filter: Some(true), ..Plan::default() });
        // A host that defers looks tools up in its own way, so a lean mode is not priced for it.
        let can_be_lean =
            |it: &ConversationReport| it.booked.knows_its_tools() && !it.booked.host_defers();
        let holding = Action {
            title: format!("Hold the large results of {host}, and let the model query them"),
            saves_usd: self.saving(|_| Some(&filter_only)),
            command: format!("ctxtax wrap {host} --filter"),
        };
        let lean = [Mode::Deferred, Mode::Search, Mode::Code].into_iter();
        let lean = lean
            .flat_map(|mode| [(mode, true), (mode, false)])
            .filter(|it| *it != (Mode::Code, false));
        let lean = lean.map(|(mode, filter)| {
            let (plan, mode) = (Plan::of(mode, filter), mode.name());
            Action {
                title: format!(
                    "Serve the tools of {host} in {mode} mode{}",
                    if filter { ", and hold large results" } else { "" }
                ),
                saves_usd: self.saving(|it| can_be_lean(it).then_some(&plan)),
                command: format!(
                    "ctxtax wrap {host} --mode {mode}{}",
                    if filter { " --filter" } else { "" }
                ),
            }
        });
        let defers = self.conversations.last()?.booked.host_defers();
        lean.take_while(|_| !defers)
            .chain([holding])
            .max_by(|one, other| one.saves_usd.total_cmp(&other.saves_usd))
    }
}
