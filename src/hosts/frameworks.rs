//! The libraries that agent services are built with, by the names that they give themselves.

use super::files::HostKind;
use crate::plumbing::text;
/// How a `User-Agent` or a `clientInfo` begins, in lower case, and the name that reports give it.
const FRAMEWORKS: [(&str, &str); 7] = [
    ("agents/", "openai-agents"),
    ("openai-agents", "openai-agents"),
    ("pydantic-ai", "pydantic-ai"),
    ("langchain", "langchain"),
    ("llama-index", "llama-index"),
    ("google-adk", "google-adk"),
    ("crewai", "crewai"),
];

/// What the MCP SDKs that those use call themselves, unless they are given a name.
const SDKS: [&str; 2] = ["mcp", "fastmcp"];

pub fn calling_itself(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    FRAMEWORKS.iter().find(|(opening, _)| name.starts_with(opening)).map(|(_, usual)| *usual)
}

pub fn is_library(name: &str) -> bool {
    SDKS.contains(&name) || calling_itself(name).is_some()
}

/// What reports call the host or the framework that sends this `User-Agent`.
pub fn client_name(user_agent: &str) -> String {
    let known = HostKind::calling_itself(user_agent)
        .map(HostKind::name)
        .or_else(|| calling_itself(user_agent));
    text::clip(
        known.unwrap_or_else(|| user_agent.split(['/', ' ']).next().unwrap_or_default()),
        100,
    )
}
