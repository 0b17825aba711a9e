//! `ctxtax demo`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Shared, output};
use crate::advice::actions::Actions;
use crate::advice::actions::Whose;
use crate::advice::audit::Audit;
use crate::eval::demo;
use crate::hosts::files::Environment;
use crate::plumbing::table::{Cell, Table, bar};
use crate::plumbing::text::{counted, percent, printable};
use crate::query::{ConversationReport, Report};
use crate::settings::config::Mode;

#[derive(Serialize)]
struct Demo<'a> {
    synthetic: bool,
    #[serde(flatten)]
    always_on: &'a Report,
    /// The same conversation in each mode.
    modes: Vec<&'a ConversationReport>,
    filter: demo::Answered,
    code: demo::Answered,
    skill: demo::Stages,
    /// Of a log of that conversation.
    audit: Audit<'a>,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Open the dashboard on the demo's data instead
    #[arg(long)]
    serve: bool,
    /// With --serve: HOST:PORT, or a loopback PORT [default: any that is free]
    #[arg(long, value_name = "ADDR", requires = "serve")]
    listen: Option<String>,
    /// Make a home folder for the tutorial instead, with a made-up host and its logs
    #[arg(long, value_name = "DIR", conflicts_with_all = ["serve", "work"])]
    practice: Option<PathBuf>,
    /// In such a home, start that host so many times, for one conversation each
    #[arg(long, value_name = "N", conflicts_with = "serve", value_parser = clap::value_parser!(u32).range(1..=1000))]
    work: Option<u32>,
}

pub(super) fn run(arguments: &Arguments, shared: &Shared) -> Result<Exit> {
    let tokenizer = shared.tokenizer.unwrap_or_default();
    if let Some(folder) = &arguments.practice {
        let entrance = demo::practice::create(folder)?;
        let line = format!(
            "Made a practice home, whose data is synthetic. Enter it with: . {}",
            entrance.display()
        );
        return output::text(printable(&line) + "\n").map(|()| Exit::Done);
    }
    if let Some(starts) = arguments.work {
        demo::practice::work(starts, &Environment::of_process())?;
        let line = format!("The practice host had {}.\n", counted(starts.into(), "conversation"));
        return output::text(line).map(|()| Exit::Done);
    }
    crate::plumbing::machine::keep_no_secret();
    if arguments.serve {
        tracing::info!("{}", demo::STORY);
        let folder = tempfile::tempdir()?;
        let (ledger, servers) = demo::fill(folder.path(), tokenizer)?;
        return super::dashboard::show(
            ledger,
            &[servers],
            arguments.listen.as_deref().unwrap_or("0"),
            tokenizer,
        );
    }
    let run = |mode| demo::run(mode, tokenizer);
    let mut reports = [run(Mode::AlwaysOn)?, run(Mode::Deferred)?, run(Mode::Search)?];
    reports[0].has_real_modes = true;
    let (logged, selection) = demo::imported(tokenizer)?;
    let demo = Demo {
        audit: Audit::new(
            &logged,
            &selection,
            None,
            Actions::new(&logged, &selection.tariff.prices, Whose::Others, None),
        ),
        synthetic: true,
        skill: demo::three_stages(tokenizer)?,
        filter: demo::query_held_result(tokenizer)?,
        code: demo::join_two_servers(tokenizer)?,
        always_on: &reports[0],
        modes: reports.iter().flat_map(|report| &report.conversations).map(|it| &**it).collect(),
    };
    if shared.json {
        return output::json(&demo).map(|()| Exit::Done);
    }
    let mut ranked = demo.modes.clone();
    ranked.sort_by(|first, second| first.cost.bill().total_cmp(&second.cost.bill()));
    let (full, highest) =
        (demo.always_on.cost.weighted_bill, ranked.last().map_or(0, |it| it.cost.weighted_bill));
    let rows = ranked.iter().map(|it| {
        [
            Cell::from(&it.mode),
            Cell::Figure(it.cost.bill_text()),
            Cell::Figure(percent(it.cost.weighted_bill, full)),
            (it.booked.turns.len() as u64).into(),
            it.booked.turns[0].tax.into(),
            it.cumulative.into(),
            bar(&[('█', it.cost.weighted_bill)], highest),
        ]
    });
    let modes = Table::new(
        ["mode", "bill", "of always-on", "turns", "first turn", "cumulative tax", ""],
        rows,
    );
    output::text(format_args!(
        "{}\n\n`ctxtax audit` reads the host's own log of it:\n\n{}\n",
        demo::STORY,
        demo.audit
    ))?;
    output::text(format_args!(
        "`ctxtax report` has each turn, here as the proxy saw it:\n\n{}\n",
        demo.always_on
    ))?;
    output::text(format_args!(
        "The same work in each mode, smallest bill first. Here each tool is looked up first, which takes a turn\n{modes}\n"
    ))?;
    output::text(format_args!(
        "With --filter, a large result is held and queried. {}\n",
        demo.filter
    ))?;
    output::text(format_args!("With --mode code, a script joins two servers. {}\n", demo.code))?;
    output::text(format_args!("{}\n", demo.skill))?;
    output::text("Now try your own: ctxtax audit, or ctxtax measure\n")?;
    Ok(Exit::Done)
}
