//! One job in one mode: its set-up, its agent, its check and its bill.

use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::Benchmark;
use super::built_in::{BuiltIn, Model, Stop};
use super::command::Surroundings;
use super::endpoint::Tap;
use super::job::Job;
use super::journal::{Attempt, Slot};
use crate::account::{CallRecord, Conversation, Target, Turn};
use crate::eval::bench::Run;
use crate::eval::bench::outcomes::{Ending, TaskOutcome};
use crate::eval::bench::variant::Variant;
use crate::eval::driver::{self, Driver};
use crate::eval::scenario::{AgentSettings, Scenario};
use crate::hosts::files::to_toml;
use crate::ledger::store::History;
use crate::ledger::store::{Book, Ledger, ScratchLedger};
use crate::mcp::protocol::Json;
use crate::model::usage::ProviderUsage;
use crate::plumbing::time::Timestamp;
use crate::plumbing::{files, ids, text};
use crate::query::{Report, Selection};
use crate::settings::config::{Affiliation, Policy};
use crate::sources::tap::TapSettings;

/// An agent may end before its proxy has written the ledger.
const LAST_WRITE: Duration = Duration::from_secs(15);

/// What all the attempts of one scenario share.
pub(super) struct Setting<'a> {
    pub benchmark: &'a Benchmark,
    pub scenario: &'a Scenario,
    pub agent: &'a AgentSettings,
    pub scratch: PathBuf,
    pub runtime: &'a Handle,
}

/// What one attempt has to itself.
struct Stage<'a> {
    /// It holds the proxy's files. The agent works in a folder below it.
    folder: &'a Path,
    ledger: ScratchLedger,
    config: String,
    service: String,
    tap: Option<Tap>,
    surroundings: Surroundings<'a>,
}

/// What an agent made of one prompt.
struct Reply {
    answer: Result<String, Stop>,
    /// Counted from 0. `None` if all the conversation's turns are its.
    turns: Option<Range<usize>>,
    /// How the agent's command failed, if it did.
    failure: Option<String>,
}

struct Work {
    replies: Vec<Reply>,
    transcript: Value,
}

