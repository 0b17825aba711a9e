//! What a plan makes of each booked call, and what more the model has to do for it.

use std::collections::{HashMap, HashSet};

use super::lookups::{BookedLookups, Fate};
use super::treatment::{Purpose, Treatment};
use crate::account::listing::{ListChange, more};
use crate::account::plan::Reach;
use crate::account::{
    CallRecord, Conversation, Delivery, Key, MadeCall, Plan, Route, Target, Turn, typical,
};

/// Tokens more than were booked; negative for fewer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign)]
pub(super) struct MoreTokens {
    pub arguments: i64,
    pub results: i64,
    /// The part of those two that always-on would not have.
    pub overhead: i64,
}

/// The work that a plan adds. Each kind takes one turn, for all of a turn's calls at once.
#[derive(Default)]
pub(super) struct Errands {
    searches: MoreTokens,
    /// After a search that did not show the tool.
    descriptions: MoreTokens,
    samples: MoreTokens,
    pub queries: MoreTokens,
}

/// What becomes of one turn's calls.
pub(super) struct Made {
    pub change: MoreTokens,
    /// False if the turn only made calls that the plan does without.
    pub is_needed: bool,
    /// The model reads none of their results, so one script can go on to the next turn's calls.
    pub feeds_script: bool,
}

pub(super) struct Calls<'a> {
    plan: &'a Plan,
    lookups: BookedLookups<'a>,
    /// The tools that the model has looked up, and those whose results' shape it has seen.
    known: HashSet<&'a Target>,
    shapes: HashSet<&'a Target>,
    /// The servers whose every signature it has seen.
    known_servers: HashSet<&'a str>,
    /// How many searches are expected to have missed their tool, and how many calls to need an option.
    not_shown: Expected,
    with_options: Expected,
    /// By link, whether the plan delivers that result in another way, and the same of the latest one.
    is_replaced: HashMap<Key, bool>,
    is_latest_replaced: bool,
    /// The calls of the last turn's scripts, and of this turn's.
    scripted_before: HashSet<(Key, Key)>,
    scripted: HashSet<(Key, Key)>,
}

/// Turns chances into whole events: one happens whenever their sum rounds to the next number.
#[derive(Default)]
struct Expected(f64);

impl Expected {
    fn happens(&mut self, chance: f64) -> bool {
        let before = self.0.round();
        self.0 += chance;
        self.0.round() > before
    }
}

impl MoreTokens {
    /// A call of a meta-tool, all of which is overhead.
    fn errand(arguments: u64, results: u64) -> Self {
        let (arguments, results) = (arguments.cast_signed(), results.cast_signed());
        Self { arguments, results, overhead: arguments + results }
    }

    fn dropping(call: &CallRecord) -> Self {
        Self {
            arguments: more(0, call.arguments),
            results: more(0, call.delivered),
            overhead: more(0, call.overhead),
        }
    }
}

impl Errands {
    /// The errands that come before the calls, in order.
    pub(super) fn take_preparations(&mut self) -> [MoreTokens; 3] {
        [&mut self.searches, &mut self.descriptions, &mut self.samples].map(std::mem::take)
    }
}

impl<'a> Calls<'a> {
    pub(super) fn new(conversation: &'a Conversation, plan: &'a Plan) -> Self {
        let mut lookups = BookedLookups::new(conversation, plan);
        Self {
            plan,
            known: std::mem::take(&mut lookups.found),
            lookups,
            shapes: HashSet::new(),
            known_servers: HashSet::new(),
            with_options: Expected::default(),
            // A rare event is more likely than not only once its chances add up to 0.7.
            not_shown: Expected(-0.2),
            is_replaced: HashMap::new(),
            is_latest_replaced: false,
            scripted_before: HashSet::new(),
            scripted: HashSet::new(),
        }
    }

    /// After compaction, the model has to look its tools up again.
    pub(super) fn forget_history(&mut self) {
        self.known.clear();
        self.known_servers.clear();
        self.shapes.clear();
    }

