//! Arguments, and the wiring behind each command.

mod advise;
mod apply;
mod audit;
mod bench;
mod dashboard;
mod demo;
mod doctor;
mod doctor_entries;
mod edits;
mod found_hosts;
mod host_settings;
mod ledger;
mod log;
mod login;
mod measure;
mod one_server;
mod output;
mod process;
mod proxy;
mod proxy_settings;
mod push;
mod report;
mod stand_in;
mod status;
mod tap;
mod tariff;
mod trial;
mod upkeep;
mod when;
mod wrap;

use std::io::Write;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::hosts::files::HostKind;
use crate::model::tokens::Tokenizer;
use crate::plumbing::text;
use crate::settings::config::SCHEMA;

/// Measures what fills a model's context, turn by turn, and cuts it.
#[derive(Parser)]
#[command(name = "ctxtax", version, after_help = "Start with: ctxtax audit, or ctxtax demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
struct Shared {
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    /// The ledger: a SQLite file, or a postgres:// URL [default: the policy's, else in the user's data folder]
    #[arg(
        long,
        global = true,
        env = "CTXTAX_LEDGER",
        hide_env_values = true,
        value_name = "PATH-OR-URL"
    )]
    ledger: Option<String>,
    /// The vocabulary to count with, such as cl100k_base, llama3 or qwen2 [default: o200k_base]
    #[arg(long, global = true, value_name = "NAME")]
    tokenizer: Option<Tokenizer>,
    /// Show servers' arguments, variables and headers, which may be secret
    #[arg(long, global = true)]
    show_values: bool,
    /// How the log on stderr is written
    #[arg(
        long,
        global = true,
        env = "CTXTAX_LOG_FORMAT",
        hide_env_values = true,
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: log::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Say what the last 30 days cost, where the money went, and what to do; from the hosts' own logs
    #[command(
        after_help = "Examples:\n  ctxtax audit\n  ctxtax audit --since 2026-11-01 --until 2026-11-30 --html november.html"
    )]
    Audit(audit::Arguments),
    /// Make a change that `audit` or `advise` has given, in the host's own files
    #[command(
        after_help = "Examples:\n  ctxtax apply claude-code.compact-at.150000\n  ctxtax apply codex.compact-at.120000 --trial"
    )]
    Apply(apply::Arguments),
    /// Take such a change back, or list those that are applied
    #[command(after_help = "Examples:\n  ctxtax undo\n  ctxtax undo claude-code.compact-at.150000")]
    Undo(apply::UndoArguments),
    /// Print one line on a conversation's context and its next turn, for Claude Code's status bar or a terminal
    #[command(after_help = "Example: ctxtax status")]
    Status(status::Arguments),
    /// Read the logs of hosts, gateways and telemetry into the ledger
    #[command(after_help = "Examples:\n  ctxtax import\n  ctxtax import backup/.claude/projects")]
    Import(audit::ImportArguments),
    /// Show the tax of a built-in set-up; needs no network
    #[command(
        after_help = "Examples:\n  ctxtax demo\n  ctxtax demo --serve\n  ctxtax demo --practice practice"
    )]
    Demo(demo::Arguments),
    /// Count what servers, memory files and skills add to every turn
    #[command(
        after_help = "Examples:\n  ctxtax measure\n  ctxtax measure .mcp.json --max-tokens 20000\n  ctxtax measure -- npx -y @playwright/mcp"
    )]
    Measure(measure::Arguments),
    /// Stand between a host and its servers, and keep the ledger
    #[command(
        after_help = "Examples:\n  ctxtax proxy -- npx -y @playwright/mcp\n  ctxtax proxy --config ctxtax.toml --listen 8080"
    )]
    Proxy(Box<proxy::Arguments>),
    /// Route a host's servers through the proxy, by editing its config
    #[command(
        after_help = "Examples:\n  ctxtax wrap --all\n  ctxtax wrap claude-code --filter\n  ctxtax wrap gemini-cli --mode deferred --filter"
    )]
    Wrap(wrap::Arguments),
    /// Undo `wrap`
    #[command(after_help = "Example: ctxtax unwrap claude-code")]
    Unwrap(wrap::HostOrFile),
    /// Check that each host, server and ledger works, and say how to mend what does not
    #[command(after_help = "Examples:\n  ctxtax doctor\n  ctxtax doctor --json --host codex")]
    Doctor(doctor::Arguments),
    /// Run a host with its model traffic observed, and print its tax
    #[command(
        after_help = "Examples:\n  ctxtax run -- claude\n  ctxtax run -- codex exec \"fix the build\""
    )]
    Run(tap::RunArguments),
    /// Pass a model API through, and book each turn
    #[command(
        after_help = "Example: ctxtax tap --listen 8787 --upstream https://api.anthropic.com"
    )]
    Tap(tap::Arguments),
    /// Show the tax and the bill from the ledger, by period, team, tool and more
    #[command(
        after_help = "Examples:\n  ctxtax report --since 7d\n  ctxtax report --by week,team --timezone Europe/Berlin\n  ctxtax report --by tool --csv"
    )]
    Report(report::Arguments),
    /// Send this ledger's new counts to a dashboard
    #[command(
        after_help = "Examples:\n  ctxtax push https://ctxtax.example.com --import\n  ctxtax push https://ctxtax.example.com --dry-run"
    )]
    Push(push::Arguments),
    /// Say what a controlled trial has shown of the real bill so far
    #[command(after_help = "Examples:\n  ctxtax trial\n  ctxtax trial lean-q1 --team payments")]
    Trial(trial::Arguments),
    /// Serve the web page and /metrics for the whole ledger, and take pushes and telemetry
    #[command(
        after_help = "Examples:\n  ctxtax dashboard\n  ctxtax dashboard .mcp.json --listen 8081"
    )]
    Dashboard(dashboard::Arguments),
    /// Compare always-on with the lean modes, on scenarios or on your own ledger
    #[command(
        after_help = "Examples:\n  ctxtax bench --html bench.html\n  ctxtax bench recorded.toml --baseline before.json\n  ctxtax bench --from-ledger"
    )]
    Bench(bench::Arguments),
    /// Say what to change, ranked by what it would save on the bill
    #[command(
        after_help = "Examples:\n  ctxtax advise\n  ctxtax advise .mcp.json\n  ctxtax advise --host gemini-cli --write"
    )]
    Advise(advise::Arguments),
    /// Copy a ledger into another, or prune it
    #[command(
        after_help = "Examples:\n  ctxtax ledger prune --older-than 90d\n  ctxtax ledger copy laptop.sqlite"
    )]
    Ledger(upkeep::Arguments),
    /// Log in to a remote server with OAuth
    #[command(
        after_help = "Examples:\n  ctxtax login docs --config ctxtax.toml\n  ctxtax login https://docs.example.com/mcp"
    )]
    Login(login::Arguments),
    /// Print a shell's completion script
    #[command(after_help = "Example: ctxtax completions bash > ctxtax.bash")]
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of ctxtax.toml, for an editor
    #[command(after_help = "Example: ctxtax schema > ctxtax.schema.json")]
    Schema,
    #[command(hide = true, name = crate::install::drawing::HOOK_COMMAND)]
    Draw { id: String },
    #[command(hide = true)]
    DemoServer { name: String },
    #[command(hide = true, name = crate::proxy::sandbox::WORKER_COMMAND)]
    SandboxWorker { memory: usize },
    #[command(hide = true, name = crate::eval::scenario::REPLAY_COMMAND)]
    ReplayServer { script: std::path::PathBuf },
}

