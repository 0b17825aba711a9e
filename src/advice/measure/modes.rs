//! What the proxy would serve in each mode, and what a usual task would then cost.

use std::sync::Arc;

use serde::Serialize;

use super::{Options, offers};
use crate::account::{Conversation, MAX_TURN, Plan, Tariff, Total, UsualTask, price};
use crate::mcp::protocol::Era;
use crate::proxy::gather::Gathered;
use crate::settings::config::{Mode, Presentation};
use crate::tools::skills::Library;
use crate::tools::surface::{Surface, View};

#[derive(Debug, Serialize)]
pub struct MeasuredMode {
    pub mode: Mode,
    pub compact: bool,
    /// Entries of `tools/list`.
    pub listed: u64,
    pub definitions: u64,
    pub instructions: u64,
    pub per_turn: u64,
    /// A modelled task of `--turns` turns that calls four tools, lookups included. `None` for a lean
    /// mode under a host that defers tools itself.
    pub task: Option<Total>,
    /// Why `auto` chose as it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

pub(super) fn modes(
    gathered: &[Gathered],
    skills: &Arc<Library>,
    options: Options,
    tariff: &Tariff,
) -> Vec<MeasuredMode> {
    let era = options.profile.map_or(Era::Legacy, |profile| profile.revision().era());
    let view = |compact| {
        let presentation = Presentation { compact, ..options.presentation };
        View { profile: options.profile, ..View::new(presentation, era, options.tokenizer) }
    };
    let surface = |view| Surface::with_skills(offers(gathered), skills.clone(), view);
    let task =
        UsualTask { turns: options.turns.min(MAX_TURN.into()) as usize, ..UsualTask::default() };
    let usual_with = |surface: &Surface| {
        Conversation::assumed(&[surface.current_facts()], task, tariff.assumptions("", None))
    };
    let usual = usual_with(&surface(view(false).forcing(Mode::AlwaysOn)));
    let measure = |(mode, compact): (Mode, bool)| {
        // Both always-on rows have the servers' own names and no filter, so that they differ by the schemas alone.
        let plain = View {
            presentation: Presentation { compact, filter: false, ..options.presentation },
            ..view(false).baseline()
        };
        let served = surface(if mode == Mode::AlwaysOn {
            plain.forcing(mode)
        } else {
            view(compact).forcing(mode)
        });
        let modes = served.offers.iter().map(|offer| offer.name.clone()).zip(served.modes.clone());
        let plan = Plan { modes: modes.collect(), compact: Some(compact), ..Plan::default() };
        let is_priced = !usual.host_defers() || served.modes.iter().all(|it| *it == Mode::AlwaysOn);
        let (definitions, instructions) = served.cost();
        MeasuredMode {
            mode,
            compact,
            listed: served.listed.elements().len() as u64,
            definitions,
            instructions,
            per_turn: definitions + instructions,
            task: is_priced.then(|| match mode {
                Mode::AlwaysOn => tariff.total(&usual_with(&served).turns),
                _ => tariff.total(&price(&usual, &plan)),
            }),
            reason: served.reason,
        }
    };
    let compact = options.presentation.compact;
    [
        (Mode::AlwaysOn, false),
        (Mode::AlwaysOn, true),
        (Mode::Deferred, compact),
        (Mode::Search, compact),
        (Mode::Auto, compact),
        (Mode::Code, compact),
    ]
    .map(measure)
    .into()
}
