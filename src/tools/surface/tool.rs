//! One tool as it is served.

use std::sync::atomic::AtomicBool;

use super::tool_rulings::ToolRulings;
use super::{MetaTool, Offer, View};
use crate::account::Holding;
use crate::hosts::files::{Claim, Ruling};
use crate::mcp::protocol::{Era, Json, tool_for_host};
use crate::mcp::schema::compacted;
use crate::settings::config::{Filter, Mode, ResultRule};
use crate::tools::catalog::{Item, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    Listed,
    /// Reached through the meta-tools.
    Deferred,
    /// Only an MCP App may use it, and this host shows none.
    Unlisted,
    Disabled,
}

/// What is done to a result on its way to the model.
#[derive(Clone, Debug)]
pub struct Cut {
    pub budget: u64,
    pub filter: Option<Filter>,
}

#[derive(Debug)]
pub struct Tool {
    /// An index into the offers.
    pub server: usize,
    /// The server's own name for it.
    pub name: String,
    pub served_name: String,
    pub exposure: Exposure,
    /// Under its served name.
    pub definition: Json,
    /// False if only an MCP App may use it.
    pub is_for_model: bool,
    pub is_read_only: bool,
    /// It stays listed in a lean mode.
    pub is_pinned: bool,
    pub needs_confirmation: bool,
    /// `None` unless its host's entry was wrapped.
    pub rulings: Option<ToolRulings>,
    pub holding: Holding,
    /// `None` if its results pass whole.
    pub cut: Option<Cut>,
    /// A check of its arguments has run out of time, so later calls do not wait for one.
    pub is_slow_to_check: AtomicBool,
}

impl Tool {
    pub(super) fn new(
        server: usize,
        offer: &Offer,
        item: &Item,
        era: Era,
        mode: Mode,
        view: &View,
        meta_tools: &[MetaTool],
    ) -> Self {
        let (ruleset, mut served_name) = (&offer.ruleset, offer.served_name(&item.key));
        let is_name_free = meta_tools.iter().all(|meta| meta.name() != served_name);
        // With no `call_tool` to reach it by, it needs another name.
        if !is_name_free && mode == Mode::AlwaysOn {
            served_name =
                names::qualified(&names::prefixes([offer.name.as_str()].into_iter())[0], &item.key);
        }
        let renamed = if served_name != item.key {
            item.raw.with_string("name", &served_name)
        } else {
            item.raw.clone()
        };
        let definition = tool_for_host(&renamed, era, view.host);
        let member = |path: &[&str]| {
            definition.mentions(path[path.len() - 1]).then(|| definition.at(path)).flatten()
        };
        let audiences: Option<Vec<String>> =
            member(&["_meta", "ui", "visibility"]).and_then(|audiences| audiences.decode());
        // Only the host can start a call as a task, so it has to see the tool.
        let must_be_task = member(&["execution", "taskSupport"])
            .and_then(|support| support.as_string())
            .as_deref()
            == Some("required");
        let claim = Claim::of(&definition);
        let approvals = ruleset.approvals.as_ref().filter(|_| !view.is_baseline);
        let rulings = approvals.map(|it| ToolRulings::new(it, &item.key, &served_name, claim));
        let mut tool = Self {
            rulings,
            server,
            name: item.key.clone(),
            exposure: Exposure::Listed,
            is_for_model: audiences
                .is_none_or(|audiences| audiences.iter().any(|audience| audience == "model")),
            is_read_only: ruleset.is_read_only(
                &item.key,
                member(&["annotations", "readOnlyHint"]).is_some_and(|hint| hint.is_true()),
            ),
            needs_confirmation: ruleset.confirms(&item.key),
            definition: if view.presentation.compact {
                compacted(&definition)
            } else {
                definition.clone()
            },
            is_pinned: false,
            holding: Holding::Usual,
            cut: None,
            is_slow_to_check: AtomicBool::new(false),
            served_name,
        };
        let feeds_app = tool.feeds_app();
        let serves_app = view.presentation.apps && feeds_app;

        let is_ruled_apart =
            mode != Mode::AlwaysOn && !tool.is_ruled_like(MetaTool::calling_in(mode), offer);
        // A host that goes by annotations treats `call_readonly_tool` as it treats such a tool.
        let is_ruled_as_read_only = is_ruled_apart
            && claim == Claim::ReadOnly
            && mode != Mode::Code
            && tool.is_ruled_like(MetaTool::CallReadOnly, offer);
        tool.is_read_only |= is_ruled_as_read_only;
        tool.is_pinned = is_name_free
            && (serves_app
                || (is_ruled_apart && !is_ruled_as_read_only)
                || must_be_task
                || ruleset.pins(&item.key)
                || offer.pinned.contains(&item.key));
        tool.exposure = match mode {
            _ if !ruleset.enables(&item.key) => Exposure::Disabled,
            // The host's own rule no longer reaches it.
            _ if rulings.is_some_and(|it| {
                it.own == Ruling::Refused && (mode != Mode::AlwaysOn || it.listed != it.own)
            }) =>
            {
                Exposure::Disabled
            }
            Mode::AlwaysOn => Exposure::Listed,
            _ if tool.is_pinned => Exposure::Listed,
            _ if tool.is_for_model => Exposure::Deferred,
            _ => Exposure::Unlisted,
        };
        (tool.holding, tool.cut) = match ruleset.result_rule(&item.key) {
            _ if feeds_app || view.is_baseline || !tool.can_be_held(offer) => {
                (Holding::Never, None)
            }
            Some(ResultRule::Whole) => (Holding::Never, None),
            Some(ResultRule::Cut { budget, filter }) => {
                let budget = budget.unwrap_or(view.presentation.result_budget);
                (Holding::Above(budget), Some(Cut { budget, filter: filter.clone() }))
            }
            None => (Holding::Usual, view.default_cut()),
        };
        // A host refuses a result that lacks the structured content which this promises.
        if tool.cut.is_some() && tool.exposure == Exposure::Listed {
            tool.definition = tool.definition.without(&["outputSchema"]);
        }
        tool
    }

    pub fn is_enabled(&self) -> bool {
        self.exposure != Exposure::Disabled
    }

    /// Whether the meta-tools find, describe and call it.
    pub(super) fn is_discoverable(&self) -> bool {
        self.is_enabled() && self.is_for_model
    }

    pub(super) fn feeds_app(&self) -> bool {
        !self.is_for_model || self.app_uri().is_some()
    }

    /// The resource that shows this tool's results, if it feeds an MCP App or one of OpenAI's widgets.
    pub fn app_uri(&self) -> Option<String> {
        let meta =
            self.definition.mentions("\"_meta\"").then(|| self.definition.get("_meta"))??;
        let flat =
            || ["ui/resourceUri", "openai/outputTemplate"].iter().find_map(|it| meta.get(it));
        meta.at(&["ui", "resourceUri"]).or_else(flat)?.as_string()
    }
}