impl Setting<'_> {
    pub(super) fn attempt(&self, job: &Job, variant: &Variant, slot: Slot) -> Result<Attempt> {
        let folder =
            tempfile::tempdir_in(&self.scratch).context("cannot make a temporary folder")?;
        let (work, own_folder) = (folder.path().join("work"), self.scenario.folder());
        std::fs::create_dir(&work)?;
        let env = [("CTXTAX_TASK".to_owned(), "{{task}}".to_owned())].into();
        let surroundings = Surroundings {
            work: &work,
            folder: &own_folder,
            values: vec![("task", Some(job.name.to_owned()))],
            env,
        };
        let in_task = || format!("scenario {:?}, task {:?}", self.scenario.name, job.name);
        if let Some(failure) =
            self.failure_of(job.setup, "", &surroundings).with_context(in_task)?
        {
            return Err(anyhow!("its `setup` {failure}").context(in_task()));
        }

        let stage = self.stage(folder.path(), job, variant, surroundings)?;
        let done = match stage.tap.as_ref().filter(|_| self.agent.command.is_empty()) {
            Some(tap) => self.ask_model(job, &stage, tap),
            None => self.start_agent(job, &stage),
        };
        let Stage { ledger, tap, surroundings, .. } = stage;
        let refusal = tap.as_ref().and_then(Tap::refusal);
        tap.into_iter().for_each(|tap| self.runtime.block_on(tap.finish()));
        let Work { replies, transcript } = done.with_context(in_task)?;

        let mut ledger = ledger.open()?;
        let (mut attempt, turns) = self.billed(&mut ledger, variant, slot)?;
        let history = ledger.history(Book::DIRECT, &Timestamp::ALL_TIME)?;
        let health = ledger.vitals()?.servers;
        let down = health.iter().find(|(_, it)| !it.is_up).map(|(name, _)| name);
        if slot.variant == 0 && slot.repeat == 1 {
            warn_of_idle_rules(job, &history);
        }
        let mut first_unjudged = 0;
        for (prompt, Reply { answer, turns: own_turns, failure }) in job.prompts.iter().zip(replies)
        {
            let Some(task) = prompt.task.clone() else { continue };
            let end = own_turns.as_ref().map_or(turns.len(), |it| it.end.min(turns.len()));
            let is_own = |call: &&CallRecord| {
                !call.is_answer()
                    && own_turns
                        .as_ref()
                        .zip(call.turn)
                        .is_none_or(|(own, turn)| own.contains(&(turn as usize - 1)))
            };
            let called: Vec<&Target> = history
                .calls
                .iter()
                .filter(is_own)
                .filter_map(|call| history.targets.get(&call.target))
                .map(|it| &**it)
                .collect();
            let stop = match answer {
                Err(stop) => Some(stop),
                Ok(answer) => {
                    let checked =
                        self.failure_of(job.check, &answer, &surroundings).with_context(in_task)?;
                    let fault = prompt
                        .fault(&answer, &called)
                        .or(checked.map(|it| format!("its check {it}")))
                        .or(failure
                            .as_ref()
                            .and(prompt.expected.as_ref())
                            .map(|_| "what it printed is no answer".to_owned()));
                    let fault = fault.map(|fault| match down {
                        Some(name) => format!("{fault}; server {name:?} was down, and `ctxtax measure` on its command says why"),
                        None => fault,
                    });
                    fault.map(|fault| Stop {
                        ending: Ending::Failed,
                        reason: failure
                            .map_or(fault.clone(), |it| format!("the agent {it}; {fault}")),
                    })
                }
            };
            // An agent that was refused to the end never had its chance.
            let stop = stop
                .map(|stop| refusal.clone().filter(|_| own_turns.is_none()).map_or(stop, Stop::of));
            let billed = &turns[std::mem::replace(&mut first_unjudged, end).min(end)..end];
            attempt.run.tasks.push(self.outcome(task, slot, stop, billed));
        }
        self.keep(&mut ledger, &attempt, job, transcript)?;
        Ok(attempt)
    }

    /// How a set-up or a check failed, if it did. The error is that it could not be started.
    fn failure_of(
        &self,
        words: &[String],
        input: &str,
        surroundings: &Surroundings,
    ) -> Result<Option<String>> {
        if words.is_empty() {
            return Ok(None);
        }
        let ended = self.runtime.block_on(surroundings.run(
            words,
            input,
            self.benchmark.limits.time.max(LAST_WRITE),
        ));
        Ok(ended.map_err(anyhow::Error::msg)?.failure())
    }

    fn stage<'a>(
        &self,
        folder: &'a Path,
        job: &Job,
        variant: &Variant,
        surroundings: Surroundings<'a>,
    ) -> Result<Stage<'a>> {
        let mut config = variant.config(self.scenario.config_in(folder, surroundings.work)?);
        config["limits"]["call_timeout"] =
            json!(humantime::format_duration(self.benchmark.limits.time).to_string());
        let (ledger, service) = (ScratchLedger::create(folder)?, variant.service(self.scenario));
        let affiliation = Affiliation {
            service: Some(service.clone()),
            project: Some(job.name.to_owned()),
            ..Affiliation::default()
        };
        let settings = TapSettings {
            tokenizer: self.benchmark.tokenizer,
            affiliation,
            ..TapSettings::default()
        };
        let tap = self
            .benchmark
            .endpoint
            .as_ref()
            .map(|it| self.runtime.block_on(it.tap(ledger.place().clone(), settings)));
        Ok(Stage {
            folder,
            ledger,
            config: to_toml(config)?,
            service,
            tap: tap.transpose()?,
            surroundings,
        })
    }

    fn proxy_flags(&self, stage: &Stage) -> [String; 2] {
        [
            format!("--tokenizer={}", self.benchmark.tokenizer.name()),
            format!("--own-env={}={}", Policy::SERVICE_VARIABLE, stage.service),
        ]
    }

    fn ask_model(&self, job: &Job, stage: &Stage, tap: &Tap) -> Result<Work> {
        let Benchmark { model, endpoint, limits, .. } = self.benchmark;
        let (name, endpoint) =
            model.as_deref().zip(endpoint.as_ref()).context("pass --model-url and --model")?;
        let id = format!("{}/{}", stage.service, &ids::unguessable()[..6]);
        let driver = Driver::start(
            &std::env::current_exe()?,
            &stage.config,
            &self.proxy_flags(stage),
            &id,
            Some(&stage.ledger),
        )?;
        let model = Model {
            name,
            system: self.agent.system.as_deref(),
            endpoint,
            tap,
            limits: *limits,
            runtime: self.runtime,
        };
        let (mut agent, mut replies) = (BuiltIn::new(model, driver)?, Vec::<Reply>::new());
        for prompt in &job.prompts {
            let (first, down) = (
                agent.turns as usize,
                replies
                    .last()
                    .and_then(|it| it.answer.clone().err())
                    .filter(|it| it.ending == Ending::Endpoint),
            );
            agent.driver.task = prompt.turn;
            let answer = down.map_or_else(|| agent.answer(prompt.text), |stop| Ok(Err(stop)))?;
            replies.push(Reply { answer, turns: Some(first..agent.turns as usize), failure: None });
        }
        Ok(Work { replies, transcript: json!({"messages": agent.messages}) })
    }

    fn start_agent(&self, job: &Job, stage: &Stage) -> Result<Work> {
        let (program, lock_path) = (std::env::current_exe()?, stage.folder.join("proxy.lock"));
        let mut args = driver::proxy_arguments(stage.folder, &stage.config)?;
        args.extend(self.proxy_flags(stage));
        args.extend([
            format!("--ledger={}", stage.ledger.place().as_argument()?),
            format!("--lock={}", lock_path.display()),
        ]);
        // Hosts pass their servers few variables, so the entry has those that the config refers to.
        let env = IndexMap::<_, _>::from_iter(
            std::env::vars().filter(|(name, _)| stage.config.contains(&format!("${{{name}"))),
        );
        let (mcp_config, lock) = (stage.folder.join("mcp.json"), File::create(&lock_path)?);
        files::write_private(
            &mcp_config,
            json!({"mcpServers": {"ctxtax": {"command": program, "args": args, "env": env}}})
                .to_string()
                .as_bytes(),
        )?;

        let (endpoint, origin) =
            (self.benchmark.endpoint.as_ref(), stage.tap.as_ref().map(|tap| tap.origin.clone()));
        let mut surroundings = Surroundings {
            folder: self.agent.folder.as_deref().unwrap_or(stage.surroundings.folder),
            ..stage.surroundings.clone()
        };
        surroundings.values.extend([
            ("prompt", Some(job.prompts[0].text.to_owned())),
            ("mcp_config", Some(mcp_config.display().to_string())),
            ("mcp_program", Some(json!(program).to_string())),
            (
                "mcp_args",
                Some(Vec::from_iter(args.iter().map(|it| json!(it).to_string())).join(", ")),
            ),
            ("model", self.benchmark.model.clone()),
            ("model_key", endpoint.and_then(|it| it.key.clone())),
            (
                "model_url",
                origin.as_ref().zip(endpoint).map(|(origin, it)| format!("{origin}{}", it.path())),
            ),
            ("provider", origin.as_ref().map(|_| "ctxtax".to_owned())),
            ("model_origin", origin),
        ]);
        let usual = ["prompt", "mcp_config", "model", "model_url"]
            .map(|name| (format!("CTXTAX_{}", name.to_uppercase()), format!("{{{{{name}}}}}")));
        surroundings.env.extend(usual.into_iter().chain(self.agent.env.clone()));

        let ended = self
            .runtime
            .block_on(surroundings.run(&self.agent.command, "", self.benchmark.limits.time))
            .map_err(anyhow::Error::msg)?;
        let deadline = Instant::now() + LAST_WRITE;
        while ended.status.is_some() && lock.try_lock().is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let answer = ended
            .status
            .map(|_| ended.output.clone())
            .ok_or_else(|| Stop::capped("it ran out of time"));
        let reply = Reply { answer, turns: None, failure: ended.failure() };
        Ok(Work {
            replies: vec![reply],
            transcript: json!({"output": ended.output, "errors": ended.errors}),
        })
    }

    /// With its turns in order of time. Those of the tap stand for all, if it saw any.
    fn billed(
        &self,
        ledger: &mut Ledger,
        variant: &Variant,
        slot: Slot,
    ) -> Result<(Attempt, Vec<Turn>)> {
        let (tariff, is_only_billed) = (&self.benchmark.tariff, ledger.observed_span()?.is_some());
        let report = Report::read(
            Some(ledger),
            &Selection { is_only_billed, tariff: tariff.clone(), ..Selection::default() },
        )?;
        let mut turns =
            Vec::from_iter(report.conversations.iter().flat_map(|it| it.booked.turns.clone()));
        turns.sort_by_key(|turn| turn.at);
        if turns.is_empty() && self.benchmark.endpoint.is_none() {
            // An agent that called nothing has still had a turn.
            turns = Conversation::new(vec![Turn::default()], tariff.assumptions("", None)).turns;
        }
        let (mut requests, mut usage) = (0, ProviderUsage::default());
        for facts in turns.iter().filter_map(|turn| turn.observed.as_ref()) {
            requests += 1;
            usage += facts.usage.unwrap_or_default();
        }
        let run = Run {
            conversation: report
                .conversations
                .first()
                .filter(|_| self.benchmark.ledger.is_some())
                .map(|it| it.id.clone()),
            by_part: Json::of(&report.by_part).decode().unwrap_or_default(),
            bill_usd: self.usd_of(&turns),
            ..variant.run_of(&turns, tariff)
        };
        Ok((Attempt { slot, run, requests, usage }, turns))
    }

    fn usd_of(&self, turns: &[Turn]) -> Option<f64> {
        self.benchmark.tariff.prices.cost(turns).complete_usd().or(turns.is_empty().then_some(0.0))
    }

    fn outcome(&self, task: String, slot: Slot, stop: Option<Stop>, turns: &[Turn]) -> TaskOutcome {
        TaskOutcome {
            task,
            repeat: slot.repeat,
            ending: stop.as_ref().map_or(Ending::Passed, |it| it.ending),
            reason: stop.map(|it| self.without_key(it.reason)),
            turns: turns.len() as u64,
            bill_usd: self.usd_of(turns),
            is_bill_modelled: turns.iter().any(Turn::is_modelled),
            weighted_bill: self.benchmark.tariff.prices.cost(turns).weighted_bill,
        }
    }

    fn without_key(&self, text: String) -> String {
        self.benchmark.endpoint.iter().fold(text, |text, endpoint| endpoint.secrets().redact(&text))
    }

    /// In the ledger and the folder that the user has named, if any.
    fn keep(
        &self,
        own: &mut Ledger,
        attempt: &Attempt,
        job: &Job,
        mut transcript: Value,
    ) -> Result<()> {
        driver::keep(own, self.benchmark.ledger.as_ref())?;
        let Some(folder) = &self.benchmark.transcripts else { return Ok(()) };
        let [scenario, job_name, label] =
            [self.scenario.name.as_str(), job.name, &attempt.run.label()]
                .map(|it| text::plain_name(&text::clip(it, 60)));
        let path = std::path::absolute(folder)?.join(scenario).join(format!(
            "{}-{job_name}.{label}.{}.json",
            attempt.slot.job + 1,
            attempt.slot.repeat
        ));
        transcript["outcomes"] = json!(attempt.run.tasks);
        files::write_private(&path, self.without_key(format!("{transcript:#}\n")).as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// `history` is that of always-on, which is offered every tool.
fn warn_of_idle_rules(job: &Job, history: &History) {
    let surfaces = history
        .sources
        .keys()
        .flat_map(|source| history.timeline.of_source(*source))
        .filter_map(|it| it.surface.as_ref());
    let tools = surfaces
        .flat_map(|it| it.tools.iter())
        .map(|it| Target::new(&it.server, it.kind(), &it.name));
    let tools = HashSet::<_>::from_iter(tools);
    let offered = Vec::from_iter(&tools);
    for glob in
        job.prompts.iter().flat_map(|it| it.rules.idle(&offered)).filter(|_| !offered.is_empty())
    {
        tracing::warn!(
            "task {:?} forbids {glob:?}, which is no tool of its servers; check the spelling",
            job.name
        );
    }
}
