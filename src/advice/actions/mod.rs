//! The one advisor: the few changes that would have lowered the bill most, over all hosts.
//!
//! Each candidate is priced by replaying the host's conversations under it, against how the host is set now.

mod habits;
mod outcome;
mod pace;
pub mod records;
mod servers;
mod settings;
mod unused;
mod work;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
pub use outcome::Outcome;
use pace::Pace;
use records::{Offer, Records};
use serde::Serialize;
use serde_json::{Value, json};
pub use settings::{Knob, Notch};
use work::{Candidate, Effect, Means, Work};

use crate::account::{Case, DefinitionsFrom, Plan, Turn};
use crate::advice::advise::MODEL_ERROR;
use crate::hosts::change::{Change, Reach};
use crate::hosts::files::{Environment, HostKind, Setup, to_toml};
use crate::hosts::levers::{Cases, Lever, Setting};
use crate::ledger::store::Ledger;
use crate::model::prices::Prices;
use crate::plumbing::calendar::Zone;
use crate::plumbing::text::{dollars, share};
use crate::plumbing::time::{Timestamp, USUAL_DAYS, start_of_days};
use crate::query::Report;

const MOST_OF_A_HOST: usize = 5;
/// A change must save these shares of its host's bill and of the whole, and this many dollars, to be worth making.
const LEAST_SHARE: f64 = 0.01;
const LEAST_SHARE_OF_ALL: f64 = 0.0025;
const LEAST_USD: f64 = 0.01;
/// A replay cannot be surer than this share of a saving, since a host's timing differs a little from ours.
const LEAST_DOUBT: f64 = 0.1;
/// Nor than this, where a catalogue stands in for definitions that no request has shown.
const CATALOGUE_DOUBT: f64 = 0.35;

#[derive(Default, Serialize)]
pub struct Actions {
    /// The best first. Those of hosts whose bill is only modelled come after the others.
    pub actions: Vec<Action>,
    /// What all of them save together, which is less than their sum.
    pub together: Saving,
    /// Of the conversations that were replayed.
    #[serde(skip)]
    pub bill: f64,
}

#[derive(Clone, Serialize)]
pub struct Action {
    pub id: String,
    pub title: String,
    pub host: HostKind,
    #[serde(flatten)]
    pub saving: Saving,
    pub assumes: String,
    /// Empty if only the user can make the change.
    pub command: String,
    /// For an administrator who wants it on every machine.
    pub managed: Option<ManagedLines>,
    #[serde(skip)]
    offer: Option<Offer>,
    #[serde(skip)]
    rank: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, serde::Deserialize)]
pub struct Saving {
    pub saves_usd: f64,
    pub low_usd: f64,
    pub high_usd: f64,
}

#[derive(Clone, Serialize)]
pub struct ManagedLines {
    pub file: &'static str,
    pub text: String,
}

/// Whose work is advised on.
#[derive(Clone, Copy)]
pub enum Whose<'a> {
    /// The user's, whose files say how each host is set now.
    Own(&'a Environment),
    Others,
}

/// What is advised on unless the user says: the days that `audit` shows, or all time if those have no bill.
pub fn usual_period(ledger: &mut Ledger) -> Result<Option<Range<Timestamp>>> {
    let lately = start_of_days(USUAL_DAYS, Timestamp::now(), &Zone::default());
    Ok(ledger
        .observed_span()?
        .filter(|span| *span.end() >= lately)
        .map(|_| lately..Timestamp::LAST))
}

impl Actions {
    pub fn new(report: &Report, prices: &Prices, whose: Whose, only: Option<HostKind>) -> Self {
        let applied = match whose {
            Whose::Own(_) => Records::read_or_warn().applied,
            Whose::Others => Vec::new(),
        };
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for conversation in &report.conversations {
            let host = HostKind::calling_itself(&conversation.host)
                .filter(|host| only.is_none_or(|it| it == *host));
            host.into_iter().for_each(|host| {
                by_host.entry(host as usize).or_default().push((host, &**conversation))
            });
        }
        let whole_bill: f64 = by_host
            .values()
            .flatten()
            .filter(|(_, it)| it.turn_source.has_usage())
            .filter_map(|(_, it)| it.cost.total_usd)
            .sum();
        let (mut all, mut modelled) = (Self::default(), Vec::new());
        for mut conversations in by_host.into_values() {
            if conversations.iter().any(|(_, it)| it.turn_source.has_usage()) {
                conversations.retain(|(_, it)| it.turn_source.has_usage());
            }
            let host = conversations[0].0;
            let setup = match whose {
                Whose::Own(environment) => Setup::find(host, environment),
                Whose::Others => Setup::default(),
            };
            let now = settings::now(host, &setup);
            let work = Work::new(
                host,
                setup,
                now,
                conversations.into_iter().map(|(_, it)| it).collect(),
                prices,
            );
            let mut candidates = candidates(&work);
            candidates.retain(|it| !matches!(&it.means, Means::Change(change) if applied.iter().any(|it| it.change.rivals(change) && it.stands(&work.setup))));
            let least = LEAST_USD.max(work.bill * LEAST_SHARE).max(whole_bill * LEAST_SHARE_OF_ALL);
            let (actions, together) = choose(&work, candidates, least, whose);
            if work.is_billed() { &mut all.actions } else { &mut modelled }.extend(actions);
            all.together = all.together.and(together);
            all.bill += work.bill;
        }
        for actions in [&mut all.actions, &mut modelled] {
            actions.sort_by(|one, other| other.rank.total_cmp(&one.rank));
        }
        all.actions.extend(modelled);
        if matches!(whose, Whose::Own(_)) {
            all.remember();
        }
        all
    }