    /// Whether the plan moves all of this turn's calls into a script.
    pub(super) fn are_scripted(&self, turn: &Turn) -> bool {
        let is_scripted = |call: &MadeCall| {
            Treatment::of(turn, call, self.plan)
                .is_some_and(|it| it.is_newly_scripted(&call.record))
        };
        !turn.made.is_empty() && turn.made.iter().all(is_scripted)
    }

    pub(super) fn treat(
        &mut self,
        turn: &'a Turn,
        listing: &ListChange,
        errands: &mut Errands,
    ) -> Made {
        self.scripted_before = std::mem::take(&mut self.scripted);
        let mut made = Made {
            change: MoreTokens::default(),
            is_needed: turn.made.is_empty(),
            feeds_script: turn.made.iter().all(|call| is_bulky(&call.record))
                && self.are_scripted(turn),
        };
        let served_with = |name| turn.surfaces.iter().any(|surface| surface.has_meta_tool(name));
        let loses_scripts = !listing.has_scripts && served_with(Target::RUN_CODE);
        for call in &turn.made {
            let is_kept = match Purpose::of(call) {
                Purpose::Work => {
                    let change = self.work(turn, call, listing, loses_scripts, errands);
                    made.change += change.unwrap_or_default();
                    made.is_needed |= change.is_some();
                    continue;
                }
                _ if self.plan.is_direct => false,
                Purpose::Lookup => match self.lookups.next_fate() {
                    Fate::Fruitless => listing.has_lookups || !served_with(Target::DESCRIBE),
                    fate => fate == Fate::Kept,
                },
                Purpose::Query => {
                    let linked = call.record.link.and_then(|link| self.is_replaced.get(&link));
                    !linked.copied().unwrap_or(self.is_latest_replaced)
                }
                Purpose::Script => {
                    self.is_latest_replaced = loses_scripts;
                    !loses_scripts
                }
                Purpose::Meta => true,
            };
            made.is_needed |= is_kept;
            if !is_kept {
                made.change += MoreTokens::dropping(&call.record);
            }
        }
        made
    }

    /// `None` if the plan does without the call.
    fn work(
        &mut self,
        turn: &Turn,
        call: &'a MadeCall,
        listing: &ListChange,
        loses_scripts: bool,
        errands: &mut Errands,
    ) -> Option<MoreTokens> {
        let record = &call.record;
        if record.is_from_script() && !loses_scripts && !self.plan.is_direct {
            return Some(MoreTokens::default());
        }
        if record.is_from_script() && self.repeats_a_sample(record) {
            return None;
        }
        let treatment = match Treatment::of(turn, call, self.plan) {
            Some(treatment) if !self.plan.is_direct => treatment,
            None if !self.plan.is_direct && !record.is_from_script() => {
                self.note_delivery(record, false);
                return Some(MoreTokens::default());
            }
            _ => {
                let unwrapping = more(0, record.overhead);
                let results = more(record.unfiltered, record.delivered);
                return Some(MoreTokens { arguments: unwrapping, results, overhead: unwrapping });
            }
        };
        let Treatment { reach, served, sizes, .. } = treatment;
        let is_call = record.route != Route::TaskResult;
        let mut overhead = record.overhead;
        if reach != served && is_call {
            if reach.needs_lookup() {
                self.come_to_know(call, treatment, listing, errands);
            }
            overhead = match reach {
                Reach::Named | Reach::Searched if overhead > 0 => overhead,
                _ if reach.needs_lookup() => typical::WRAPPING + sizes.name,
                _ => 0,
            };
        }
        let (result, filter) = self.deliver(call, treatment, errands);
        let wrapping = more(overhead + filter, record.overhead);
        Some(MoreTokens {
            arguments: wrapping,
            results: more(result, record.delivered),
            overhead: wrapping,
        })
    }

    /// A script often makes a call to see the result's shape, and the next script makes it again.
    /// Without scripts it would be made once.
    fn repeats_a_sample(&mut self, call: &CallRecord) -> bool {
        call.identity.arguments.is_some_and(|arguments| {
            self.scripted.insert((call.target, arguments));
            self.scripted_before.contains(&(call.target, arguments))
        })
    }

