//! The hosts' own settings that cut the context, as each was measured on one version.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::files::{HostKind, Setup};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Levers {
    pub version: String,
    /// The user's settings, as in `hosts.toml`; a project's; and an administrator's on Linux.
    pub file: Vec<String>,
    pub shared_file: String,
    pub managed_file: String,
    /// In the host's own folder. Without hooks, no trial can be drawn for each start.
    pub hooks_file: Option<String>,
    /// Otherwise it reads its settings for each conversation.
    #[serde(default)]
    pub reads_once_a_process: bool,
    /// The levers that one start can have while another has not.
    #[serde(default)]
    pub read_at_start: Vec<Lever>,
    pub compaction: Option<Dial>,
    pub compaction_costs: Option<CompactionCosts>,
    #[serde(default)]
    pub limits: IndexMap<String, ResultLimit>,
    #[serde(default)]
    pub switches: HashMap<Switched, Switch>,
    /// Its own tools that it works well without.
    #[serde(default)]
    pub tools: IndexMap<String, OwnTool>,
    #[serde(default)]
    pub spared_skills: Vec<String>,
    /// By a key of the settings, the setting with which only an administrator's file may have that key.
    #[serde(default)]
    locks: HashMap<String, String>,
}

/// Each says what the values of its change are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lever {
    /// The tokens.
    CompactAt,
    /// `5m` or `1h`.
    Cache,
    AgentCache,
    /// The limit's name, and the tokens.
    Limit,
    /// `tool:`, `skill:`, `agent:` or `plugin:` before each name.
    UnusedOff,
    /// As the logs name them.
    ServersOff,
    /// `server/tool` of each that goes, or of each that stays if the host takes a list of those.
    McpTools,
    /// A mode, `filter`, or both.
    Proxy,
}

/// For the low, the middle and the high saving.
pub type Cases<T> = [T; 3];

/// A setting that is a size.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dial {
    pub place: Vec<String>,
    /// The setting is `offset` more than the tokens, times this.
    a_token: Option<f64>,
    #[serde(default)]
    pub offset: u64,
    /// It is a variable, and so a string.
    #[serde(default)]
    is_text: bool,
    /// In tokens: the least that is worth trying, and the default if that is one number.
    pub least: u64,
    pub usual: Option<u64>,
    /// The host ignores a smaller setting, and raises a smaller `variable` to this.
    #[serde(default)]
    floor: f64,
    /// A variable in the same unit, which overrides it.
    variable: Option<String>,
    /// The key under which each model can have a value that overrides it.
    by_model: Option<String>,
    /// A setting that turns it off if that is false.
    pub needs: Option<String>,
    /// Variables that override it.
    #[serde(default)]
    pub beaten_by: Vec<String>,
}

/// In tokens.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CompactionCosts {
    /// What the model writes.
    pub summary: Cases<u64>,
    /// What the next request has beyond the fixed prompt.
    pub kept: Cases<u64>,
    pub read_again: Cases<u64>,
    /// Turns that only read again.
    pub turns: Cases<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResultLimit {
    pub of: Vec<ResultKind>,
    pub dial: Dial,
    /// The tokens that are sent of a larger result. Without it, the result is cut at the limit.
    pub preview: Option<u64>,
    /// The share of such results whose rest the model then fetches.
    pub fetched: Cases<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResultKind {
    Shell,
    /// A file that a shell printed.
    ShellFile,
    File,
    Mcp,
}

/// What a [`Switch`] is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Switched {
    Cache,
    AgentCache,
    Skill,
    Agent,
    Plugin,
    Server,
    PluginServer,
    Connectors,
    /// One tool of a server is turned off, or all but some are.
    McpTool,
    OnlyTools,
}

/// A value to set, or an element to add to a list. `{name}`, `{server}` and `{names}` are filled in.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    place: Vec<String>,
    value: Option<Value>,
    element: Option<Value>,
    /// It has to stand in the file that lists the server.
    #[serde(default)]
    pub is_in_entry: bool,
    #[serde(default)]
    pub beaten_by: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnTool {
    /// How the names of its calls and definitions begin.
    pub calls: Vec<String>,
    /// Its size, for logs that do not show it. A tool that older versions lack has none.
    #[serde(default)]
    pub tokens: u64,
    /// The list of agents goes with it.
    #[serde(default)]
    pub has_agents: bool,
    pub off: Switch,
}