    /// So that `apply` knows each id, and what was predicted of it.
    fn remember(&self) {
        let offers = Vec::from_iter(self.actions.iter().filter_map(|it| it.offer.clone()));
        if let Err(error) = Records::offer(offers) {
            tracing::warn!("`ctxtax apply` may not know these actions: {error:#}");
        }
    }

    pub fn conclusion(&self) -> String {
        let Saving { saves_usd, low_usd, high_usd } = self.together;
        let which = match self.actions.len() {
            1 => "That is".to_owned(),
            2 => "Both together save".to_owned(),
            count => format!("All {count} together save"),
        };
        format!(
            "{which} about {} ({} to {}), or {} of the bill.",
            dollars(saves_usd),
            dollars(low_usd),
            dollars(high_usd),
            share(saves_usd, self.bill)
        )
    }
}

fn candidates(work: &Work) -> Vec<Candidate> {
    let mut all = Vec::new();
    if let Some(levers) = work.host.levers().filter(|_| work.is_billed()) {
        all.extend(settings::candidates(work, levers));
        all.extend(unused::candidate(work, levers).filter(|_| work.knows_calls()));
        all.extend(habits::candidates(work));
    }
    // No change to MCP can save more than MCP costs.
    if work.conversations.iter().filter_map(|it| it.cost.usd).sum::<f64>()
        >= work.bill * LEAST_SHARE
        && work.knows_calls()
    {
        all.extend(servers::candidates(work));
    }
    all
}

/// Those that are worth making by themselves, and still worth it after the better ones. Gives their joint saving too.
fn choose(
    work: &Work,
    candidates: Vec<Candidate>,
    least: f64,
    whose: Whose,
) -> (Vec<Action>, Saving) {
    let mut all =
        Vec::from_iter(candidates.into_iter().map(|it| (Action::new(work, &it, whose), it.effect)));
    all.retain(|(action, _)| action.saving.saves_usd >= least && action.saving.leans_to_gain());
    all.sort_by(|(one, _), (other, _)| {
        one.is_proxy().cmp(&other.is_proxy()).then(other.rank.total_cmp(&one.rank))
    });
    let (mut chosen, mut joint, mut saved) = (Vec::<Action>::new(), Effect::default(), 0.0);
    for (action, effect) in all {
        let wider = joint.and(&effect);
        let saving =
            if chosen.is_empty() { action.saving.saves_usd } else { work.likely_saving(&wider) };
        // Beside settings that cut MCP's part, a proxy has to gain more than its own doubt.
        let doubt = if action.is_proxy() && joint.plan.is_some() {
            action.saving.saves_usd - action.saving.low_usd
        } else {
            0.0
        };
        if saving - saved >= doubt.max(least / 2.0)
            && (chosen.len() < MOST_OF_A_HOST || action.is_proxy())
        {
            (joint, saved) = (wider, saving);
            chosen.push(action);
        }
    }
    let together = if chosen.is_empty() { Saving::default() } else { Saving::of(work, &joint) };
    (chosen, together)
}

impl Saving {
    fn of(work: &Work, effect: &Effect) -> Self {
        Self::around(work.savings(effect), effect.plan.as_ref(), work.turns())
    }

    /// Widens the `cases` of a replay of these turns, under this plan, by what a replay cannot know.
    pub fn around<'a>(
        cases: Cases<f64>,
        plan: Option<&Plan>,
        turns: impl Iterator<Item = &'a Turn> + Clone,
    ) -> Self {
        let middle = Case::Middle.of(cases);
        let bill: f64 = turns.clone().filter_map(|turn| turn.total_usd).sum();
        let of_plan = match plan.is_some_and(|it| it.mode.is_some() || it.filter.is_some()) {
            true => {
                MODEL_ERROR
                    * (bill - middle)
                        .min(2.0 * turns.clone().filter_map(|turn| turn.usd).sum::<f64>())
            }
            false => 0.0,
        };
        let is_guessed = |turn: &Turn| {
            turn.observed
                .as_ref()
                .is_some_and(|it| it.definitions_from == DefinitionsFrom::Catalogue)
        };
        let least_doubt = if plan.is_some() && turns.into_iter().any(is_guessed) {
            CATALOGUE_DOUBT
        } else {
            LEAST_DOUBT
        };
        let doubt = of_plan.max(least_doubt * middle.abs());
        Self {
            saves_usd: middle,
            low_usd: Case::Low.of(cases).min(middle - doubt),
            high_usd: (Case::High.of(cases).max(middle) + doubt).min(bill),
        }
    }

    /// With the middle case counted twice.
    fn leans_to_gain(self) -> bool {
        self.low_usd + 2.0 * self.saves_usd + self.high_usd > 0.0
    }

    fn and(self, more: Self) -> Self {
        Self {
            saves_usd: self.saves_usd + more.saves_usd,
            low_usd: self.low_usd + more.low_usd,
            high_usd: self.high_usd + more.high_usd,
        }
    }
}

