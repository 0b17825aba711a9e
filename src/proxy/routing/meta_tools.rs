//! `tools/call` of a meta-tool.

use std::sync::Arc;

use super::exchange::Exchange;
use super::tool_call::Via;
use super::{resource_tools, script, skills, tool_call};
use crate::account::{CallKind, Target};
use crate::mcp::protocol::{Json, Members, Outcome};
use crate::mcp::results::{Parts, text_block};
use crate::proxy::filter::Wish;
use crate::tools::catalog::ListKind;
use crate::tools::surface::{Answer, MetaTool, Surface, Tool, unknown_keys};

pub(super) async fn call(exchange: &Exchange, meta_tool: MetaTool) -> Outcome {
    let session = &exchange.session;
    let arguments = exchange.arguments().map(|arguments| arguments.members()).unwrap_or_default();

    let called = arguments.string("name").filter(|name| {
        meta_tool.server() == Target::PROXY && session.surface().tool(name).is_none()
    });
    let server = called
        .and_then(|name| session.server_by_prefix(&name))
        .map(|index| &session.servers[index]);
    if let Some(server) = server
        && let Err(failure) = server.refresh(ListKind::Tools).await
    {
        return Err(server.error(failure));
    }
    let surface = session.surface();
    let mut origins = Vec::new();
    let answer = match meta_tool {
        _ if let Err(mistake) = check_keys(meta_tool, &arguments) => Answer::error(&mistake),
        MetaTool::Search => search(exchange, surface, &arguments).await,
        MetaTool::Describe => describe(exchange, surface).await,
        MetaTool::QueryResult => {
            match session.filters.query(exchange.host_meter.caller(), &arguments).await {
                Ok(queried) => {
                    origins = queried.origins;
                    queried.result
                }
                Err(mistake) => Answer::error(&mistake),
            }
        }
        MetaTool::ListResources => resource_tools::list(exchange, &arguments).await,
        MetaTool::ReadResource => return resource_tools::read(exchange, &arguments).await,
        MetaTool::LoadSkill => return skills::load(exchange, &surface, &arguments).await,
        MetaTool::RunSkillScript => {
            return skills::run_script(exchange, &surface, &arguments).await;
        }
        MetaTool::RunCode => return script::run_code(exchange, &arguments).await,
        MetaTool::Call | MetaTool::CallReadOnly => {
            match admit(exchange, &surface, meta_tool, &arguments).await {
                Ok(Admitted { tool, arguments, wish }) => {
                    let params =
                        exchange.params_with("name", &tool.name).with("arguments", &arguments);
                    return tool_call::run(
                        exchange,
                        tool,
                        params,
                        Via::Wrapper { meta_tool, arguments, wish },
                    )
                    .await;
                }
                Err(mistake) => Answer::error(&mistake),
            }
        }
    };
    // A call that went wrong here is the mode's cost too: with the schema in view it would not have.
    let outcome = exchange.own_result(answer);
    let target = Target::new(Target::PROXY, CallKind::Discovery, meta_tool.name());
    let metered =
        exchange.begin_metering(target, exchange.arguments()).await.answering_from(origins);
    let is_filter = meta_tool == MetaTool::QueryResult
        && Wish::of(&arguments).is_ok_and(|it| it.program.is_some());
    if is_filter { metered.filtering() } else { metered }.finish(&outcome);
    outcome
}

/// A guessed argument would be ignored in silence.
fn check_keys(meta_tool: MetaTool, arguments: &Members) -> Result<(), String> {
    let known = match meta_tool {
        MetaTool::Search => vec!["query", "server", "limit"],
        MetaTool::Describe => vec!["names"],
        MetaTool::RunCode => vec!["code"],
        MetaTool::QueryResult => [&["handle"][..], &Wish::KEYS].concat(),
        MetaTool::Call | MetaTool::CallReadOnly => {
            [&["name", "arguments"][..], &Wish::KEYS].concat()
        }
        MetaTool::LoadSkill => vec!["name", "file"],
        MetaTool::RunSkillScript => vec!["name", "script", "args"],
        MetaTool::ListResources => vec!["query", "cursor"],
        MetaTool::ReadResource => vec!["uri"],
    };
    let is_call = matches!(meta_tool, MetaTool::Call | MetaTool::CallReadOnly);
    let advice = if is_call {
        " The tool did not run: put its own arguments inside `arguments`."
    } else {
        ""
    };
    unknown_keys(meta_tool.name(), arguments, &known).map_err(|mistake| mistake + advice)
}

struct Admitted<'a> {
    tool: &'a Tool,
    arguments: Json,
    wish: Wish,
}

async fn admit<'a>(
    exchange: &Exchange,
    surface: &'a Surface,
    meta_tool: MetaTool,
    arguments: &Members,
) -> Result<Admitted<'a>, String> {
    let name = arguments.string("name").ok_or_else(|| {
        format!("{} needs the tool's `name`, and its `arguments`", meta_tool.name())
    })?;
    let tool = surface.find(&name).map_err(|it| exchange.session.with_outages(it))?;
    if meta_tool == MetaTool::CallReadOnly && !tool.is_read_only {
        return Err(format!("{} is not known to be read-only; use call_tool.", tool.served_name));
    }
    let wish = Wish::of(arguments).map_err(|mistake| format!("The tool did not run. {mistake}"))?;
    let filters = surface.view.presentation.filter;
    if wish.program.is_some() && !filters {
        return Err(
            "The tool did not run: filters are off, so leave `jq`, `js`, `grep` and `lines` out."
                .to_owned(),
        );
    }
    let arguments =
        exchange.checked_arguments(tool, arguments.present("arguments")).await.map_err(
            |mistake| match Wish::KEYS
                .iter()
                .find(|key| filters && mistake.contains(&format!("arguments has no `{key}`")))
            {
                Some(key) => format!(
                    "{mistake} To filter its result, put `{key}` beside `arguments`, not inside."
                ),
                None => mistake,
            },
        )?;
    Ok(Admitted { tool, arguments, wish })
}

async fn describe(exchange: &Exchange, surface: Arc<Surface>) -> Json {
    let asked = exchange.arguments().unwrap_or(Json::EMPTY_OBJECT);
    let described = off_thread(move || surface.describe(&asked.members())).await;
    with_outages(exchange, described)
}

fn with_outages(exchange: &Exchange, answer: Json) -> Json {
    let text = exchange.session.with_outages(Parts::of(&answer).input().to_owned());
    answer.with("content", &Json::array([&text_block(&text)]))
}

async fn search(exchange: &Exchange, surface: Arc<Surface>, arguments: &Members) -> Json {
    let query = match surface.query(arguments) {
        Ok(query) => query,
        Err(mistake) => return Answer::error(&mistake),
    };
    let indexing = surface.clone();
    tokio::task::spawn_blocking(move || indexing.index().documents.len()).await.ok();
    let similarities = match &exchange.session.embedder {
        Some(embedder) => {
            let summaries = surface.index().documents.iter().map(|document| document.summary());
            embedder.similarities(&query.text, summaries.collect()).await
        }
        None => None,
    };
    let found = off_thread(move || surface.search(&query, similarities.as_deref())).await;
    with_outages(exchange, found)
}

/// Writing out many large schemas would hold up every other request.
async fn off_thread(write: impl FnOnce() -> Json + Send + 'static) -> Json {
    tokio::task::spawn_blocking(write)
        .await
        .unwrap_or_else(|error| Answer::error(&error.to_string()))
}