/// How a command that could do its job ends.
enum Exit {
    Done,
    CheckFailed,
    /// That of a program that it ran.
    Status(u8),
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    // The generators would offer the hidden commands too.
    let (whole, mut script) = (Cli::command(), Vec::new());
    let with_hosts = |argument: clap::Arg| match argument.get_id().as_str() {
        // It also takes a file, so the parser itself cannot list them.
        "target" => argument.value_parser(clap::value_parser!(HostKind)),
        _ => argument,
    };
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set());
    let shown = shown.map(|command| command.clone().mut_args(with_hosts));
    let mut command = clap::Command::new("ctxtax")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(shown);
    clap_complete::generate(shell, &mut command, "ctxtax", &mut script);
    output::text(String::from_utf8_lossy(&script)).map(|()| Exit::Done)
}

pub fn main() -> ExitCode {
    let Cli { mut command, shared } = Cli::parse();
    let mut warnings = None;
    if let Command::Proxy(arguments) = &mut command {
        // SAFETY: no other thread has been started yet.
        unsafe { arguments.settings.host.set_own_variables() };
        let is_probed = std::env::var_os(crate::install::doctor::probe::VARIABLE).is_some();
        warnings = arguments.settings.host.warnings().filter(|_| !is_probed);
    }
    // A worker has no log, nor a thread for one.
    let logs = (!matches!(command, Command::SandboxWorker { .. }))
        .then(|| log::start(shared.log_format, warnings.clone()));
    if logs.is_some() {
        crate::install::wrap::program::upgrade_copy();
    }
    // A proxy sweeps the store that it uses, and nothing that a host starts may keep it waiting.
    if logs.is_some()
        && !matches!(
            command,
            Command::Proxy(_)
                | Command::Status(_)
                | Command::Draw { .. }
                | Command::DemoServer { .. }
                | Command::ReplayServer { .. }
        )
    {
        crate::proxy::held::HeldStore::sweep_users_own();
    }
    let outcome = match command {
        Command::Audit(arguments) => audit::run(&arguments, &shared),
        Command::Apply(arguments) => apply::apply(&arguments, &shared),
        Command::Undo(arguments) => apply::undo(&arguments, &shared),
        Command::Draw { id } => Ok(apply::draw(&id, &shared)),
        Command::Status(arguments) => status::run(&arguments, &shared),
        Command::Import(arguments) => audit::import(&arguments, &shared),
        Command::Demo(arguments) => demo::run(&arguments, &shared),
        Command::Dashboard(arguments) => dashboard::run(&arguments, &shared),
        Command::Measure(arguments) => measure::run(arguments, &shared),
        Command::Proxy(arguments) => proxy::run(*arguments, &shared),
        Command::Wrap(arguments) => wrap::wrap(arguments, &shared),
        Command::Unwrap(target) => wrap::unwrap(&target, &shared),
        Command::Doctor(arguments) => doctor::run(&arguments, &shared),
        Command::Run(arguments) => tap::run_host(&arguments, &shared),
        Command::Tap(arguments) => tap::serve(&arguments, &shared),
        Command::Report(arguments) => report::run(arguments, &shared),
        Command::Push(arguments) => push::run(&arguments, &shared),
        Command::Trial(arguments) => trial::run(arguments, &shared),
        Command::Bench(arguments) => bench::run(arguments, &shared),
        Command::Advise(arguments) => advise::run(arguments, &shared),
        Command::ReplayServer { script } => {
            crate::eval::scenario::serve(&script).map(|()| Exit::Done)
        }
        Command::Ledger(arguments) => upkeep::run(arguments, &shared),
        Command::Completions { shell } => completions(shell),
        Command::Schema => output::text(SCHEMA).map(|()| Exit::Done),
        Command::Login(arguments) => login::run(&arguments),
        Command::SandboxWorker { memory } => {
            crate::proxy::sandbox::serve(memory).map(|()| Exit::Done)
        }
        Command::DemoServer { name } => crate::eval::demo::serve(&name).map(|()| Exit::Done),
    };
    let is_json = shared.log_format == log::Format::Json;
    if is_json && let Err(error) = &outcome {
        tracing::error!("{error:#}");
    }
    drop(logs);
    match outcome {
        Ok(Exit::Done) => ExitCode::SUCCESS,
        Ok(Exit::CheckFailed) => ExitCode::from(1),
        Ok(Exit::Status(status)) => ExitCode::from(status),
        Err(_) if is_json => ExitCode::from(2),
        Err(error) => {
            if let Some(mut warnings) = warnings {
                warnings.write_all(format!("ERROR {error:#}").as_bytes()).ok();
            }
            format!("error: {error:#}")
                .lines()
                .for_each(|line| eprintln!("{}", text::printable(line)));
            ExitCode::from(2)
        }
    }
}
