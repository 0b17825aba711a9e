//! Booking a parcel as its sender's.
//!
//! No id is stored as it was sent. Those of events, sources and conversations are mixed with the
//! sender's book, so they cannot be another's. Those of tools and surfaces, which all users share,
//! are made anew from what they name.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{FORMAT_VERSION, Parcel, Receipt, Unread, WholeSurface, receipts};
use crate::account::{CallKind, Key, Target};
use crate::ledger::metrics::series;
use crate::ledger::sql::{Access, Database, Result, record, values};
use crate::ledger::store::booked::{self, Arrival, EventId};
use crate::ledger::store::columns::{StoredCall, StoredCarried};
use crate::ledger::store::rows::{
    CallRow, ConversationRow, FixedPartsRow, ObservedRow, ReceiptRow, ServedRow, SourceRow,
    SurfaceFamilyRow, SurfaceServerRow, SurfaceToolRow, TallyRow, TargetRow,
};
use crate::ledger::store::tables::Rows;
use crate::ledger::store::{Book, Ledger, UnreadLogs, marks, prune, upgrade};
use crate::plumbing::time::Timestamp;
use crate::settings::config::Affiliation;

/// As its credential names it.
pub struct Sender<'a> {
    pub user: &'a str,
    pub team: &'a str,
}

struct Unpacking<'a> {
    sender: &'a Sender<'a>,
    book: Book,
    machine: Option<String>,
    /// All that the sender has been in.
    teams: Vec<String>,
    rows: Rows,
    /// Each by the id that it was sent with.
    sources: HashMap<Key, Key>,
    targets: HashMap<Key, Key>,
    surfaces: HashMap<Key, Key>,
}

impl Ledger {
    /// All of it or none. A parcel that comes twice changes nothing the second time.
    pub fn receive(&mut self, mut parcel: Parcel, sender: &Sender) -> Result<Receipt> {
        let (book, now) = (Book::of(sender.user), Timestamp::now());
        parcel.calls.iter_mut().for_each(upgrade::call);
        parcel.surfaces.iter_mut().for_each(|it| upgrade::surface(&mut it.surface));
        upgrade::turns(&mut parcel.turns)?;
        self.database.transaction(Access::Append, |database| {
            database.prefer_indexes()?;
            // This row's lock also keeps two pushes of one user apart.
            let attend = "INSERT INTO pushers VALUES ($1, $2, $3, $4, $4)
                          ON CONFLICT (book) DO UPDATE SET team = excluded.team, last_push = excluded.last_push";
            database.execute(attend, values![book.0, sender.user, sender.team, now])?;
            let (id, machine) = (Key::random(), parcel.machine.clone());
            let receipt = ReceiptRow { id, book: book.0, machine: machine.clone(), follows: parcel.follows };
            let continuity = receipts::issue(receipt, database)?;
            adopt_direct_calls(book, sender.user, database)?;
            let mut before_prune = parcel.drop_pruned(database, book)?;
            parcel.drop_booked(None, database)?;
            let of_machine = machine.as_deref().map(|it| receipts::books_of(it, database)).transpose()?;
            for other in of_machine.into_iter().flatten().filter(|it| *it != book.0) {
                before_prune += parcel.drop_pruned(database, Book(other))?;
                parcel.drop_booked(Some(other), database)?;
            }
            let teams = teams_of(book, database)?;
            let (rows, sources, targets, surfaces) = Default::default();
            let mut unpacking = Unpacking { sender, book, machine, teams, rows, sources, targets, surfaces };
            unpacking.relabel(&parcel.sources, database)?;
            unpacking.add(parcel, database)?;
            let new_events = unpacking.rows.write(database)?;
            let (user, team) = (sender.user.to_owned(), sender.team.to_owned());
            Ok(Receipt { version: FORMAT_VERSION, user, team, new_events, before_prune, id: Some(id), continuity, takes_corrections: true })
        })
    }
}

/// The team's proxy books this user's calls directly. They belong with the pushed turns that made them.
fn adopt_direct_calls(book: Book, user: &str, database: &mut Database) -> Result<()> {
    record!(Direct { id: Key });
    for Direct { id } in
        database.all("sources WHERE book = 0 AND user_name = $1", &values![user])?
    {
        marks::mark_sources("id = $1", values![id], database)?;
        database.execute("UPDATE sources SET book = $1 WHERE id = $2", values![book.0, id])?;
        marks::mark_sources("id = $1", values![id], database)?;
    }
    Ok(())
}

