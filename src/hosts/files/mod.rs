//! The files in which hosts list their servers, in each host's dialect.

mod agents;
mod dotenv;
mod entry;
mod expand;
mod file;
mod flags;
mod hosts;
mod listing;
mod places;
mod plugins;
mod prompt;
mod rules;
mod rulings;
mod setup;
mod trust;
mod variables;
pub mod wrapped;

pub use entry::{HostServer, Obstacle, URL_KEYS};
pub use expand::{Environment, Expansion, HOST_START_VARIABLE, SYSTEM_ROOT_VARIABLE};
pub use file::{Format, HostFile, ServerList, parse_json, parse_toml, to_toml};
pub use flags::flag_values;
pub use hosts::{EntryForm, Holds, HostKind, Scope, Syntax};
pub use listing::Listed;
pub use places::{project_here, working_folder};
pub use prompt::{PromptFile, PromptFileKind, PromptFiles};
pub use rulings::{ApprovalMode, ApprovalModes, Claim, Rule, Ruling, Rulings, Usual};
pub use setup::{Layer, Setup, Unread};
pub use variables::{Variables, variable_names};