/// One value in a host's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub place: Vec<String>,
    pub value: Value,
    /// The value is one more in the list at that place.
    pub is_element: bool,
}

impl HostKind {
    pub fn levers(self) -> Option<&'static Levers> {
        static ALL: LazyLock<HashMap<HostKind, Levers>> = LazyLock::new(|| {
            toml::from_str(include_str!("levers.toml")).expect("the table is valid")
        });
        ALL.get(&self)
    }
}

impl Levers {
    /// The setting that makes the host ignore `key` in the user's files, if that is on.
    pub fn lock_on(&self, key: &str, setup: &Setup) -> Option<&String> {
        self.locks
            .get(key)
            .filter(|lock| setup.setting(&format!("/{lock}")).is_some_and(|it| *it == true))
    }
}

impl Dial {
    pub fn at(&self, tokens: u64) -> Setting {
        let number = (tokens + self.offset) as f64 * self.a_token.unwrap_or(1.0);
        let value = match () {
            () if self.is_text => json!(number.round().to_string()),
            () if number < 1.0 => json!((number * 1000.0).round() / 1000.0),
            () => json!(number.round() as u64),
        };
        Setting { place: self.place.clone(), value, is_element: false }
    }

    /// In tokens, if the host's settings have it.
    pub fn now(&self, setup: &Setup) -> Option<u64> {
        let of_value = |value: &Value| {
            value
                .as_f64()
                .or_else(|| value.as_str()?.parse().ok())
                .filter(|number| *number >= self.floor)
        };
        let of_variable =
            self.variable.as_ref().and_then(|name| setup.variable(name)?.parse::<f64>().ok());
        let of_models =
            self.by_model(setup).filter_map(|(_, value)| of_value(value)).reduce(f64::max);
        let number = (of_variable.map(|number| number.max(self.floor)).or(of_models))
            .or_else(|| of_value(setup.setting(&pointer(&self.place))?))?;
        ((number / self.a_token.unwrap_or(1.0)).round() as u64).checked_sub(self.offset)
    }

    /// The values that override it for one model, each with its dotted key.
    pub fn by_model<'a>(&'a self, setup: &'a Setup) -> impl Iterator<Item = (String, &'a Value)> {
        self.by_model.iter().flat_map(move |key| {
            let models =
                setup.layers.iter().filter_map(move |it| it.settings[key].as_object()).flatten();
            models.filter_map(move |(model, settings)| {
                Some((
                    format!("{key}.{model}.{}", self.place.join(".")),
                    settings.pointer(&pointer(&self.place))?,
                ))
            })
        })
    }
}

impl Switch {
    pub fn of(&self, name: &str) -> Setting {
        self.within("", &[name])
    }

    pub fn within(&self, server: &str, names: &[&str]) -> Setting {
        let fill = |text: &str| {
            let pieces = text.split("{name}").map(|piece| piece.replace("{server}", server));
            Vec::from_iter(pieces).join(names.first().unwrap_or(&""))
        };
        let filled = |value: &Value| match value.as_str() {
            Some("{names}") => json!(names),
            Some(text) => json!(fill(text)),
            None => value.clone(),
        };
        let value = match self.element.as_ref().or(self.value.as_ref()).unwrap_or(&Value::Null) {
            Value::Object(members) => members.iter().map(|(key, it)| (key, filled(it))).collect(),
            other => filled(other),
        };
        Setting {
            place: self.place.iter().map(|it| fill(it)).collect(),
            value,
            is_element: self.element.is_some(),
        }
    }
}

impl OwnTool {
    pub fn is_named(&self, name: &str) -> bool {
        self.calls.iter().any(|it| {
            name.strip_prefix(it).is_some_and(|rest| rest.is_empty() || rest.starts_with("__"))
        })
    }
}

impl Setting {
    pub fn pointer(&self) -> String {
        pointer(&self.place)
    }

    pub fn is_in_force(&self, setup: &Setup) -> bool {
        let pointer = self.pointer();
        match self.is_element {
            true => setup
                .settings_at(&pointer)
                .filter_map(Value::as_array)
                .any(|it| it.contains(&self.value)),
            false => setup.setting(&pointer) == Some(&self.value),
        }
    }
}

fn pointer(place: &[String]) -> String {
    place
        .iter()
        .flat_map(|key| ["/".to_owned(), key.replace('~', "~0").replace('/', "~1")])
        .collect()
}
