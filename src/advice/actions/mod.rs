//! The one advisor: the few changes that would have lowered the bill most, over all hosts.
//!
//! Each candidate is priced by replaying the host's conversations under it, against how the host is set now.

mod facts;
mod habits;
mod outcome;
mod pace;
mod past;
pub mod records;
mod saving;
mod servers;
mod settings;
mod unused;
mod work;

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
pub use outcome::Outcome;
use pace::Pace;
use past::Past;
use records::{Applied, Offer, Records};
pub use saving::{Saving, Stake};
use serde::Serialize;
use serde_json::{Value, json};
pub use settings::{Knob, Notch};
use work::{Candidate, Effect, Means, Work};

use crate::account::Key;
use crate::hosts::change::{Change, Reach};
use crate::hosts::files::{Environment, HostKind, Setup, to_toml};
use crate::hosts::levers::{Lever, Setting};
use crate::ledger::store::Ledger;
use crate::model::prices::Prices;
use crate::plumbing::calendar::Zone;
use crate::plumbing::memo::Memo;
use crate::plumbing::text::{dollars, share};
use crate::plumbing::time::{Timestamp, USUAL_DAYS, start_of_days};
use crate::query::ConversationReport;
use crate::query::Report;

const MOST_OF_A_HOST: usize = 5;
/// A change must save these shares of its host's bill and of the whole, and this many dollars, to be worth making.
const LEAST_SHARE: f64 = 0.01;
const LEAST_SHARE_OF_ALL: f64 = 0.0025;
const LEAST_USD: f64 = 0.01;

#[derive(Default, Serialize)]
pub struct Actions {
    /// The best first. Those of hosts whose bill is only modelled come after the others.
    pub actions: Vec<Action>,
    /// What all of them save together, which is less than their sum.
    pub together: Saving,
    /// Of the conversations that were replayed.
    #[serde(skip)]
    pub bill: f64,
    /// What came of the changes that stand applied.
    #[serde(skip)]
    pub applied: Vec<Outcome>,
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
        Self::of(&Past::all(&report.conversations, prices, only), whose).offered(whose)
    }

    /// The same for the conversations and prices that have this `digest`. They are read only if the last call had others,
    /// or if the hosts' files now call for a replay that it did not make.
    pub fn recalled(
        digest: Key,
        prices: &Prices,
        whose: Whose,
        read: impl FnOnce() -> Result<Vec<Arc<ConversationReport>>>,
    ) -> Result<Self> {
        let memo = Memo::new("replays", &digest.0.to_string());
        if let Some(kept) = memo.as_ref().and_then(Memo::read::<Vec<Past>>) {
            let actions = Self::of(&kept, whose);
            if kept.iter().all(Past::is_whole) {
                tracing::debug!("advising from the kept replays");
                return Ok(actions.offered(whose));
            }
        }
        let conversations = read()?;
        let pasts = Past::all(&conversations, prices, None);
        let actions = Self::of(&pasts, whose);
        memo.iter().filter(|_| !pasts.is_empty()).for_each(|memo| memo.write(&pasts));
        Ok(actions.offered(whose))
    }

    fn of(pasts: &[Past], whose: Whose) -> Self {
        let applied = match whose {
            Whose::Own(_) => Records::read_or_warn().applied,
            Whose::Others => Vec::new(),
        };
        let all_facts = || pasts.iter().map(|it| &it.facts);
        let whole_bill: f64 =
            all_facts().filter(|it| it.is_billed).map(|it| it.stake.bill_usd).sum();
        let outcome = |applied: &Applied| {
            let of_host = all_facts().find(|it| it.host == applied.change.host);
            Outcome::of(applied, of_host.map_or(&[], |it| &it.stints))
        };
        let mut all = Self { applied: applied.iter().map(outcome).collect(), ..Self::default() };
        let mut modelled = Vec::new();
        for past in pasts {
            let setup = match whose {
                Whose::Own(environment) => Setup::find(past.facts.host, environment),
                Whose::Others => Setup::default(),
            };
            let now = settings::now(past.facts.host, &setup);
            let work = Work::new(past, setup, now);
            let mut candidates = candidates(&work);
            candidates.retain(|it| !matches!(&it.means, Means::Change(change) if applied.iter().any(|it| it.change.rivals(change) && it.stands(&work.setup))));
            let least =
                LEAST_USD.max(work.bill() * LEAST_SHARE).max(whole_bill * LEAST_SHARE_OF_ALL);
            let (actions, together) = choose(&work, candidates, least, whose);
            if work.facts.is_billed { &mut all.actions } else { &mut modelled }.extend(actions);
            all.together += together;
            all.bill += work.bill();
        }
        for actions in [&mut all.actions, &mut modelled] {
            actions.sort_by(|one, other| other.rank.total_cmp(&one.rank));
        }
        all.actions.extend(modelled);
        all
    }

    /// So that `apply` knows each id, and what was predicted of it.
    fn offered(self, whose: Whose) -> Self {
        let offers = Vec::from_iter(self.actions.iter().filter_map(|it| it.offer.clone()));
        if matches!(whose, Whose::Own(_))
            && let Err(error) = Records::offer(offers)
        {
            tracing::warn!("`ctxtax apply` may not know these actions: {error:#}");
        }
        self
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
    if let Some(levers) = work.host.levers().filter(|_| work.facts.is_billed) {
        all.extend(settings::candidates(work, levers));
        all.extend(unused::candidate(work, levers).filter(|_| work.facts.knows_calls));
        all.extend(habits::candidates(work));
    }
    // No change to MCP can save more than MCP costs.
    if work.facts.stake.tax_usd >= work.bill() * LEAST_SHARE && work.facts.knows_calls {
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
    let together = if chosen.is_empty() { Saving::default() } else { work.saving(&joint) };
    (chosen, together)
}

impl Action {
    fn new(work: &Work, candidate: &Candidate, whose: Whose) -> Self {
        let (host, saving) = (work.host, work.saving(&candidate.effect));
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
            bill_usd: work.bill(),
            before: Pace::of(&work.facts.stints, ..),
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
