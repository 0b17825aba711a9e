//! [`ServedNames`]: the names under which a proxy has listed its tools.

use dashmap::DashMap;

use crate::account::Target;
use crate::tools::surface::Surface;

/// With one server a name has no prefix, so only the proxy can tell a tap beside it which tools are MCP's.
#[derive(Debug, Default)]
pub struct ServedNames(DashMap<String, Target>);

impl ServedNames {
    pub(super) fn note(&self, surface: &Surface) {
        for tool in &surface.tools {
            self.0.insert(tool.served_name.clone(), surface.target_of(tool));
        }
        for (tool, _) in &surface.meta_tools {
            self.0.insert(tool.name().to_owned(), tool.target());
        }
    }

    pub fn target(&self, name: &str) -> Option<Target> {
        self.0.get(name).map(|target| target.clone())
    }
}
