//! A struct for each table of settled figures.

use std::sync::Arc;

use bytes::Bytes;

use crate::account::{Billed, CacheCause, CallKind, Key, LossKind, PartKind, PartName, Target};
use crate::ledger::sql::{Line, Value, record};
use crate::plumbing::calendar::{Date, Period, Zone, day_after};
use crate::plumbing::sums::summed;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

record!(SettledRow {
    id: Key,
    book: Key,
    /// `None` once it has been pruned, as is `parent`.
    name: Option<String>,
    parent: Option<String>,
    kind: String,
    mode: String,
    turn_source: String,
    labels: Key,
    /// The same labels without the user.
    team_labels: Key,
    started: Timestamp,
    ended: Timestamp,
    /// Until then, evidence that is on its way may give it other labels, or join it to another.
    firm_at: Option<Timestamp>,
    pruned_before: Option<Timestamp>,
    /// Of all its rows, so that a conversation which has not changed is not written again.
    digest: Key,
});

record!(
    /// Whose work it was.
    LabelsRow {
        id: Key,
        team: Option<String>,
        user_name: Option<String>,
        project: Option<String>,
        host: Option<String>,
        service: Option<String>,
    }
);

record!(
    /// The turns of one day that have the same rates and were measured in the same way.
    SlotRow {
        id: Key,
        /// A digest of the next five, which decide the rates.
        class: Key,
        model: Option<String>,
        alias: Option<String>,
        variant: String,
        /// The least size of prompt that has these rates.
        tier: u64,
        pricing: String,
        /// The turns have no figures of the provider's, so their bill is worked out from their tax.
        is_modelled: bool,
        /// The moment whose prices apply.
        at: Timestamp,
        mode: String,
        turn_source: String,
        definitions_from: String,
        token_counts: Option<String>,
        profile: Option<String>,
        pruned_before: Option<Timestamp>,
        /// These four are `None` for pruned totals of no one day.
        zone: Option<String>,
        day: Option<String>,
        week: Option<String>,
        month: Option<String>,
        /// The day's first moment, and the first after it.
        dawn: Timestamp,
        dusk: Timestamp,
        week_dawn: Timestamp,
        month_dawn: Timestamp,
    }
);

/// How the turns of a slot get their dollars.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pricing {
    ByRates,
    /// They have them already, in [`Billed::charged`].
    Charged,
    /// They were pruned without a price, by a version that kept no tokens.
    Never,
}

/// What a line of [`ItemSums`] is of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Item {
    Part(PartName),
    /// A server's tax in pruned turns that have no parts.
    Undivided(String),
    Loss(LossKind),
    /// A bucket of a histogram.
    TurnTax(usize),
    Latency {
        server: String,
        bucket: usize,
    },
}

record!(
    /// An item, or one of the parts of a list. Those are summed as one, and share the sums.
    #[derive(PartialEq)]
    ItemRow {
        id: Key,
        place: u64,
        role: String,
        /// As reports give it. `None` if it is no part of the bill.
        kind: Option<String>,
        server: String,
        call_kind: String,
        name: String,
        detail: Option<String>,
        /// The name is the server's own, and no host's spelling of it.
        is_exact: bool,
        share: f64,
    }
);

record!(TurnKey {
    conversation: Key,
    slot: Key,
    /// When its first and its last turn started.
    began: Timestamp,
    last: Timestamp,
    /// See [`TurnSums::opens`].
    day_before: Timestamp,
    model_day_before: Timestamp,
});

summed!(TurnSums {
    turns: f64,
    tax: f64,
    /// These five add up to the tax of the turns that are not `undivided`.
    definitions: f64,
    instructions: f64,
    arguments: f64,
    results: f64,
    skills: f64,
    discovery: f64,
    always_on: f64,
    cache_voided: f64,
    estimated_calls: f64,
    estimated_outputs: f64,
    unbilled_compactions: f64,
    /// Turns whose source showed all of the request.
    whole_requests: f64,
    implausible: f64,
    /// Pruned turns of which only the tax and the dollars are known.
    undivided: f64,
    drift: DriftSums,
    /// 1 in a conversation's first line of a day. A period counts it if its `day_before` lies before that period,
    /// so conversations can be counted by adding.
    opens: f64,
    /// The same for each of its models apart.
    model_opens: f64,
    bill: Billed,
    taxed: Billed,
    /// The bill without ctxtax.
    direct: Billed,
});

summed!(
    /// Over the turns whose request was read whole.
    DriftSums {
        turns: f64,
        predicted: f64,
        billed: f64,
        /// The sum of each turn's difference, whichever way it went.
        missed: f64,
    }
);

record!(ItemKey { conversation: Key, slot: Key, item: Key });

summed!(ItemSums {
    /// Calls, in the line of a tool's results. Otherwise turns, or values in a bucket.
    times: f64,
    errors: f64,
    /// Tokens counted once, when they were new. For a bucket, the sum of its values.
    added: f64,
    /// The results before any filter, script or cut by the host.
    raw: f64,
    /// Over all the turns that carried it, in the tokens that the tax is shown in.
    counted: f64,
    bill: Billed,
    /// What was billed of it above a cache read, after the turn that first sent it.
    lost: Billed,
});

record!(
    /// `standing` is JSON.
    TrialKey { conversation: Key, slot: Key, standing: Bytes }
);