impl Action {
    fn new(work: &Work, candidate: &Candidate, whose: Whose) -> Self {
        let (host, saving) = (work.host, Saving::of(work, &candidate.effect));
        let mut action = Self {
            id: String::new(),
            title: candidate.title.clone(),
            host,
            saving,
            assumes: candidate.assumes.clone(),
            command: String::new(),
            managed: None,
            offer: None,
            // A setting comes before a proxy or a habit that may save no more.
            rank: saving.low_usd,
        };
        let change = match &candidate.means {
            Means::Advice(name) => return Self { id: format!("{}.{name}", host.name()), ..action },
            Means::Change(change) => change,
        };
        (action.id, action.command) = (change.id(), format!("ctxtax apply {}", change.id()));
        action.offer = Some(Offer {
            change: change.clone(),
            title: action.title.clone(),
            replaced: change.replaced(&work.setup),
            saving,
            bill_usd: work.bill,
            before: Pace::of(&work.conversations, ..),
        });
        if change.lever != Lever::Proxy {
            (action.rank, action.managed) =
                (saving.saves_usd, ManagedLines::of(change, &work.setup));
        }
        if change.lever != Lever::Proxy
            && matches!(whose, Whose::Own(_))
            && let Err(why) = change.edits(&work.setup, Reach::User)
        {
            match change.edits(&work.setup, Reach::Shared) {
                Ok(_) => action.command += " --shared",
                Err(_) => {
                    (action.command, action.title) =
                        (String::new(), format!("{} ({why})", action.title))
                }
            }
        }
        // `apply` learns what a digest stands for only from the user's own advice.
        if matches!(whose, Whose::Others) {
            action.command = format!(
                "ctxtax apply {}",
                shlex::try_quote(&change.whole_id()).unwrap_or_default()
            );
        }
        action
    }

    fn is_proxy(&self) -> bool {
        self.offer.as_ref().is_some_and(|it| it.change.lever == Lever::Proxy)
    }

    pub fn headline(&self) -> String {
        let Saving { saves_usd, low_usd, high_usd } = self.saving;
        format!(
            "Save about {} ({} to {}). {}.",
            dollars(saves_usd),
            dollars(low_usd),
            dollars(high_usd),
            self.title
        )
    }
}

impl ManagedLines {
    fn of(change: &Change, setup: &Setup) -> Option<Self> {
        let (file, mut whole) = (change.host.levers()?.managed_file.as_str(), json!({}));
        for Setting { place, value, is_element } in change.settings(setup).ok()? {
            let slot = place.iter().fold(&mut whole, |object, key| &mut object[key]);
            *slot = match (is_element, slot.take()) {
                (true, Value::Array(earlier)) => earlier.into_iter().chain([value]).collect(),
                (true, _) => json!([value]),
                (false, _) => value,
            };
        }
        let is_toml = std::path::Path::new(file).extension().is_some_and(|it| it == "toml");
        Some(Self {
            file,
            text: if is_toml {
                to_toml(whole).ok()?.trim_end().to_owned()
            } else {
                whole.to_string()
            },
        })
    }
}

impl std::fmt::Display for Actions {
    /// The alternate form also has the lines for managed files.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        use crate::plumbing::text::printable;
        if self.actions.is_empty() {
            return writeln!(out, "No change would have saved 1% of a host's bill.");
        }
        writeln!(out, "What to do")?;
        for (number, action) in (1..).zip(&self.actions) {
            writeln!(
                out,
                " {number}. {}\n    It assumes that {}.",
                printable(&action.headline()),
                action.assumes
            )?;
            match action.managed.as_ref().filter(|_| out.alternate()) {
                Some(ManagedLines { file, text }) => {
                    writeln!(out, "    In {file}:")?;
                    text.lines().try_for_each(|line| writeln!(out, "      {}", printable(line)))?;
                }
                None if action.command.is_empty() => {}
                None => writeln!(out, "      {}", action.command)?,
            }
        }
        writeln!(out, " {}", self.conclusion())
    }
}
