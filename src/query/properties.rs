//! Laws that hold for any conversation, on the surfaces that a real proxy would serve.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use super::totals::Evidence;
use super::{ConversationReport, Report, Selection, open};
use crate::account::{
    CallRecord, Delivery, Key, Plan, Route, Served, Source, Target, Tariff, Turn, price,
};
use crate::hosts::files::HostKind;
use crate::hosts::profiles::HostProfile;
use crate::ledger::store::{History, settled};
use crate::mcp::protocol::Era;
use crate::model::tokens::Tokenizer;
use crate::plumbing::time::Timestamp;
use crate::settings::config::{Affiliation, Mode, Presentation, ResultRule, ToolRules};
use crate::settle::{
    Settler, {self},
};
use crate::tools::catalog::{Ruleset, SavedCatalog};
use crate::tools::surface::{Exposure, MetaTool, Offer, Surface, View};

const HOSTS: [Option<HostKind>; 5] = [
    None,
    Some(HostKind::ClaudeCode),
    Some(HostKind::Codex),
    Some(HostKind::GeminiCli),
    Some(HostKind::OpenCode),
];

#[derive(Clone, Debug)]
struct Work {
    rules: Vec<ToolRules>,
    presentation: Presentation,
    host: Option<HostKind>,
    team: Option<&'static str>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    tool: Index,
    result: u64,
    /// 0 makes it in the same turn as the step before.
    turns_later: u32,
    lookups: usize,
}

fn rules() -> impl Strategy<Value = ToolRules> {
    let globs = || prop::collection::vec("tool_[0-3]", 0..2);
    let rule = prop_oneof![
        Just(ResultRule::Whole),
        Just(ResultRule::Cut { budget: Some(300), filter: None })
    ];
    let results = prop::option::of(("tool_[0-3]", rule));
    (prop::option::of(select(&Mode::ALL[..])), globs(), globs(), globs(), results).prop_map(
        |(mode, pinned, disabled, readonly, results)| ToolRules {
            mode,
            pinned,
            disabled,
            readonly,
            results: results.into_iter().collect(),
            ..ToolRules::default()
        },
    )
}

fn work() -> impl Strategy<Value = Work> {
    let presentation = (select(&Mode::ALL[..]), any::<[bool; 2]>(), 500..4000u64).prop_map(
        |(mode, [filter, compact], result_budget)| Presentation {
            mode,
            filter,
            compact,
            result_budget,
            ..Presentation::default()
        },
    );
    let step = (any::<Index>(), 0..6000u64, 0..3u32, 0..3usize).prop_map(
        |(tool, result, turns_later, lookups)| Step { tool, result, turns_later, lookups },
    );
    let (rules, steps) = (prop::collection::vec(rules(), 1..3), prop::collection::vec(step, 1..7));
    (rules, presentation, select(&HOSTS[..]), prop::option::of(Just("red")), steps).prop_map(
        |(rules, presentation, host, team, steps)| Work { rules, presentation, host, team, steps },
    )
}

impl Work {
    fn surface(&self, forced: Option<Mode>) -> Surface {
        let tool = |number: usize| {
            let schema = json!({"type": "object", "$defs": {"unused": {"type": "string"}}});
            json!({"name": format!("tool_{number}"), "description": "Does it. ".repeat(number * 9), "inputSchema": schema})
        };
        let saved =
            json!({"instructions": "Be brief.", "tools": (0..5).map(tool).collect::<Vec<_>>()});
        let catalog = Arc::new(SavedCatalog::read(&saved.into()).unwrap().unwrap().catalog);
        let offer = |(rules, name): (_, &str)| {
            (name.to_owned(), Arc::new(Ruleset::of(rules)), Some(catalog.clone()))
        };
        let view = View::new(self.presentation, Era::Legacy, Tokenizer::default());
        let view = View { profile: self.host.map(HostProfile::of), ..view };
        let offers = Offer::all(self.rules.iter().zip(["first", "second"]).map(offer).collect());
        Surface::new(offers, forced.map_or(view, |mode| view.forcing(mode)))
    }

