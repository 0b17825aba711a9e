//! [`Statement`]: what each conversation cost on each day, and sums of that by any label.
//!
//! Pruned ledgers hold this as JSON. Fields may be added, but never renamed or given a new meaning.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::account::{Amount, ConversationKind, Share, Turn, TurnSource};
use crate::ledger::store::Book;
use crate::plumbing::calendar::{Date, Period, Zone};
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;
use crate::settle::{ServerTax, TrialPart};

/// Stands for a label that is not known, or was withheld.
pub const UNLABELLED: &str = "(none)";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statement(pub Vec<Arc<ConversationBill>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConversationBill {
    /// `None` once its events have been pruned.
    pub id: Option<String>,
    pub book: Book,
    pub host: String,
    pub affiliation: Affiliation,
    pub kind: ConversationKind,
    pub mode: String,
    pub turn_source: TurnSource,
    pub started: Timestamp,
    pub ended: Timestamp,
    /// 1, unless it stands for many that were pruned before there were statements.
    pub conversations: u64,
    pub days: Vec<DayBill>,
    pub servers: Vec<ServerTax>,
    /// Empty if no host that was in a trial can have had it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trial: Vec<TrialPart>,
}

/// A conversation's turns of one day with one model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DayBill {
    pub day: Option<Date>,
    pub model: Option<Arc<str>>,
    pub amount: Amount,
}

/// What turns can be summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Time(Period),
    Team,
    User,
    Project,
    Model,
    Host,
}

/// A turn's value in one dimension. A period is given by its first day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Label<'a> {
    Unknown,
    Period(Date),
    Name(&'a str),
}

/// The turns that have these labels.
pub struct Row<'a, const N: usize> {
    pub labels: [Label<'a>; N],
    pub share: Share,
}

/// Which turns of a statement to sum. The default is all.
#[derive(Clone, Default)]
pub struct Excerpt {
    pub days: Option<RangeInclusive<Date>>,
    /// A turn must have each.
    pub names: Vec<(Dimension, String)>,
}

#[derive(Default)]
struct Sum {
    amount: Amount,
    conversations: u64,
    /// The place of the last conversation that was counted.
    last: Option<usize>,
}

impl ConversationBill {
    /// Both are of the same one day.
    fn absorb(&mut self, other: &Self) {
        self.conversations += other.conversations;
        self.days[0].amount += other.days[0].amount;
        for (place, more) in other.servers.iter().enumerate() {
            // Conversations mostly have the same servers in the same order, so the search starts there.
            let (before, after) = (0..place.min(self.servers.len()), place..self.servers.len());
            match after.chain(before).find(|it| self.servers[*it].name == more.name) {
                Some(known) => {
                    self.servers[known].cumulative += more.cumulative;
                    self.servers[known].usd += more.usd;
                }
                None => self.servers.push(more.clone()),
            }
        }
    }
}

impl DayBill {
    pub(super) fn all_of(turns: &[Turn], zone: &Zone) -> Vec<Self> {
        let mut all = indexmap::IndexMap::<_, Amount>::new();
        for turn in turns {
            let model = turn.request.model.as_ref().filter(|model| !model.is_empty());
            *all.entry((turn.at.map(|at| at.day_in(zone)), model)).or_default() += Amount::of(turn);
        }
        all.into_iter()
            .map(|((day, model), amount)| Self { day, model: model.cloned(), amount })
            .collect()
    }
}

impl Dimension {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time(period) => period.name(),
            Self::Team => "team",
            Self::User => "user",
            Self::Project => "project",
            Self::Model => "model",
            Self::Host => "host",
        }
    }

    fn label<'a>(self, bill: &'a ConversationBill, day: &'a DayBill) -> Label<'a> {
        let name = match self {
            Self::Time(period) => {
                return day.day.map_or(Label::Unknown, |day| Label::Period(period.first_day(day)));
            }
            Self::Team => bill.affiliation.team.as_deref(),
            Self::User => bill.affiliation.user.as_deref(),
            Self::Project => bill.affiliation.project.as_deref(),
            Self::Model => day.model.as_deref(),
            Self::Host => Some(bill.host.as_str()),
        };
        name.map_or(Label::Unknown, Label::Name)
    }

    pub fn text(self, label: Label) -> String {
        match (self, label) {
            (Self::Time(period), Label::Period(day)) => period.label(day),
            _ => label.name().unwrap_or(UNLABELLED).to_owned(),
        }
    }
}

