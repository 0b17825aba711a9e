//! `ctxtax status`.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result};
use clap::Args;

use super::audit::ImportArguments;
use super::tariff::PriceFlags;
use super::{Exit, Shared, output};
use crate::account::{CacheLife, ConversationKind, ReplyFacts, Tariff};
use crate::advice::status::{LargestPart, Status};
use crate::hosts::files::Environment;
use crate::mcp::protocol::Json;
use crate::model::prices::{Priced, with_recalled_prices};
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::query::{Outlay, PartLabel, Report, Selection};
use crate::sources::logs::FoundLogs;
use crate::sources::logs::glance::{self, Glance, Reply};

const MOST_INPUT: u64 = 1 << 20;
/// The latest main conversation is among so many of each host.
const LATEST: usize = 20;

#[derive(Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    prices: PriceFlags,
}

/// Why the size of the context is not known.
enum Unknown {
    NoTurn,
    JustCompacted,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let mut input = Vec::new();
    if !std::io::stdin().is_terminal() {
        std::io::stdin().lock().take(MOST_INPUT).read_to_end(&mut input).ok();
    }
    let status = match input.trim_ascii().is_empty() {
        true => of_latest(arguments.prices.tariff()?, shared)?,
        // A status bar has no room for an error, and a broken price file must not bring list prices.
        false => {
            let unpriced =
                || Tariff { prices: crate::model::prices::Prices::none(), ..Tariff::default() };
            Json::parse(input).map_err(|_| Unknown::NoTurn).and_then(|it| {
                let tariff = arguments.prices.tariff().unwrap_or_else(|_| unpriced());
                with_recalled_prices(|| of_bar(&it, &tariff))
            })
        }
    };
    match status {
        status if shared.json => output::json(&status.ok()),
        Ok(status) => output::text(status),
        Err(Unknown::NoTurn) => output::text("context: no turn yet\n"),
        Err(Unknown::JustCompacted) => {
            output::text("context: compacted; the next turn shows its size\n")
        }
    }?;
    Ok(Exit::Done)
}

/// The host's figures are the newer ones, since it writes its log a little later.
fn of_bar(given: &Json, tariff: &Tariff) -> Result<Status, Unknown> {
    let text = |path: &[&str]| given.at(path)?.as_string();
    let Glance { last, parts, cache, is_just_compacted } =
        text(&["transcript_path"]).and_then(|it| glance::at(it.as_ref()).ok()).unwrap_or_default();
    let of_host = given
        .at(&["context_window", "current_usage"])
        .map(|it| ProviderUsage::of_anthropic(&it.members()));
    let of_host = of_host.filter(|usage| usage.input > 0);
    let unknown = if is_just_compacted { Unknown::JustCompacted } else { Unknown::NoTurn };
    let usage = of_host.or(last.as_ref().map(|it| it.usage)).ok_or(unknown)?;
    // Claude Code always writes its cache, even where the last turn had nothing new.
    let cache = match text(&["prompt_cache", "ttl"]).as_deref() {
        Some("1h") => CacheLife::Long,
        Some(_) => CacheLife::Short,
        None => cache.unwrap_or(CacheLife::Short),
    };
    let (model, facts) = last
        .map_or((String::new(), ReplyFacts::default()), |Reply { model, facts, .. }| {
            (model, facts)
        });
    let named = text(&["model", "id"]);
    let model = named.filter(|it| tariff.prices.knows(it)).unwrap_or(model);
    let mut status = Status::after(
        usage,
        Some(cache),
        Priced { model: &model, variant: &facts.variant, ..Priced::default() },
        &tariff.prices,
    );
    let whole: f64 = parts.values().sum();
    let largest =
        parts.into_iter().max_by(|one, other| one.1.total_cmp(&other.1).then(one.0.cmp(&other.0)));
    status.largest_part = largest.filter(|_| whole > 0.0).map(|(part, tokens)| LargestPart {
        title: PartLabel::of(&part).short_title(),
        share: tokens / whole,
    });
    let is_cold = given.at(&["prompt_cache", "warm"]).is_some_and(|it| it.as_text() == "false");
    Ok(if is_cold { status.expired() } else { status })
}

fn of_latest(tariff: Tariff, shared: &Shared) -> Result<Result<Status, Unknown>> {
    const NONE: &str = "no conversation is logged yet; `ctxtax import` says where it looks";
    let mut ledger = ImportArguments::default().import(shared, false)?.1.context(NONE)?;
    let selection = Selection {
        is_only_billed: true,
        most_listed: Some(LATEST),
        tariff,
        ..Selection::default()
    };
    let conversations = Report::read(Some(&mut ledger), &selection)?.conversations;
    let latest = conversations
        .iter()
        .filter(|it| it.kind == ConversationKind::Main)
        .max_by_key(|it| it.during.end())
        .context(NONE)?;
    let logs = FoundLogs::of_hosts(&Environment::of_process());
    if logs
        .named_after(&latest.id)
        .is_some_and(|log| glance::at(log).is_ok_and(|it| it.is_just_compacted))
    {
        return Ok(Err(Unknown::JustCompacted));
    }
    let cache = CacheLife::of(&latest.booked);
    let turn = latest.booked.turns.iter().rfind(|it| !it.is_modelled()).context(NONE)?;
    let (usage, at) = (turn.request.usage, turn.at.unwrap_or_default());
    let mut status =
        Status::after(usage, cache, turn.priced().unwrap_or_default(), &selection.tariff.prices);
    let of_turn = Selection {
        conversation: Some(latest.id.clone()),
        period: Some(at..Timestamp(at.0 + 1)),
        most_listed: Some(0),
        ..selection
    };
    let parts = Report::read(Some(&mut ledger), &of_turn)?.by_part;
    let largest = Outlay::all(&parts).into_iter().max_by_key(|it| it.tokens);
    status.largest_part = largest.map(|it| LargestPart {
        share: it.tokens as f64 / status.context.max(1) as f64,
        title: it.title,
    });
    let expiry = latest.during.end().plus(cache.unwrap_or(CacheLife::Short).duration());
    Ok(Ok(if expiry < Timestamp::now() { status.expired() } else { status }))
}
