//! What a host is shown: the servers' offers, merged under distinct names, in the chosen mode.

mod approvals;
mod arguments;
mod auto;
mod cost;
mod directory;
mod discovery;
mod facts;
mod fitting;
mod instructions;
mod lists;
mod meta_tool;
mod meta_tools;
mod resource_index;
mod script_names;
mod tool;
mod tool_rulings;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

pub use approvals::{Departure, DepartureKind};
pub use arguments::unknown_keys;
pub use discovery::Answer;
pub use fitting::Fitted;
pub use instructions::Instructions;
pub use lists::{alias, merge, resolve_alias};
pub use meta_tool::MetaTool;
pub use script_names::script_path;
pub use tool::{Cut, Exposure, Tool};

use crate::account::auto::Favourite;
use crate::account::{CallKind, Target};
use crate::hosts::profiles::{HostProfile, ListSize};
use crate::mcp::protocol::{Era, Json};
use crate::model::tokens::Tokenizer;
use crate::settings::config::{Mode, Presentation};
use crate::tools::catalog::search::Index;
use crate::tools::catalog::{Catalog, ListKind, Ruleset, names};
use crate::tools::skills::Library;

/// One server's part, as of now.
#[derive(Clone, Debug)]
pub struct Offer {
    pub name: String,
    /// Absent when it is the only server.
    pub prefix: Option<String>,
    pub ruleset: Arc<Ruleset>,
    pub catalog: Option<Arc<Catalog>>,
    /// Of all servers, for `auto` to choose from.
    pub favourites: Arc<[Favourite]>,
    /// Those of its tools that `auto` chose to list in full.
    pinned: BTreeSet<String>,
}

/// All else that a surface depends on. Nothing that a model does is among it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub presentation: Presentation,
    /// The mode holds for every server, whatever their own settings.
    pub is_forced: bool,
    /// What the host would get without ctxtax: not even standing filters apply.
    pub is_baseline: bool,
    pub host: Era,
    pub profile: Option<HostProfile>,
    /// The host knows the one server by the name that it has here.
    pub has_own_key: bool,
    pub tokenizer: Tokenizer,
}

/// The tool list, and the way back from each name.
#[derive(Debug)]
pub struct Surface {
    pub offers: Vec<Offer>,
    pub skills: Arc<Library>,
    pub view: View,
    /// Each server's, with `auto` resolved.
    pub modes: Vec<Mode>,
    /// Why `auto` chose them.
    pub reason: Option<String>,
    /// Disabled ones too.
    pub tools: Vec<Tool>,
    pub meta_tools: Vec<(MetaTool, Json)>,
    /// The array that `tools/list` answers with.
    pub listed: Json,
    enabled_by_name: HashMap<String, usize>,
    index: OnceLock<Index>,
}

impl Offer {
    /// Offers under the names that a proxy would give them.
    pub fn all(servers: Vec<(String, Arc<Ruleset>, Option<Arc<Catalog>>)>) -> Vec<Self> {
        let prefixes = names::prefixes(servers.iter().map(|(name, ..)| name.as_str()));
        let is_merged = servers.len() > 1;
        servers
            .into_iter()
            .zip(prefixes)
            .map(|((name, ruleset, catalog), prefix)| Self {
                name,
                prefix: is_merged.then_some(prefix),
                ruleset,
                catalog,
                favourites: Arc::default(),
                pinned: BTreeSet::new(),
            })
            .collect()
    }

    pub fn served_name(&self, name: &str) -> String {
        let longest = self.ruleset.longest_name;
        match &self.prefix {
            Some(prefix) => names::qualified_within(prefix, name, longest),
            None => names::within(name, longest),
        }
    }

    /// What the model calls this server.
    fn label(&self) -> &str {
        self.prefix.as_ref().unwrap_or(&self.name)
    }
}

impl View {
    pub fn new(presentation: Presentation, host: Era, tokenizer: Tokenizer) -> Self {
        Self {
            presentation,
            is_forced: false,
            is_baseline: false,
            host,
            profile: None,
            has_own_key: false,
            tokenizer,
        }
    }

    #[must_use]
    pub fn baseline(self) -> Self {
        let presentation = Presentation { compact: false, filter: false, ..self.presentation };
        Self { presentation, is_baseline: true, ..self }.forcing(Mode::AlwaysOn)
    }

    /// For a result that no rule speaks of.
    pub fn default_cut(&self) -> Option<Cut> {
        self.presentation
            .filter
            .then_some(Cut { budget: self.presentation.result_budget, filter: None })
    }

