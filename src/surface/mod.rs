//! What a host is shown: the servers' offers, merged under distinct names.

mod instructions;
mod lists;

use std::collections::HashMap;
use std::sync::Arc;

pub use instructions::Instructions;
pub use lists::{merge, resolve_alias};

use crate::catalog::{Catalog, ListKind, Policy, names};
use crate::protocol::{Era, Json};
use crate::servers::bridge;

/// One server's part, as of now.
#[derive(Clone, Debug)]
pub struct Offer {
    pub name: String,
    /// Absent when it is the only server.
    pub prefix: Option<String>,
    pub policy: Arc<Policy>,
    pub catalog: Option<Arc<Catalog>>,
}

/// The tool list, and the way back from each name in it.
#[derive(Debug)]
pub struct Surface {
    pub offers: Vec<Offer>,
    /// Disabled ones too.
    pub tools: Vec<Tool>,
    /// The array that `tools/list` answers with.
    pub listed: Json,
    enabled_by_name: HashMap<String, usize>,
}

#[derive(Debug)]
pub struct Tool {
    /// An index into the offers.
    pub server: usize,
    /// The server's own name for it.
    pub name: String,
    pub enabled: bool,
    /// Under its served name.
    pub definition: Json,
}

impl Offer {
    pub fn served_name(&self, name: &str) -> String {
        self.prefix
            .as_ref()
            .map_or_else(|| name.to_owned(), |prefix| names::qualified(prefix, name))
    }

    fn renamed(&self, item: &Json, name: &str) -> Json {
        if self.prefix.is_some() {
            item.with_string("name", &self.served_name(name))
        } else {
            item.clone()
        }
    }
}

impl Surface {
    pub fn new(offers: Vec<Offer>, host: Era) -> Self {
        let (mut tools, mut enabled_by_name) = (Vec::new(), HashMap::new());
        for (server, offer) in offers.iter().enumerate() {
            let Some(catalog) = &offer.catalog else { continue };
            for item in catalog.items(ListKind::Tools) {
                // A server can take a name twice only by imitating the digest in a shortened one.
                let served_name = offer.served_name(&item.key);
                let enabled =
                    offer.policy.enables(&item.key) && !enabled_by_name.contains_key(&served_name);
                if enabled {
                    enabled_by_name.insert(served_name, tools.len());
                }
                let definition = bridge::tool_for_host(
                    &offer.renamed(&item.raw, &item.key),
                    catalog.identity.era,
                    host,
                );
                tools.push(Tool { server, name: item.key.clone(), enabled, definition });
            }
        }
        let listed =
            Json::array(tools.iter().filter(|tool| tool.enabled).map(|tool| &tool.definition));
        Self { offers, tools, listed, enabled_by_name }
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
        let mut candidates = self
            .tools
            .iter()
            .filter(|tool| tool.enabled && tool.name == own_name && has_app(tool.server));
        candidates.next().filter(|_| candidates.next().is_none())
    }
}

impl Tool {
    /// The resource that shows this tool's results, if it feeds an MCP App.
    pub fn app_uri(&self) -> Option<String> {
        let meta =
            self.definition.mentions("resourceUri").then(|| self.definition.get("_meta"))??;
        meta.at(&["ui", "resourceUri"]).or_else(|| meta.get("ui/resourceUri"))?.as_string()
    }
}
