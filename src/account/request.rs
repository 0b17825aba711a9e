//! What a provider charges one turn for.

use std::sync::Arc;

use super::SurfaceCost;
use crate::model::counting::Ratios;
use crate::model::usage::ProviderUsage;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelRequest {
    pub model: Option<Arc<str>>,
    pub usage: ProviderUsage,
    pub basis: Basis,
    /// The model's tokens to each of those in its turn's figures.
    pub ratios: Ratios,
    /// A cache holds only while this stays the same.
    pub(super) tool_list: ToolList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    /// The provider's own figures, or what a plan makes of them.
    #[default]
    Provider,
    /// Worked out from the tax.
    Assumed,
}

/// Enough of a tool list to see that it has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ToolList {
    tools: usize,
    tokens: u64,
}

impl ToolList {
    pub(super) fn of(surfaces: &[Arc<SurfaceCost>], more_tokens: i64) -> Self {
        // A host that defers puts what it loads after the cached part.
        let is_cached_apart = surfaces.iter().any(|surface| surface.host_defers);
        let tokens: u64 = surfaces.iter().map(|surface| surface.definitions).sum();
        Self {
            tools: surfaces.iter().map(|surface| surface.tools.len()).sum(),
            tokens: if is_cached_apart { 0 } else { tokens.saturating_add_signed(more_tokens) },
        }
    }
}