    /// Books what a model would do to carry out the steps.
    fn book(&self, source: Key, history: &mut History) {
        let (surface, mut turn) = (self.surface(None), 1);
        let served = Served {
            at: Timestamp(0),
            source,
            server_set: Key(0),
            surface: Some(surface.current_facts()),
            loaded: None,
        };
        history.timeline.insert(served.clone());
        let mut add = |turn: u32, target: Target, call: CallRecord| {
            let (started, kind) = (Timestamp(turn.into()), target.kind);
            if surface.view.profile.is_some_and(|profile| profile.defers) {
                let loaded = Some(target.clone());
                history.timeline.insert(Served { at: started, loaded, ..served.clone() });
            }
            let (key, turn) = (target.key(), Some(turn));
            history.targets.insert(key, Arc::new(target));
            let place =
                CallRecord { source, target: key, kind, turn, started, ended: started, ..call };
            history.calls.push(place);
        };
        let whole = |arguments, result| CallRecord {
            arguments,
            raw: result,
            delivered: result,
            unfiltered: result,
            route: Route::Direct,
            delivery: Delivery::Whole,
            ..CallRecord::default()
        };
        let meta = CallRecord { overhead: 90, ..whole(10, 80) };
        let enabled: Vec<_> = surface.tools.iter().filter(|tool| tool.is_enabled()).collect();
        for (step, link) in self.steps.iter().zip((0..).map(Key)) {
            let tool = step.tool.get(&enabled);
            let (mut call, is_deferred) =
                (whole(20, step.result), tool.exposure != Exposure::Listed);
            turn += step.turns_later;
            for lookup in [MetaTool::Describe, MetaTool::Search].into_iter().take(step.lookups) {
                if is_deferred {
                    add(turn, lookup.target(), meta);
                    turn += 1;
                }
            }
            if is_deferred && surface.modes[tool.server] == Mode::Code {
                add(turn, MetaTool::RunCode.target(), meta);
                call = CallRecord { arguments: 0, delivered: 0, route: Route::Script, ..call };
            } else if is_deferred {
                call = CallRecord { overhead: 7, route: Route::Wrapped, ..call };
            }
            if call.delivered > tool.cut.as_ref().map_or(u64::MAX, |cut| cut.budget) {
                call = CallRecord {
                    delivered: 250,
                    delivery: Delivery::Held,
                    link: Some(link),
                    ..call
                };
                add(
                    turn + 1,
                    MetaTool::QueryResult.target(),
                    CallRecord { link: Some(link), ..meta },
                );
            }
            add(turn, surface.target_of(tool), call);
        }
    }
}

fn report_of(works: &[Work]) -> Report {
    let mut history = History::default();
    for (work, key) in works.iter().zip((0..).map(Key)) {
        let source = Source {
            affiliation: Affiliation {
                team: work.team.map(str::to_owned),
                ..Affiliation::default()
            },
            turn_gap: Duration::ZERO,
            conversation_idle: Duration::from_secs(60),
            ..Source::new(key, work.host.map_or("other", HostKind::name), Tokenizer::default())
        };
        history.sources.insert(key, source);
        work.book(key, &mut history);
    }
    let mut calls = std::mem::take(&mut history.calls);
    let selection =
        Selection { tariff: Tariff::default().or_usual_model(), ..Selection::default() };
    let (found, terms) = (settle::find(&history, &mut calls), selection.terms());
    let (settler, mut scratch) =
        (Settler::new(&history, &found, &terms), settled::scratch().unwrap());
    settled::replace(settler.replacement(&Vec::from_iter(&found), |_| false), &mut scratch)
        .unwrap();
    let report = open::look(&mut scratch, Evidence::None, &selection, |totals| {
        Report::outline(totals, &selection)?.with_breakdowns(totals, &selection)
    });
    let conversations = found
        .iter()
        .map(|it| Arc::new(ConversationReport::new(settler.settle(it), &selection)))
        .collect();
    Report { conversations, ..report.unwrap() }
}