impl<'a> Label<'a> {
    pub fn name(self) -> Option<&'a str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

impl Excerpt {
    fn days_of<'a>(&self, bill: &'a ConversationBill) -> impl Iterator<Item = &'a DayBill> {
        let is_in_time = |day: &DayBill| {
            self.days.as_ref().is_none_or(|days| day.day.is_some_and(|day| days.contains(&day)))
        };
        bill.days.iter().filter(move |day| {
            let has = |(by, name): &(Dimension, String)| {
                by.label(bill, day).name().unwrap_or(UNLABELLED) == name
            };
            is_in_time(day) && self.names.iter().all(has)
        })
    }

    pub fn amount_of(&self, bill: &ConversationBill) -> Amount {
        let mut amount = Amount::default();
        self.days_of(bill).for_each(|day| amount += day.amount);
        amount
    }
}

impl Statement {
    pub fn total(&self, excerpt: &Excerpt) -> Share {
        self.rows(excerpt, []).pop().map_or(Amount::default().share(0), |row| row.share)
    }

    /// Periods are in order of time, and names have the dearest first.
    pub fn rows<const N: usize>(&self, excerpt: &Excerpt, by: [Dimension; N]) -> Vec<Row<'_, N>> {
        let mut sums = HashMap::<[Label; N], Sum>::default();
        for (place, bill) in self.0.iter().enumerate() {
            for day in excerpt.days_of(bill) {
                let sum = sums.entry(by.map(|by| by.label(bill, day))).or_default();
                sum.amount += day.amount;
                if sum.last.replace(place) != Some(place) {
                    sum.conversations += bill.conversations;
                }
            }
        }
        let mut of_first = HashMap::<Option<Label>, Amount>::default();
        sums.iter().for_each(|(labels, sum)| {
            *of_first.entry(labels.first().copied()).or_default() += sum.amount
        });
        let rank = |amount: Amount, by: Option<&Dimension>| match by {
            Some(Dimension::Time(_)) => std::cmp::Reverse((0, 0)),
            _ => std::cmp::Reverse(((amount.total_usd * 1e6) as u64, amount.cumulative)),
        };
        let mut all = Vec::from_iter(sums);
        all.sort_by_cached_key(|(labels, sum)| {
            let first = labels.first().copied();
            (rank(of_first[&first], by.first()), first, rank(sum.amount, by.last()), *labels)
        });
        all.into_iter()
            .map(|(labels, sum)| Row { labels, share: sum.amount.share(sum.conversations) })
            .collect()
    }

    /// The dearest first. Where only some of a day's models are in the excerpt, it counts in proportion to their tax.
    pub fn by_server(&self, excerpt: &Excerpt) -> Vec<ServerTax> {
        let mut sums = HashMap::<&str, ServerTax>::default();
        for bill in self.0.iter().filter(|bill| excerpt.days_of(bill).next().is_some()) {
            for servers in bill.servers.chunk_by(|one, next| one.day == next.day) {
                let is_then = |it: &&DayBill| servers[0].day.is_none_or(|day| it.day == Some(day));
                let (mut chosen, mut whole) = (Amount::default(), Amount::default());
                excerpt.days_of(bill).filter(is_then).for_each(|it| chosen += it.amount);
                bill.days.iter().filter(is_then).for_each(|it| whole += it.amount);
                let of_tokens = chosen.cumulative as f64 / whole.cumulative.max(1) as f64;
                let of_usd = if whole.usd > 0.0 { chosen.usd / whole.usd } else { 0.0 };
                for server in servers.iter().filter(|_| chosen.turns > 0) {
                    let sum = sums.entry(&server.name).or_default();
                    sum.cumulative += (server.cumulative as f64 * of_tokens).round() as u64;
                    sum.usd += server.usd * of_usd;
                }
            }
        }
        let mut all = Vec::from_iter(
            sums.into_iter().map(|(name, sum)| ServerTax { name: name.to_owned(), ..sum }),
        );
        all.sort_by(|one, other| {
            other
                .usd
                .total_cmp(&one.usd)
                .then(other.cumulative.cmp(&one.cumulative))
                .then(one.name.cmp(&other.name))
        });
        all
    }

    /// The same sums from far fewer bills, which is what keeps a large fleet's page quick.
    ///
    /// Conversations of one day and model become one if they have the same labels. Only the sums keep their meaning.
    pub(super) fn merged(&self) -> Self {
        let (mut merged, mut places) = (Vec::<Arc<ConversationBill>>::new(), HashMap::default());
        for bill in &self.0 {
            let [day] = &bill.days[..] else {
                merged.push(bill.clone());
                continue;
            };
            let Affiliation { team, user, project, .. } = &bill.affiliation;
            let labels = (team, user, project, &bill.host, day.day, &day.model);
            let place = *places.entry(labels).or_insert(merged.len());
            match merged.get_mut(place) {
                Some(like) => Arc::make_mut(like).absorb(bill),
                None => merged.push(bill.clone()),
            }
        }
        Self(merged)
    }

    /// For totals that outlive their events.
    pub(super) fn forget_ids(&mut self) {
        self.0.iter_mut().for_each(|bill| Arc::make_mut(bill).id = None);
    }
}