fn teams_of(book: Book, database: &mut Database) -> Result<Vec<String>> {
    record!(Joined { team: String });
    let from = "(SELECT DISTINCT team FROM sources WHERE book = $1 AND team IS NOT NULL) AS teams";
    Ok(database.all::<Joined>(from, &values![book.0])?.into_iter().map(|it| it.team).collect())
}

impl Parcel {
    /// Gives the number of turns and calls that pruned totals may hold already. Those of the direct book
    /// may too, if the machine wrote to this ledger before it began to push.
    fn drop_pruned(&mut self, database: &mut Database, book: Book) -> Result<u64> {
        let cut = prune::pruned_until(Some(book), database)?;
        let before = self.events();
        self.turns.retain(|turn| turn.ended >= cut);
        self.calls.retain(|call| call.ended >= cut);
        Ok((before - self.events()) as u64)
    }

    /// Its machine may have pushed to `book` with another user's token. With no book, it may have written
    /// to this ledger directly, or been copied into it.
    fn drop_booked(&mut self, book: Option<Key>, database: &mut Database) -> Result<()> {
        let id = |writer, sequence| EventId { writer, sequence }.within(book);
        let turns =
            booked::turns(self.turns.iter().map(|it| id(it.writer, it.sequence)), database)?;
        self.turns.retain(|it| !turns.contains_key(&id(it.writer, it.sequence)));
        let mut calls = HashSet::<EventId>::new();
        for writer in BTreeSet::from_iter(self.calls.iter().map(|it| it.writer.within(book))) {
            database.each("calls WHERE writer = $1", &values![writer], |id: EventId| {
                calls.extend([id])
            })?;
        }
        self.calls.retain(|it| !calls.contains(&id(it.writer, it.sequence)));
        Ok(())
    }
}