    /// The same, with every server in one mode.
    #[must_use]
    pub fn forcing(self, mode: Mode) -> Self {
        Self { presentation: Presentation { mode, ..self.presentation }, is_forced: true, ..self }
    }
}

impl Surface {
    pub fn new(offers: Vec<Offer>, view: View) -> Self {
        Self::with_skills(offers, Arc::default(), view)
    }

    #[must_use]
    pub fn seen_as(&self, view: View) -> Self {
        Self::with_skills(self.offers.clone(), self.skills.clone(), view)
    }

    pub fn with_skills(offers: Vec<Offer>, skills: Arc<Library>, view: View) -> Self {
        let wanted: Vec<_> = offers
            .iter()
            .map(|offer| {
                offer.ruleset.mode.filter(|_| !view.is_forced).unwrap_or(view.presentation.mode)
            })
            .collect();
        if wanted.contains(&Mode::Auto) {
            auto::choose(&offers, &skills, view, &wanted)
        } else {
            Self::in_modes(offers, skills, view, wanted)
        }
    }

    fn in_modes(offers: Vec<Offer>, skills: Arc<Library>, view: View, modes: Vec<Mode>) -> Self {
        let (mut tools, mut enabled_by_name) = (Vec::new(), HashMap::new());
        let in_use = MetaTool::in_use(&offers, &skills, &modes, &view);
        for (server, offer) in offers.iter().enumerate() {
            let Some(catalog) = &offer.catalog else { continue };
            for item in catalog.items(ListKind::Tools) {
                let mut tool = Tool::new(
                    server,
                    offer,
                    item,
                    catalog.identity.era,
                    modes[server],
                    &view,
                    &in_use,
                );
                // A server can take a name twice only by imitating the digest in a shortened one.
                if enabled_by_name.contains_key(&tool.served_name) {
                    tool.exposure = Exposure::Disabled;
                }
                if tool.is_enabled() {
                    enabled_by_name.insert(tool.served_name.clone(), tools.len());
                }
                tools.push(tool);
            }
        }
        let meta_tools = meta_tools::definitions(&in_use, &offers, &skills, &modes, &tools, &view);
        let in_full = tools
            .iter()
            .filter(|tool| tool.exposure == Exposure::Listed)
            .map(|tool| &tool.definition);
        let listed =
            Json::array(meta_tools.iter().map(|(_, definition)| definition).chain(in_full));
        let profile = view.profile.map(|profile| {
            profile.facing(ListSize { bytes: listed.byte_len(), tools: listed.elements().len() })
        });
        Self {
            offers,
            skills,
            view: View { profile, ..view },
            modes,
            reason: None,
            tools,
            meta_tools,
            listed,
            enabled_by_name,
            index: OnceLock::new(),
        }
    }

    /// The enabled tool of that served name. Every route to a tool goes through here.
    pub fn tool(&self, served_name: &str) -> Option<&Tool> {
        self.enabled_by_name.get(served_name).map(|&index| &self.tools[index])
    }

    /// An MCP App calls its server's tools by their own names, since it knows of no prefix.
    pub fn tool_of_app(&self, own_name: &str) -> Option<&Tool> {
        let has_app = |server| {
            self.tools.iter().any(|tool| tool.server == server && tool.app_uri().is_some())
        };
        self.only_tool(|tool| tool.name == own_name && has_app(tool.server))
    }

    pub fn depends_on_apps(&self) -> bool {
        self.tools.iter().any(|tool| self.modes[tool.server] != Mode::AlwaysOn && tool.feeds_app())
    }

    /// A disabled tool still makes a name ambiguous, or disabling it would redirect its calls.
    fn only_tool(&self, matches: impl Fn(&Tool) -> bool) -> Option<&Tool> {
        let mut candidates = self.tools.iter().filter(|tool| matches(tool));
        candidates.next().filter(|tool| tool.is_enabled() && candidates.next().is_none())
    }

    pub fn target_of(&self, tool: &Tool) -> Target {
        Target::new(&self.offers[tool.server].name, CallKind::Tool, &tool.name)
    }

    pub fn meta_tool(&self, name: &str) -> Option<MetaTool> {
        self.meta_tools.iter().map(|(tool, _)| *tool).find(|tool| tool.name() == name)
    }

    /// One mode's name, or `mixed`.
    pub fn mode_name(&self) -> &'static str {
        match self.modes.split_first() {
            Some((first, rest)) if rest.iter().all(|mode| mode == first) => first.name(),
            Some(_) => "mixed",
            None => Mode::AlwaysOn.name(),
        }
    }
}