fn parts(turn: &Turn) -> [u64; 4] {
    [turn.definitions, turn.instructions, turn.arguments, turn.results]
}

proptest! {
    #![proptest_config(crate::plumbing::fuzz::seeded())]

    #[test]
    fn the_plan_that_served_a_conversation_gives_what_was_booked(work in work()) {
        let booked = &report_of(&[work]).conversations[0].booked;
        let figures = |turns: &[Turn]| -> Vec<_> {
            turns.iter().map(|it| (parts(it), it.tax, it.discovery, it.calls, it.request.clone())).collect()
        };
        let served = Plan::serving(booked.surfaces());
        prop_assert!(served.filter.is_some() && !served.modes.is_empty());
        prop_assert_eq!(figures(&price(booked, &served)), figures(&booked.turns));
    }

    #[test]
    fn a_plan_lists_nearly_what_the_proxy_would_serve(
        work in work(),
        mode in select(&Mode::ALL[..4]),
        [filter, compact] in any::<[bool; 2]>(),
    ) {
        let work = Work { host: None, ..work };
        let booked = &report_of(std::slice::from_ref(&work)).conversations[0].booked;
        let presentation = Presentation { filter, compact, ..work.presentation };
        let real = Work { presentation, ..work }.surface(Some(mode)).per_turn();
        let planned = booked.per_turn(&Plan { compact: Some(compact), ..Plan::of(mode, filter) });
        // A folded line names up to six topics, which the ledger does not keep.
        let tolerance = if matches!(mode, Mode::Search | Mode::Code) { 16 } else { 2 };
        prop_assert!(planned.abs_diff(real) <= tolerance, "{planned} for {real}");
    }

    #[test]
    fn parts_add_up_to_totals_in_every_view(works in prop::collection::vec(work(), 1..4)) {
        let report = report_of(&works);
        let turns = || report.conversations.iter().flat_map(|it| &it.booked.turns);
        let instructions: u64 = report.by_server.iter().map(|it| it.instructions).sum();
        let views: [u64; 8] = [
            turns().flat_map(parts).sum(),
            turns().flat_map(Turn::by_kind).sum(),
            report.conversations.iter().map(|it| it.cumulative).sum(),
            report.by_server.iter().map(|it| it.cumulative).sum(),
            report.by_tool.iter().map(|it| it.cumulative).sum::<u64>() + instructions,
            report.by_kind.iter().map(|it| it.cumulative).sum::<u64>() + instructions,
            report.breakdowns.by_host.iter().map(|it| it.named.share.cumulative).sum(),
            report.breakdowns.by_team.iter().map(|it| it.named.share.cumulative).sum(),
        ];
        prop_assert_eq!(views, [report.cumulative; 8]);
        let bills: f64 = report.conversations.iter().filter_map(|it| it.cost.total_usd).sum();
        prop_assert!((bills - report.cost.total_usd.unwrap()).abs() < 1e-9 && report.cost.usd < Some(bills));
        let by_cause: [f64; 3] = [
            report.by_server.iter().filter_map(|it| it.usd).sum(),
            report.breakdowns.by_day.iter().filter_map(|it| it.share.tax_usd).sum(),
            report.causes.parts().filter(|(part, _)| part.is_tax()).map(|(_, it)| it.usd()).sum(),
        ];
        prop_assert!(by_cause.iter().all(|usd| (usd - report.cost.usd.unwrap()).abs() < 1e-9), "{by_cause:?}");
        for mode in Mode::ALL {
            for turn in price(&report.conversations[0].booked, &Plan::of(mode, true)) {
                let usage = turn.request.usage;
                prop_assert_eq!(parts(&turn).iter().sum::<u64>(), turn.tax);
                prop_assert_eq!((usage.cache_read + usage.cache_write, turn.tax_at(turn.request.ratios) + 10_000), (usage.input, usage.input));
            }
        }
    }
}