    fn come_to_know(
        &mut self,
        call: &'a MadeCall,
        tool: Treatment,
        listing: &ListChange,
        errands: &mut Errands,
    ) {
        let (target, is_shown) = (&*call.target, tool.is_shown_enough(call, listing));
        if is_shown == Some(true)
            || self.known_servers.contains(&*target.server)
            || !self.known.insert(target)
        {
            return;
        }
        if is_shown == Some(false) || self.with_options.happens(typical::SHARE_WITH_OPTIONS) {
            self.look_up(tool, listing, errands);
            self.known_servers
                .extend(listing.small_servers.contains(&target.server).then_some(&*target.server));
        }
    }

    /// Every lookup starts with a search, and takes another turn if that does not show the tool.
    fn look_up(&mut self, tool: Treatment, listing: &ListChange, errands: &mut Errands) {
        let others =
            listing.searchable.saturating_sub(1) as u64 * typical::OTHER_HIT.min(tool.sizes.hit);
        let found = tool.sizes.hit + others.min(typical::OTHER_HITS);
        errands.searches += MoreTokens::errand(typical::LOOKUP_ARGUMENTS, found);
        if self.not_shown.happens(typical::share_not_shown(listing.searchable)) {
            let is_named = tool.reach == Reach::Named;
            let described = if is_named { tool.sizes.compacted } else { typical::SERVER_LISTING };
            errands.descriptions += MoreTokens::errand(typical::LOOKUP_ARGUMENTS, described);
        }
    }

    /// The tokens of the result that the model gets, and of the filter that it writes for it.
    ///
    /// It is taken to need only a small part of a large result, and to be able to write a filter
    /// once it has seen a result of that tool.
    fn deliver(
        &mut self,
        call: &'a MadeCall,
        tool: Treatment,
        errands: &mut Errands,
    ) -> (u64, u64) {
        let record = &call.record;
        if tool.is_newly_scripted(record) {
            self.note_delivery(record, true);
            if !is_bulky(record) {
                return (record.unfiltered, 0);
            }
            if self.shapes.insert(&call.target) {
                let script = record.arguments + typical::WRAPPING + typical::FILTER;
                errands.samples += MoreTokens::errand(script, typical::SAMPLE);
            }
            return (typical::ANSWER, typical::FILTER);
        }
        let can_filter = tool.takes_filter && matches!(tool.reach, Reach::Named | Reach::Searched);
        let had_own_filter =
            record.route == Route::Wrapped && record.delivery == Delivery::Filtered;
        let loses_filter =
            had_own_filter && !can_filter && (tool.reach != tool.served || !tool.has_served_budget);
        let was_cut = record.delivered < record.unfiltered;
        let is_over =
            |budget: Option<u64>| !record.failed && budget.is_some_and(|it| record.raw > it);
        let was_asked_whole =
            record.route == Route::Wrapped && is_over(tool.served_budget) && !was_cut;
        let is_held = is_over(tool.budget) && !was_asked_whole;
        let is_as_booked = (tool.has_served_budget || is_held == was_cut)
            && !loses_filter
            && !record.is_from_script();
        self.note_delivery(record, !is_as_booked);
        let has_seen_shape = (is_held || was_cut) && !self.shapes.insert(&call.target);
        match (is_as_booked, is_held) {
            (true, _) => (record.delivered, 0),
            (false, false) => (record.unfiltered, 0),
            (false, true) if can_filter && has_seen_shape => {
                (typical::ANSWER + typical::HANDLE, typical::FILTER)
            }
            (false, true) => {
                errands.queries +=
                    MoreTokens::errand(typical::HANDLE + typical::FILTER, typical::ANSWER);
                (typical::PREVIEW, 0)
            }
        }
    }

    /// So that the queries of a result go when the result is no longer held.
    fn note_delivery(&mut self, call: &CallRecord, is_replaced: bool) {
        self.is_replaced.extend(call.link.map(|link| (link, is_replaced)));
        if call.delivered < call.unfiltered {
            self.is_latest_replaced = is_replaced;
        }
    }
}

/// Too large for a script to pass on as it is.
fn is_bulky(call: &CallRecord) -> bool {
    call.raw > typical::PASSED_ON
}