impl Unpacking<'_> {
    fn add(&mut self, mut parcel: Parcel, database: &mut Database) -> Result<()> {
        parcel.sources.into_iter().try_for_each(|row| self.add_source(row, database))?;
        parcel.targets.into_iter().for_each(|row| self.add_target(row));
        parcel.surfaces.into_iter().try_for_each(|it| self.add_surface(it, database))?;
        let mut fixed = HashMap::new();
        for FixedPartsRow { id: sent_as, parts } in parcel.fixed_parts {
            let id = Key::of_bytes(parts.as_deref().unwrap_or_default());
            fixed.insert(sent_as, id);
            self.rows.add(FixedPartsRow { id, parts });
        }
        parcel
            .turns
            .iter_mut()
            .for_each(|turn| turn.fixed = turn.fixed.and_then(|it| fixed.get(&it).copied()));
        for ConversationRow { id, name } in parcel.conversations {
            self.rows.add(ConversationRow { id: self.own(id), name });
        }
        for row in parcel.served {
            self.rows.add(ServedRow {
                writer: self.own(row.writer),
                source: self.sources[&row.source],
                surface: row.surface.map(|key| self.surfaces[&key]),
                loaded: row.loaded.map(|key| self.target(key)),
                ..row
            });
        }
        let logged = parcel.turns.iter_mut().filter(|row| row.standing.is_some());
        let arrivals = logged.map(|row| Arrival {
            writer: self.own(row.writer),
            sequence: &mut row.sequence,
            source: self.sources[&row.source],
            conversation: self.own(row.conversation),
            ended: row.ended,
            input: row.input,
        });
        booked::part_namesakes(arrivals.collect(), database)?;
        parcel.turns.into_iter().try_for_each(|row| self.add_turn(row))?;
        for row in parcel.calls {
            self.rows.add(CallRow {
                writer: self.own(row.writer),
                source: self.sources[&row.source],
                target: self.target(row.target),
                conversation: row.conversation.map(|key| self.own(key)),
                ..row
            });
        }
        if let Some(Unread { logs, latest }) = parcel.unread {
            let Sender { user, team } = *self.sender;
            let whose = Affiliation {
                team: Some(team.to_owned()),
                user: Some(user.to_owned()),
                ..Affiliation::default()
            };
            UnreadLogs { whose, logs, latest }.write(self.own(Key::of(&self.machine)), database)?;
        }
        if parcel.lost_events > 0 {
            let name = series::LEDGER_DROPPED.name.to_owned();
            self.rows.add(TallyRow {
                writer: self.book.0,
                name,
                amount: parcel.lost_events,
                ..TallyRow::default()
            });
        }
        Ok(())
    }

    fn own(&self, key: Key) -> Key {
        key.within(Some(self.book.0))
    }

    /// One that the sender's ledger has lost stays unknown.
    fn target(&self, key: Key) -> Key {
        self.targets.get(&key).copied().unwrap_or_default()
    }

    /// A source may last for years, so it becomes a new one when its user changes teams.
    fn id_of(&self, source: &SourceRow, team: &str) -> Key {
        self.own(Key::of(&(source.id, &self.machine, team)))
    }

    /// A project's name is withheld, or given again, also for what its source sent earlier, in any team.
    fn relabel(&self, sources: &[SourceRow], database: &mut Database) -> Result<()> {
        let relabel =
            "UPDATE sources SET project = $1 WHERE id = $2 AND project IS DISTINCT FROM $1";
        for (team, source) in
            self.teams.iter().flat_map(|team| sources.iter().map(move |it| (team, it)))
        {
            let id = self.id_of(source, team);
            if database.execute(relabel, values![source.project.as_deref(), id])? > 0 {
                marks::mark_sources("id = $1", values![id], database)?;
            }
        }
        Ok(())
    }

    fn add_source(&mut self, row: SourceRow, database: &mut Database) -> Result<()> {
        let mut id = self.id_of(&row, self.sender.team);
        // A start in a trial stays with the team that it began in, or it would count as two.
        for team in self.teams.iter().filter(|it| row.trial.is_some() && *it != self.sender.team) {
            let earlier = self.id_of(&row, team);
            if database.integer("SELECT count(*) FROM sources WHERE id = $1", &values![earlier])?
                > 0
            {
                id = earlier;
            }
        }
        self.sources.insert(row.id, id);
        let (team, user_name) =
            (Some(self.sender.team.to_owned()), Some(self.sender.user.to_owned()));
        let machine = row.machine.clone().or_else(|| self.machine.clone());
        self.rows.add(SourceRow { id, book: self.book.0, team, user_name, machine, ..row });
        Ok(())
    }

    fn add_target(&mut self, row: TargetRow) {
        let kind = CallKind::parse(&row.kind).unwrap_or_default();
        let id = Target::new(&row.server, kind, &row.name).key();
        self.targets.insert(row.id, id);
        self.rows.add(TargetRow { id, kind: kind.name().to_owned(), ..row });
    }

    fn add_surface(&mut self, mut whole: WholeSurface, database: &mut Database) -> Result<()> {
        let sent_as = std::mem::take(&mut whole.surface.id);
        whole.surface.base = whole.surface.base.map(|key| self.surfaces[&key]);
        let surface = Key::of(&whole);
        self.surfaces.insert(sent_as, surface);
        if database.integer("SELECT count(*) FROM surfaces WHERE id = $1", &values![surface])? == 0
        {
            whole.surface.id = surface;
            self.rows.add(whole.surface);
            whole
                .servers
                .into_iter()
                .for_each(|it| self.rows.add(SurfaceServerRow { surface, ..it }));
            whole.tools.into_iter().for_each(|it| self.rows.add(SurfaceToolRow { surface, ..it }));
            whole
                .families
                .into_iter()
                .for_each(|it| self.rows.add(SurfaceFamilyRow { surface, ..it }));
        }
        Ok(())
    }

    fn add_turn(&mut self, row: ObservedRow) -> Result<()> {
        let (mut carried, mut calls) =
            (StoredCarried::all_in(&row.carried)?, StoredCall::all_in(&row.calls)?);
        let targets = carried
            .iter_mut()
            .map(|it| &mut it.target)
            .chain(calls.iter_mut().map(|it| &mut it.target));
        targets.for_each(|key| *key = self.target(*key));
        self.rows.add(ObservedRow {
            writer: self.own(row.writer),
            source: self.sources[&row.source],
            conversation: self.own(row.conversation),
            surface: self.surfaces[&row.surface],
            carried: StoredCarried::column(carried),
            calls: StoredCall::column(calls),
            ..row
        });
        Ok(())
    }
}
