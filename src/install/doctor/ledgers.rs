//! The checks of the ledgers, the spool, the pushes and the prices.

use std::collections::BTreeSet;

use super::{Diagnosis, Kind, RECENT, Topic};
use crate::hosts::files::Environment;
use crate::ledger::push::{self, LastPush};
use crate::ledger::sql::{Place, StoreError};
use crate::ledger::store::{Ledger, Spool, UnreadLogs};
use crate::model::prices::Prices;
use crate::plumbing::text::counted;
use crate::plumbing::time::Timestamp;
use crate::settings::config::Policy;

fn topic(kind: Kind) -> Topic {
    Topic { subject: "ledger", kind }
}

#[derive(Default)]
struct Findings {
    last: Option<Timestamp>,
    models: Vec<String>,
    lost: u64,
    unread: Vec<UnreadLogs>,
}

impl Diagnosis {
    /// Gives the models of its recent turns.
    pub fn check_ledger(&mut self, place: &Place) -> Vec<String> {
        let checked = match place {
            Place::File(path) if place.is_missing() => {
                let folder = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
                let trial = tempfile::tempfile_in(folder)
                    .map_err(|error| StoreError::Io(error, "--ledger"));
                trial.map(|_| Findings::default())
            }
            _ => Ledger::open_with_spooled(place).and_then(|mut ledger| {
                ledger.try_writing()?;
                Ok(Findings {
                    last: ledger.last_activity()?,
                    models: ledger.models_since(Timestamp::now().minus(RECENT))?,
                    lost: ledger.lost_events()?,
                    unread: ledger.unread_logs()?,
                })
            }),
        };
        match checked {
            Ok(Findings { last, models, lost, unread }) => {
                if lost > 0 {
                    let detail = format!(
                        "{place} has lost {}, while it and its spool could not be written",
                        counted(lost, "event")
                    );
                    self.add(topic(Kind::Spool).note(
                        detail,
                        Some("raise limits.spool, or free some disk space".to_owned()),
                    ));
                }
                self.add(topic(Kind::Ledger).ok(format!("{place} is writable")));
                self.check_activity(last);
                unread.iter().for_each(|it| self.check_logs(it));
                models
            }
            Err(error) => {
                let remedy = "make it reachable and writable for this user, or name another in the policy or with `wrap --ledger`";
                self.add(
                    topic(Kind::Ledger).failed(format!("cannot write {place}: {error}"), remedy),
                );
                Vec::new()
            }
        }
    }

    /// Scheduled pushes have no terminal, so this is where their errors show.
    pub fn check_push(&mut self, environment: &Environment) {
        let Some(url) = Policy::quietly_in_force(environment).push.url else { return };
        let (topic, by_hand) = (topic(Kind::Push), "run `ctxtax push --import`");
        self.add(match (push::token(environment), LastPush::read()) {
            (Err(error), _) => {
                topic.failed(format!("{error:#}"), "ask whoever runs the dashboard for a token")
            }
            (_, Some(LastPush { at, error: Some(error), .. })) => topic.failed(
                format!("the push at {} failed: {error}", at.to_rfc3339()),
                format!("mend that, and {by_hand}"),
            ),
            (_, Some(last)) => {
                topic.ok(format!("last pushed to {url} at {}", last.at.to_rfc3339()))
            }
            (_, None) => topic.note(
                format!("nothing has been pushed to {url} yet"),
                Some(format!("start a wrapped host, or {by_hand}")),
            ),
        });
    }

    /// After an update of a host, its logs may be in a form that is not known, and a scheduled import has no terminal.
    fn check_logs(&mut self, UnreadLogs { whose, logs, latest }: &UnreadLogs) {
        let user = whose.user.as_ref().map(|user| format!(" of {user}")).unwrap_or_default();
        let detail = format!(
            "{}{user} could not be read in full; the newest is from {}",
            counted(*logs, "log"),
            latest.to_rfc3339()
        );
        let remedy = "run `ctxtax import` on that machine to see why, and upgrade ctxtax there if a host has changed its logs";
        self.add(if *latest < Timestamp::now().minus(RECENT) {
            topic(Kind::Logs).note(detail, Some(remedy.to_owned()))
        } else {
            topic(Kind::Logs).failed(detail, remedy)
        });
    }

    /// A laptop that has gone silent looks like a saving. One that is new is no fault.
    fn check_activity(&mut self, last: Option<Timestamp>) {
        let topic = topic(Kind::Turns);
        let remedy = "restart the wrapped hosts and call a tool, or run `ctxtax import`";
        self.add(
            match last.map(|time| (time, format!("the last turn was at {}", time.to_rfc3339()))) {
                None => topic.note("it has no turns yet".to_owned(), Some(remedy.to_owned())),
                Some((time, when)) if time < Timestamp::now().minus(RECENT) => {
                    topic.failed(format!("it has no recent turns: {when}"), remedy)
                }
                Some((_, when)) => topic.ok(when),
            },
        );
    }

    pub fn check_spools(&mut self) {
        let (topic, mut is_empty) = (topic(Kind::Spool), true);
        for path in Spool::files() {
            let detail = match Ledger::open(&Place::File(path.clone()))
                .and_then(|mut it| Ok((it.event_count()?, it.lost_events()?)))
            {
                Ok((0, 0)) => continue,
                Ok((count, lost)) => {
                    let beyond = if lost > 0 {
                        format!(", and {lost} more were lost")
                    } else {
                        String::new()
                    };
                    format!(
                        "the spool {} holds {}{beyond}",
                        path.display(),
                        counted(count, "event")
                    )
                }
                Err(error) => format!("cannot read the spool {}: {error}", path.display()),
            };
            let remedy = "make its ledger writable again; the next proxy or report to reach it moves what waits";
            self.add(topic.failed(detail, remedy));
            is_empty = false;
        }
        if is_empty {
            self.add(topic.ok("nothing waits in the spool".to_owned()));
        }
    }

    pub fn check_prices(&mut self, models: &BTreeSet<String>, prices: anyhow::Result<Prices>) {
        let topic = topic(Kind::Price);
        let prices = match prices {
            Ok(prices) => prices,
            Err(error) => {
                return self.add(topic.failed(format!("{error:#}"), "mend the price file"));
            }
        };
        let (priced, unpriced): (Vec<&str>, Vec<_>) =
            models.iter().map(String::as_str).partition(|it| prices.knows(it));
        if !priced.is_empty() {
            self.add(topic.ok(format!("priced: {}", priced.join(", "))));
        }
        for model in unpriced {
            let lines = Prices::lines_for(model).join("; ");
            let remedy = format!(
                "add these lines, with dollars a million tokens, to prices.toml in ctxtax's config folder: {lines}"
            );
            self.add(topic.failed(format!("no price is known for {model}"), remedy));
        }
    }
}
