//! Keeping each tool under the ruling that its host had for it.
//!
//! A host rules by the name that the model calls. So a tool goes behind a meta-tool only if the host
//! treats both alike, and otherwise stays listed, where the host's own rule reaches it. A route that is
//! laxer than the tool's ruling needs the user's confirmation.

use serde::{Deserialize, Serialize};

use super::tool_rulings::ToolRulings;
use super::{Exposure, MetaTool, Offer, Surface, Tool};
use crate::hosts::files::Ruling;
use crate::settings::config::Mode;

/// Some tools of one server that are not served as the settings say, or not ruled on as they were.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    pub server: String,
    pub tools: Vec<String>,
    pub kind: DepartureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DepartureKind {
    /// The host would ask about, or refuse, what it used to run.
    Stricter,
    /// The host would run unasked what it used to ask about, so the proxy asks or refuses.
    Laxer,
    /// They stay listed, as the host does not treat the calling meta-tool as it treats them.
    Listed,
    /// Their results pass whole, as the host would not let the model read a held one.
    Unfiltered,
}

impl Tool {
    /// Whether the host treats this meta-tool as it treated the tool.
    pub(super) fn is_ruled_like(&self, meta_tool: MetaTool, offer: &Offer) -> bool {
        let both = self.rulings.zip(offer.ruleset.approvals.as_ref());
        both.is_none_or(|(rulings, approvals)| meta_tool.ruling(approvals) == rulings.own)
    }

    /// A held result is of use only if reading it takes no more than the call did.
    pub(super) fn can_be_held(&self, offer: &Offer) -> bool {
        let both = self.rulings.zip(offer.ruleset.approvals.as_ref());
        both.is_none_or(|(rulings, approvals)| {
            MetaTool::QueryResult.ruling(approvals) <= rulings.own
        })
    }
}

impl Surface {
    /// Whether the host has asked less than it would have for the tool itself. `None` is a call by its listed name.
    pub fn is_laxer(&self, route: Option<MetaTool>, tool: &Tool) -> bool {
        let approvals = self.offers[tool.server].ruleset.approvals.as_ref();
        tool.rulings.zip(approvals).is_some_and(|(rulings, approvals)| {
            route.map_or(rulings.listed, |meta_tool| meta_tool.ruling(approvals)) < rulings.own
        })
    }

    /// For `doctor`.
    pub fn departures(&self) -> Vec<Departure> {
        let mut all = Vec::<Departure>::new();
        for tool in self.tools.iter().filter(|tool| self.is_offered(tool)) {
            let server = &self.offers[tool.server].name;
            for kind in self.departures_of(tool) {
                match all.iter_mut().find(|it| it.server == *server && it.kind == kind) {
                    Some(departure) => departure.tools.push(tool.name.clone()),
                    None => all.push(Departure {
                        server: server.clone(),
                        tools: vec![tool.name.clone()],
                        kind,
                    }),
                }
            }
        }
        all
    }

    fn departures_of(&self, tool: &Tool) -> Vec<DepartureKind> {
        let Some(ToolRulings { own, listed }) = tool.rulings.filter(|it| it.own != Ruling::Refused)
        else {
            return Vec::new();
        };
        let (offer, mode) = (&self.offers[tool.server], self.modes[tool.server]);
        let (is_listed, route) = (tool.exposure == Exposure::Listed, MetaTool::calling_in(mode));
        let kinds = [
            (is_listed && listed > own, DepartureKind::Stricter),
            (is_listed && listed < own, DepartureKind::Laxer),
            (
                is_listed && mode != Mode::AlwaysOn && !tool.is_ruled_like(route, offer),
                DepartureKind::Listed,
            ),
            (self.view.presentation.filter && !tool.can_be_held(offer), DepartureKind::Unfiltered),
        ];
        kinds.into_iter().filter(|(applies, _)| *applies).map(|(_, kind)| kind).collect()
    }
}
