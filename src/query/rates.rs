//! Today's prices as a table of SQL, so that a query applies them last.

use std::collections::HashMap;

use crate::account::{Key, PICOS_A_DOLLAR, Tariff};
use crate::ledger::sql::{Database, Record, Result, record, values};
use crate::ledger::store::Ledger;
use crate::ledger::store::settled::{Pricing, SlotRow};
use crate::model::prices::{Priced, Rates};
use crate::plumbing::time::Timestamp;

/// Weights are in millionths of a plain token, so that their sums are exact too.
pub const WEIGHT_OF_PLAIN: f64 = 1e6;

record!(
    /// In picodollars.
    #[derive(PartialEq)]
    RatesRow { slot: Key, plain: f64, read: f64, written: f64, written_long: f64, output: f64, search: f64 }
);

/// The rates of one class from a moment on.
struct Stretch {
    class: Key,
    since: Timestamp,
    until: Timestamp,
    rates: Option<Rates>,
}

/// `None` without a price.
fn rates_of(slot: &SlotRow, tariff: &Tariff) -> Option<Rates> {
    match &slot.pricing {
        it if it == Pricing::Charged.name() => Some(Rates::default()),
        it if it == Pricing::Never.name() => None,
        _ => {
            let model = slot.model.as_ref().or(tariff.other_model.as_ref())?;
            tariff.prices.rates(Priced {
                model,
                alias: slot.alias.as_deref(),
                variant: &slot.variant,
                at: Some(slot.at),
                input: slot.tier,
            })
        }
    }
}

fn figures(rates: Rates, unit: f64) -> [f64; 6] {
    let Rates { input, cache_read, cache_write, cache_write_1h, output, search } = rates;
    [input, cache_read, cache_write, cache_write_1h, output, search]
        .map(|rate| (rate * unit).round())
}

/// A `WITH` clause that defines `rates` for every slot.
pub(super) fn clause(database: &mut Database, tariff: &Tariff) -> Result<String> {
    let mut stretches = Vec::<Stretch>::new();
    for slot in database.all::<SlotRow>("slots ORDER BY class, at", &[])? {
        let rates = rates_of(&slot, tariff);
        match stretches.last_mut().filter(|last| last.class == slot.class && last.rates == rates) {
            Some(last) => last.until = slot.at,
            None => {
                stretches.push(Stretch { class: slot.class, since: slot.at, until: slot.at, rates })
            }
        }
    }
    // SQL has no list of no rows.
    stretches.push(Stretch {
        class: Key(0),
        since: Timestamp::LAST,
        until: Timestamp::LAST,
        rates: None,
    });
    let row = |Stretch { class, since, until, rates }: &Stretch| {
        let weights = rates.filter(|rates| rates.input > 0.0).unwrap_or(Rates::USUAL);
        let all = [f64::from(rates.is_some())]
            .into_iter()
            .chain(figures(rates.unwrap_or_default(), PICOS_A_DOLLAR))
            .chain(figures(weights, WEIGHT_OF_PLAIN / weights.input));
        let [class, since, until] =
            [class.0, since.0, until.0].map(|it| format!("CAST({it} AS BIGINT)"));
        format!(
            "({class}, {since}, {until}{})",
            String::from_iter(all.map(|it| format!(", CAST({it} AS FLOAT8)")))
        )
    };
    Ok(format!(
        "WITH rates (class, since, until, priced, plain, read, written, written_long, output, search,
             weight_plain, weight_read, weight_written, weight_written_long, weight_output, weight_search) AS (VALUES {})",
        Vec::from_iter(stretches.iter().map(row)).join(", ")
    ))
}

fn product(billed: &str, rates: &str) -> String {
    let classes = ["plain", "read", "written", "written_long", "output"];
    let terms = classes.map(|class| format!("{billed}_{class} * rates.{rates}{class}"));
    format!("{} + {billed}_searches * rates.{rates}search", terms.join(" + "))
}

/// Of the figures of a [`crate::account::Billed`] whose columns begin with `billed`.
pub(super) fn picos(billed: &str) -> String {
    format!("({} + {billed}_charged)", product(billed, ""))
}

pub(super) fn weight(billed: &str) -> String {
    format!("({})", product(billed, "weight_"))
}

pub(super) fn input(billed: &str) -> String {
    format!("({billed}_plain + {billed}_read + {billed}_written + {billed}_written_long)")
}

/// Gives the ledger's SQL views these prices.
pub fn publish(ledger: &mut Ledger, tariff: &Tariff) -> Result<()> {
    let (slots, stored) = ledger.snapshot(|it| {
        Result::Ok((it.all::<SlotRow>("slots", &[])?, it.all::<RatesRow>("rates", &[])?))
    })?;
    let mut outdated = HashMap::<_, _>::from_iter(stored.into_iter().map(|row| (row.slot, row)));
    let row = |slot: &SlotRow| {
        let [plain, read, written, written_long, output, search] =
            figures(rates_of(slot, tariff)?, PICOS_A_DOLLAR);
        Some(RatesRow { slot: slot.id, plain, read, written, written_long, output, search })
    };
    let mut new = Vec::from_iter(slots.iter().filter_map(row));
    new.retain(|row| outdated.get(&row.slot) != Some(row) || outdated.remove(&row.slot).is_none());
    if new.is_empty() && outdated.is_empty() {
        return Ok(());
    }
    ledger.append_with(|database| {
        database.execute_each(
            "DELETE FROM rates WHERE slot = $1",
            &Vec::from_iter(outdated.into_keys().map(|slot| values![slot])),
        )?;
        database.insert(
            "rates",
            RatesRow::COLUMNS,
            "ON CONFLICT DO NOTHING",
            new.into_iter().map(Vec::from),
        )
    })
}
