//! `ctxtax report`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;

use super::tariff::{ModelFlags, PriceFlags};
use super::when::When;
use super::{Exit, Shared, ledger, output};
use crate::ledger::store::Ledger;
use crate::plumbing::calendar::Zone;
use crate::plumbing::text::printable;
use crate::plumbing::time::Timestamp;
use crate::query::{
    self, Attendance, Breakdown, BudgetUse, Dimension, Query, Report, Selection, View,
};
use crate::settings::config::{Config, Span};

/// The overview shows fewer, but passes over side requests.
const LISTED_IN_OVERVIEW: usize = 100;

#[derive(Args)]
pub(super) struct Arguments {
    /// Show one view in full, instead of the overview; or two at once, as in week,team
    #[arg(long, value_name = "VIEW", value_delimiter = ',', ignore_case = true)]
    by: Vec<Breakdown>,
    /// From then on: 7d, 2026-12-01, 2026-W49, 2026-12 or 2026-12-01T09:00:00Z
    ///
    /// 7d is today and the six days before it. A turn counts in the period in which it happened.
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// Only turns before then, or before `now`; a day, week or month is included whole
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Where days begin: Europe/Berlin, +05:30 or local [default: the config's, else UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// Only this team
    #[arg(long)]
    team: Option<String>,
    /// Only this user
    #[arg(long)]
    user: Option<String>,
    /// Only this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Infer turns with this pause, instead of the proxy's
    #[arg(long, value_name = "TIME")]
    turn_gap: Option<Span>,
    /// Print CSV: one row a turn, or the view of --by
    #[arg(long)]
    csv: bool,
    /// Take the ledger, the time zone and the budgets from this ctxtax.toml
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    models: ModelFlags,
    #[command(flatten)]
    prices: PriceFlags,
}

#[derive(Serialize)]
struct WithRows<'a> {
    #[serde(flatten)]
    report: &'a Report,
    rows: Vec<serde_json::Value>,
}

pub(super) fn run(arguments: Arguments, shared: &Shared) -> Result<Exit> {
    ensure!(!(arguments.csv && shared.json), "choose one of --csv and --json");
    let config = ledger::config(shared, arguments.config.as_deref())?;
    let view = View::of(&arguments.by)?.or(arguments.csv.then_some(View::One(Breakdown::Turn)));
    let lists_all = shared.json || view.is_some_and(View::lists_conversations);
    let zone = arguments.timezone.clone().unwrap_or(config.reporting.zone.clone());
    let period = arguments.period(&zone)?;
    let selection = Selection {
        period,
        team: arguments.team,
        user: arguments.user,
        tokenizer: shared.tokenizer,
        conversation: arguments.conversation,
        turn_gap: arguments.turn_gap.map(|gap| gap.0),
        most_listed: (!lists_all).then_some(LISTED_IN_OVERVIEW),
        by: view.map(View::dimensions).unwrap_or_default(),
        shows_days: true,
        tariff: arguments.models.applied_to(arguments.prices.tariff()?)?,
        zone,
        ..Selection::default()
    };
    let mut report = ledger::report(config.ledger.as_deref(), &selection)?;
    if let Some(id) = &selection.conversation {
        ensure!(
            !report.conversations.is_empty(),
            "there is no conversation {id:?}; `ctxtax report --by conversation` lists them"
        );
    }
    add_fleet(&mut report, &selection, &config)?;
    match view {
        Some(View::Two(by)) if shared.json => {
            output::json(&WithRows { rows: report.rows_json(by), report: &report })
        }
        _ if shared.json => output::json(&report),
        Some(view) if arguments.csv => {
            report
                .of_omissions()
                .into_iter()
                .chain(report.of_fleet())
                .for_each(|line| eprintln!("{}", printable(&line)));
            output::csv(&report.standalone_table(view))
        }
        Some(view) if report.turns > 0 => output::text(format_args!(
            "{}\n{}\n{}",
            report.answer(),
            report.table(view),
            report.caveats()
        )),
        _ => output::text(&report),
    }?;
    Ok(if report.budgets.iter().any(|it| it.exceeded) { Exit::CheckFailed } else { Exit::Done })
}

impl Arguments {
    fn period(&self, zone: &Zone) -> Result<Option<Range<Timestamp>>> {
        let since = self.since.map(|it| it.start(zone));
        let until = self.until.map(|it| it.end(zone));
        ensure!(
            since.zip(until).is_none_or(|(since, until)| since < until),
            "--since must come before --until"
        );
        Ok(since.or(until).map(|_| since.unwrap_or_default()..until.unwrap_or(Timestamp::LAST)))
    }
}

/// Adds the users who push, and the budgets of each period that the selection touches. Without `--since`, that is only the last.
fn add_fleet(report: &mut Report, selection: &Selection, config: &Config) -> Result<()> {
    let mut budgets = config.reporting.budgets.clone();
    budgets.retain(|it| selection.team.is_none() || it.team == selection.team);
    let mut ledger = ledger::open(config.ledger.as_deref())?;
    let pushers = ledger.as_mut().map(Ledger::pushers).transpose()?.unwrap_or_default();
    if budgets.is_empty() && pushers.is_empty() {
        return Ok(());
    }
    let Range { start, end } = selection.span();
    let last = Timestamp(end.0 - 1).min(Timestamp::now());
    let first = if start > Timestamp::default() { start.min(last) } else { last };
    let days = first.day_in(&selection.zone)..=last.day_in(&selection.zone);
    // A budget is for a whole period and team, however little of those was selected.
    let whole = Selection {
        team: selection.team.clone(),
        tariff: selection.tariff.clone(),
        zone: selection.zone.clone(),
        shows_days: !budgets.is_empty(),
        ..Selection::default()
    };
    let whole = ledger.as_mut().map_or(Ok(whole.clone()), |ledger| whole.with_ratios_in(ledger))?;
    query::read(ledger.as_mut(), &whole, |totals| {
        for budget in &budgets {
            if let Some(team) = &budget.team
                && totals.total(&Query::default().with(Dimension::Team, Some(team)))?.turns == 0
            {
                tracing::warn!("a budget names the team {team:?}, which has no turn in the ledger");
            }
            report.budgets.extend(BudgetUse::all(budget, totals, &days)?);
        }
        report.pushers = Attendance::all(&pushers, totals, config.reporting.silent_after)?;
        report.pushers.retain(|it| it.is_in(selection));
        Ok(())
    })
}
