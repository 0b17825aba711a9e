//! What a server offers, under which names, and what of it is allowed. No I/O.

pub mod names;
mod ruleset;
mod saved;
pub mod search;
mod signature;
mod typescript;

use std::collections::HashSet;
use std::sync::Arc;

pub use ruleset::{Ruleset, ToolCount};
pub use saved::SavedCatalog;
use serde::{Deserialize, Serialize};
pub use signature::{Detail, Required, required, resolved, signature};
pub use typescript::declaration;

use crate::mcp::protocol::{Era, Json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

/// One entry of a list, exactly as its server sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Its name, URI or URI template.
    pub key: String,
    pub raw: Json,
}

/// Every page of one list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub items: Vec<Item>,
    /// The first page without its items and cursor: `_meta`, cache hints, unknown fields.
    pub envelope: Json,
}

/// How a server introduced itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub era: Era,
    pub revision: String,
    /// The result of `initialize` or `server/discover`.
    pub result: Json,
}

/// A snapshot of one server's offer. Lists that nobody asked for yet are absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    pub identity: Identity,
    lists: [Option<Arc<Listing>>; 4],
}

impl ListKind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn from_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
        }
    }

    /// The member of a page that holds the items.
    pub fn field(self) -> &'static str {
        match self {
            Self::Templates => "resourceTemplates",
            _ => self.capability(),
        }
    }

    /// The member of an item that identifies it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    pub fn changed_notification(self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
            Self::Resources | Self::Templates => "notifications/resources/list_changed",
        }
    }

    /// The flag of `subscriptions/listen` that asks for that notification.
    pub fn listen_flag(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Prompts => "promptsListChanged",
            Self::Resources | Self::Templates => "resourcesListChanged",
        }
    }
}

impl Listing {
    /// Joins pages. An item that repeats is kept once, and one without a key is left out; the
    /// second value counts the latter.
    pub fn from_pages(kind: ListKind, pages: &[Json]) -> (Self, usize) {
        let (mut items, mut seen, mut nameless) = (Vec::new(), HashSet::new(), 0);
        for raw in
            pages.iter().filter_map(|page| page.get(kind.field())).flat_map(|list| list.elements())
        {
            match raw.string(kind.key()) {
                Some(key) if seen.insert(key.clone()) => items.push(Item { key, raw }),
                Some(_) => {}
                None => nameless += 1,
            }
        }
        let first = pages.first().unwrap_or(const { &NO_PAGE });
        let envelope = first.with(kind.field(), &Json::array([])).without(&["nextCursor"]);
        (Self { items, envelope }, nameless)
    }
}

static NO_PAGE: Json = Json::EMPTY_OBJECT;

impl Identity {
    pub fn capabilities(&self) -> Json {
        self.result.get("capabilities").unwrap_or(Json::EMPTY_OBJECT)
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities().get(capability).is_some_and(|value| !value.is_null())
    }

    /// Whether a capability has a flag such as `listChanged` set.
    pub fn has_flag(&self, capability: &str, flag: &str) -> bool {
        self.capabilities().at(&[capability, flag]).is_some_and(|value| value.is_true())
    }

    pub fn instructions(&self) -> Option<String> {
        self.result.string("instructions").filter(|text| !text.is_empty())
    }

    pub fn server_info(&self) -> Option<Json> {
        use crate::mcp::protocol::meta;
        self.result.get("serverInfo").or_else(|| self.result.at(&[meta::KEY, meta::SERVER_INFO]))
    }
}

impl Catalog {
    pub fn new(identity: Identity) -> Self {
        Self { identity, lists: Default::default() }
    }

    pub fn list(&self, kind: ListKind) -> Option<&Arc<Listing>> {
        self.lists[kind as usize].as_ref()
    }

    pub fn items(&self, kind: ListKind) -> &[Item] {
        self.list(kind).map_or(&[], |listing| &listing.items)
    }

    pub fn set_list(&mut self, kind: ListKind, listing: Listing) {
        self.lists[kind as usize] = Some(Arc::new(listing));
    }
}
