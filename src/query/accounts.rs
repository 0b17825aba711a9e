//! Accounting for any choice of a history's conversations.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::AddAssign;
use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use indexmap::map::serde_seq;
use serde::{Deserialize, Serialize};

use super::offers::Sighting;
use super::pruned::Selected;
use super::statement::{ConversationBill, Statement};
use super::{BookReader, ConversationReport, Selection, Totals};
use crate::ledger::store::{Book, History, Ledger};
use crate::plumbing::sums::add_all;
use crate::plumbing::time::Timestamp;
use crate::settle::{self, Attributed, Days, Found, Spellings, Starts};

/// What a report is made from: the sums of one book, or of several.
#[derive(Clone, Default)]
pub struct Account {
    pub(super) totals: TeamTotals,
    pub(super) listed: Vec<Arc<ConversationReport>>,
    /// All that the ledger holds counts in.
    pub(super) tokenizers: BTreeSet<String>,
    /// The bills of the conversations that were counted only with those others. Their dollars are as good as any.
    pub(super) of_other_tokenizers: Statement,
    /// Conversations that ended before this, and after the selection's start, were pruned.
    pub(super) pruned_before: Option<Timestamp>,
    /// See [`Selected::left_out_turns`].
    pub(super) left_out_turns: u64,
    /// How many conversations [`Selection::is_only_billed`] left out.
    pub(super) unbilled: u64,
}

/// Each team's apart, so that one can be shown without the others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TeamTotals(#[serde(with = "serde_seq")] pub IndexMap<Option<String>, Totals>);

/// Accounts for any choice of the conversations that were found in a history.
pub(super) struct Accountant<'a> {
    history: &'a History,
    tokenizer: &'a str,
    selection: &'a Selection,
    starts: Option<Starts<'a>>,
}

impl<'a> Accountant<'a> {
    /// `found` are all the history's conversations.
    pub(super) fn new(
        history: &'a History,
        found: &[Found],
        tokenizer: &'a str,
        selection: &'a Selection,
    ) -> Self {
        Self { history, tokenizer, selection, starts: Starts::new(history, found) }
    }

    /// `keep` is given each report, oldest first. The totals also know of hosts that never called.
    pub(super) fn totals(
        &self,
        mut chosen: Vec<&Found>,
        mut keep: impl FnMut(ConversationReport),
    ) -> TeamTotals {
        let Self { history, selection, .. } = *self;
        let (mut all, mut sightings) = (TeamTotals::default(), BTreeMap::<_, Vec<_>>::new());
        chosen.sort_by_key(|found| found.started());
        for found in chosen {
            let mut days = Days::new(selection.span(), &selection.zone);
            let report = self.report(found, &mut days);
            if report.booked.turns.is_empty() {
                continue;
            }
            let Attributed { causes, servers } = days.finish(&report.booked.turns, history);
            let trial = self
                .starts
                .as_ref()
                .map(|it| it.parts(found, &report.booked.turns, &selection.tariff.prices));
            let team = &report.affiliation.team;
            let totals = all.0.entry(team.clone()).or_default();
            totals.add_conversation(&report);
            totals.statement.0.push(Arc::new(report.bill(
                history.book,
                servers,
                trial.unwrap_or_default(),
                &selection.zone,
            )));
            totals.zones.insert(selection.zone.name.clone());
            totals.causes += causes;
            sightings.entry(team.clone()).or_default().push(Sighting {
                is_served: false,
                host: report.host.clone(),
                team: team.clone(),
                during: found.started()..=found.ended(),
                surfaces: report.booked.surfaces().to_vec(),
                listed_at: found.started(),
            });
            keep(report);
        }
        let sources = history.sources.values();
        let sources = sources
            .filter(|it| it.tokenizer == self.tokenizer && selection.is_about(&it.affiliation));
        for sighting in
            sources.filter_map(|it| Sighting::of(it, &history.timeline, selection.span().start))
        {
            sightings.entry(sighting.team.clone()).or_default().push(sighting);
        }
        for (team, sightings) in sightings {
            all.0.entry(team).or_default().offers.note(sightings);
        }
        all
    }

    fn report(&self, found: &Found, days: &mut Days) -> ConversationReport {
        let Self { history, selection, .. } = *self;
        let settled = found.settle(history, &selection.tariff.prices, selection.turn_gap, days);
        let report = ConversationReport::new(settled, selection);
        match found {
            Found::Tapped(_) => ConversationReport { profile: None, ..report },
            Found::Proxied(_) => {
                let estimated_calls =
                    report.booked.calls().filter(|it| it.record.estimated).count() as u64;
                ConversationReport { estimated_calls, ..report }
            }
        }
    }