summed!(TrialSums {
    turns: f64,
    tax: f64,
    tool_errors: f64,
    held: f64,
    read_whole: f64,
    lost_caches: f64,
    without_definitions: f64,
    bill: Billed,
    taxed: Billed,
});

record!(
    /// A surface that a connection or a conversation ended with.
    SightingRow {
        owner: Key,
        surface: Key,
        labels: Key,
        /// By a proxy, rather than paid for by a conversation.
        is_served: bool,
        began: Timestamp,
        ended: Timestamp,
        listed_at: Timestamp,
    }
);

pub type TurnLine = Line<TurnKey, TurnSums>;
pub type ItemLine = Line<ItemKey, ItemSums>;
pub type TrialLine = Line<TrialKey, TrialSums>;

pub fn digest(values: impl IntoIterator<Item = Value>) -> Key {
    let mut bytes = Vec::new();
    for value in values {
        let (tag, number, content) = match &value {
            Value::Null => (0, 0, &[][..]),
            Value::Integer(number) => (1, number.cast_unsigned(), &[][..]),
            Value::Real(bits) => (2, *bits, &[][..]),
            Value::Text(text) => (3, text.len() as u64, text.as_bytes()),
            Value::Bytes(content) => (4, content.len() as u64, &content[..]),
        };
        bytes.push(tag);
        bytes.extend(number.to_le_bytes());
        bytes.extend(content);
    }
    Key::of_bytes(&bytes)
}

impl LabelsRow {
    pub fn new(whose: &Affiliation, host: Option<&str>) -> Self {
        let Affiliation { team, user: user_name, project, service, .. } = whose.clone();
        Self { team, user_name, project, service, host: host.map(str::to_owned), ..Self::default() }
            .with_id()
    }

    #[must_use]
    pub fn without_user(&self) -> Self {
        Self { user_name: None, ..self.clone() }.with_id()
    }

    fn with_id(mut self) -> Self {
        self.id = Key::default();
        Self { id: digest(Vec::from(self.clone())), ..self }
    }
}

impl SlotRow {
    #[must_use]
    pub fn on(self, day: Date, zone: &Zone) -> Self {
        let dawn_of = |period: Period| Timestamp::dawn(period.first_day(day), zone);
        Self {
            zone: Some(zone.name.clone()),
            day: Some(Period::Day.label(day)),
            week: Some(Period::Week.label(day)),
            month: Some(Period::Month.label(day)),
            dawn: dawn_of(Period::Day),
            dusk: Timestamp::dawn(day_after(day), zone),
            week_dawn: dawn_of(Period::Week),
            month_dawn: dawn_of(Period::Month),
            ..self
        }
    }

    #[must_use]
    pub fn with_ids(mut self) -> Self {
        self.id = Key::default();
        self.class = Key::of(&(&self.model, &self.alias, &self.variant, self.tier, &self.pricing));
        Self { id: digest(Vec::from(self.clone())), ..self }
    }
}

impl Pricing {
    pub fn name(self) -> &'static str {
        match self {
            Self::ByRates => "rates",
            Self::Charged => "charged",
            Self::Never => "never",
        }
    }
}

impl Item {
    /// The rows of an item that is no list.
    pub fn rows(&self) -> Arc<[ItemRow]> {
        ItemRow::with_id(vec![self.row()])
    }

    pub fn row(&self) -> ItemRow {
        let of = |role: &str, server: &str, name: String| ItemRow {
            role: role.to_owned(),
            server: server.to_owned(),
            name,
            share: 1.0,
            ..ItemRow::default()
        };
        match self {
            Self::Part(part) => ItemRow {
                kind: Some(part.shown_kind().name().to_owned()),
                call_kind: part.of.kind.name().to_owned(),
                detail: part.detail.clone(),
                ..of(part.kind.name(), &part.of.server, part.of.name.clone())
            },
            Self::Undivided(server) => ItemRow {
                kind: Some(PartKind::Unexplained.name().to_owned()),
                ..of("undivided", server, "pruned".to_owned())
            },
            Self::Loss(LossKind { cause, server }) => {
                of("loss", server.as_deref().unwrap_or_default(), cause.name().to_owned())
            }
            Self::TurnTax(bucket) => of("turn-tax", "", bucket.to_string()),
            Self::Latency { server, bucket } => of("latency", server, bucket.to_string()),
        }
    }

    /// `None` for a row that ctxtax never writes.
    pub fn of(row: ItemRow) -> Option<Self> {
        let ItemRow { role, server, call_kind, name, detail, .. } = row;
        Some(match role.as_str() {
            "undivided" => Self::Undivided(server),
            "loss" => Self::Loss(LossKind {
                cause: CacheCause::parse(&name)?,
                server: (!server.is_empty()).then(|| server.into()),
            }),
            "turn-tax" => Self::TurnTax(name.parse().ok()?),
            "latency" => Self::Latency { server, bucket: name.parse().ok()? },
            kind => Self::Part(PartName {
                kind: PartKind::parse(kind)?,
                of: Target { server, kind: CallKind::parse(&call_kind)?, name },
                detail,
            }),
        })
    }
}

impl ItemRow {
    /// Makes them the rows of one item.
    pub fn with_id(mut rows: Vec<Self>) -> Arc<[Self]> {
        let id = digest(rows.iter().cloned().flat_map(Vec::from));
        (0..).zip(&mut rows).for_each(|(place, row)| (row.id, row.place) = (id, place));
        rows.into()
    }
}