    /// `settled` are the totals of conversations that are neither listed nor pruned.
    pub(super) fn account(
        &self,
        listed: Vec<&Found>,
        mut settled: TeamTotals,
        spellings: &Spellings,
    ) -> Result<Account> {
        settled.0.values_mut().for_each(|totals| totals.respell(spellings));
        let Self { history, selection, .. } = *self;
        let mut account = Account { totals: settled, ..Account::default() };
        let totals = self.totals(listed, |report| account.listed.push(Arc::new(report)));
        account.totals += totals;
        let pruned = history.pruned.iter();
        for part in
            pruned.filter(|it| it.tokenizer == self.tokenizer && it.cut > selection.span().start)
        {
            account.pruned_before = account.pruned_before.max(Some(part.cut));
            let mut whole =
                Totals::from_pruned(&part.totals).context("its pruned totals cannot be read")?;
            whole.respell(spellings);
            let Selected { totals, left_out_turns } = Selected::of(whole, selection);
            account.left_out_turns += left_out_turns;
            *account.totals.0.entry(totals.only_team()).or_default() += totals;
        }
        let of_sources = history.sources.values().map(|it| &it.tokenizer);
        let all: BTreeSet<_> =
            of_sources.chain(history.pruned.iter().map(|it| &it.tokenizer)).collect();
        account.tokenizers = all.into_iter().cloned().collect();
        Ok(account)
    }
}

impl Account {
    /// Every selected conversation of one book, turn by turn.
    pub fn read(
        ledger: &mut Ledger,
        book: Book,
        tokenizer: &str,
        selection: &Selection,
    ) -> Result<Self> {
        let mut history = ledger.history(book, &selection.scope())?;
        let spellings = settle::resolve_names(&mut history);
        let mut calls = std::mem::take(&mut history.calls);
        let found = settle::find(&history, &mut calls, tokenizer);
        let (chosen, unbilled): (Vec<_>, Vec<_>) = (found.iter())
            .filter(|found| selection.admits(found, &history))
            .partition(|found| !selection.is_only_billed || matches!(found, Found::Tapped(_)));
        let account = Accountant::new(&history, &found, tokenizer, selection).account(
            chosen,
            TeamTotals::default(),
            &spellings,
        )?;
        Ok(Self { unbilled: unbilled.len() as u64, ..account })
    }

    /// What `reading` gives of one book, and the bills of its conversations in other tokenizers.
    pub fn of_book(
        reading: BookReader,
        ledger: &mut Ledger,
        book: Book,
        tokenizer: &str,
        selection: &Selection,
    ) -> Result<Self> {
        let mut account = reading(ledger, book, tokenizer, selection)?;
        for other in account.tokenizers.clone().iter().filter(|it| *it != tokenizer) {
            // Logs that were imported with two tokenizers are in the ledger twice.
            let known: HashSet<_> = (account.totals.bills().chain(&account.of_other_tokenizers.0))
                .map(|bill| bill.started)
                .collect();
            let more = reading(ledger, book, other, selection)?;
            let new = more.totals.bills().filter(|bill| !known.contains(&bill.started));
            account.of_other_tokenizers.0.extend(new.cloned());
        }
        Ok(account)
    }

    /// Oldest first.
    pub fn listed(&self) -> &[Arc<ConversationReport>] {
        &self.listed
    }

    pub fn take_listed(&mut self) -> Vec<Arc<ConversationReport>> {
        std::mem::take(&mut self.listed)
    }

    /// Adds the part of `other` that is of the selection's team.
    pub fn add(&mut self, other: &Self, selection: &Selection) {
        for (_, totals) in
            other.totals.0.iter().filter(|(team, _)| selection.has_team(team.as_deref()))
        {
            // From here on the teams need not be told apart, and one sum takes less room.
            *self.totals.0.entry(selection.team.clone()).or_default() += totals.clone();
        }
        self.list(other.listed.iter().cloned(), selection);
        self.tokenizers.extend(other.tokenizers.iter().cloned());
        let others = other.of_other_tokenizers.0.iter();
        let others = others.filter(|bill| selection.has_team(bill.affiliation.team.as_deref()));
        self.of_other_tokenizers.0.extend(others.cloned());
        self.pruned_before = self.pruned_before.max(other.pruned_before);
        self.left_out_turns += other.left_out_turns;
        self.unbilled += other.unbilled;
    }

    pub fn list(
        &mut self,
        more: impl IntoIterator<Item = Arc<ConversationReport>>,
        selection: &Selection,
    ) {
        self.listed.extend(
            more.into_iter().filter(|it| selection.has_team(it.affiliation.team.as_deref())),
        );
        if let Some(most) = selection.most_listed {
            keep_latest(&mut self.listed, most, |it| it.host.clone());
        }
    }
}

/// So many for each `key`. It leaves them oldest first.
pub fn keep_latest<K: Eq + std::hash::Hash>(
    listed: &mut Vec<Arc<ConversationReport>>,
    most: usize,
    key: impl Fn(&ConversationReport) -> K,
) {
    listed.sort_by_key(|it| *it.during.start());
    let mut later = HashMap::<K, usize>::new();
    listed.iter().for_each(|it| *later.entry(key(it)).or_default() += 1);
    listed.retain(|it| {
        later.get_mut(&key(it)).is_some_and(|count| std::mem::replace(count, *count - 1) <= most)
    });
}

impl TeamTotals {
    fn bills(&self) -> impl Iterator<Item = &Arc<ConversationBill>> {
        self.0.values().flat_map(|totals| &totals.statement.0)
    }
}

impl AddAssign for TeamTotals {
    fn add_assign(&mut self, more: Self) {
        add_all(&mut self.0, more.0);
    }
}
