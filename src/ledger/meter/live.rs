//! Metrics from usage events, by the same arithmetic as the reports.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::account::{
    CallRecord, CallsByTurn, Crowding, Event, Key, Served, Source, SurfaceCost, Target, Timeline,
    Turn,
};
use crate::ledger::metrics::{Metrics, TAX_KINDS};
use crate::plumbing::time::Timestamp;

/// Beyond this, the longest-idle half is closed. The ledger has no such limit.
const MAX_OPEN_CONVERSATIONS: usize = 10_000;
const MAX_ENDED_SOURCES: usize = 256;

pub(super) struct Live {
    metrics: Arc<Metrics>,
    timeline: Timeline,
    /// By declared conversation, or else by source.
    open: HashMap<Key, Open>,
    ended_sources: HashSet<Key>,
    ended_since_sweep: usize,
    next_shrinking: Timestamp,
}

struct Open {
    conversation: CallsByTurn,
    crowding: Crowding,
    is_declared: bool,
    team: Option<String>,
    turn_gap: Duration,
    last_ended: Timestamp,
    /// Nothing has happened since its figures were published in full.
    is_settled: bool,
    is_shrunk: bool,
    published_tax: [u64; 5],
    published_turns: usize,
    bucketed_turns: usize,
}

impl Live {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            timeline: Timeline::default(),
            open: HashMap::new(),
            ended_sources: HashSet::new(),
            ended_since_sweep: 0,
            next_shrinking: Timestamp::default(),
        }
    }

    pub(super) fn record(&mut self, event: &Event) {
        match event {
            Event::Served { served, .. } => self.record_served(served),
            Event::Observed { .. } => {}
            Event::Call { source, target, call, .. } => {
                self.count_call(target, call);
                self.place_call(source, call);
                self.shrink_idle(call.ended, source.conversation_idle);
            }
        }
    }

    fn record_served(&mut self, served: &Served) {
        self.timeline.insert(served.clone());
        if let Some(surface) =
            self.timeline.of_source(served.source).last().and_then(|it| it.surface.as_ref())
        {
            self.open
                .values_mut()
                .filter(|open| open.conversation.sources().contains(&served.source))
                .for_each(|open| open.is_settled = false);
            return self.show_surface(surface);
        }
        self.close(served.source);
        self.ended_sources.insert(served.source);
        self.ended_since_sweep += 1;
        if self.ended_since_sweep > MAX_ENDED_SOURCES {
            self.ended_since_sweep = 0;
            let in_use: HashSet<_> =
                self.open.values().flat_map(|open| open.conversation.sources()).collect();
            self.ended_sources
                .extract_if(|source| !in_use.contains(source))
                .for_each(|source| self.timeline.forget(source));
        }
    }

    fn show_surface(&self, surface: &SurfaceCost) {
        let count = surface.offered_tools().iter().filter(|tool| tool.enabled).count();
        self.metrics.tools.with_label_values(&["enabled"]).set(count as i64);
        self.metrics
            .tools
            .with_label_values(&["disabled"])
            .set((surface.offered_tools().len() - count) as i64);
        self.metrics.definition_tokens.reset();
        for tool in surface.tools.iter().filter(|tool| tool.tokens > 0) {
            self.metrics
                .definition_tokens
                .with_label_values(&[&tool.server, &tool.name])
                .set(tool.tokens as i64);
        }
        for (tool, tokens) in surface.loaded_tools().filter(|(_, tokens)| *tokens > 0) {
            let labels = [&tool.server, &tool.name];
            self.metrics.definition_tokens.with_label_values(&labels).add(tokens as i64);
        }
    }

    fn count_call(&self, target: &Target, call: &CallRecord) {
        let (metrics, server, tool) = (&self.metrics, target.server.as_str(), target.label());
        metrics
            .calls
            .with_label_values(&[server, &tool, if call.failed { "error" } else { "ok" }])
            .inc_by(call.count());
        metrics.argument_tokens.with_label_values(&[server, &tool]).inc_by(call.arguments);
        metrics.result_tokens.with_label_values(&[server, &tool, "raw"]).inc_by(call.raw);
        metrics
            .result_tokens
            .with_label_values(&[server, &tool, "delivered"])
            .inc_by(call.delivered);
        if call.count() > 0 {
            let seconds = (call.ended.0 - call.started.0) as f64 / 1e6;
            metrics.call_duration.with_label_values(&[server]).observe(seconds);
        }
        metrics.estimated_calls.inc_by(call.estimated.into());
    }

    fn place_call(&mut self, source: &Source, call: &CallRecord) {
        let key = call.owner();
        if self
            .open
            .get(&key)
            .is_some_and(|open| !open.is_declared && source.has_gone_idle(open.last_ended, call))
        {
            self.close(key);
        }
        if self.open.len() >= MAX_OPEN_CONVERSATIONS {
            let mut by_age: Vec<_> =
                self.open.iter().map(|(key, open)| (open.last_ended, *key)).collect();
            by_age.sort_unstable();
            by_age
                .into_iter()
                .take(MAX_OPEN_CONVERSATIONS / 2)
                .for_each(|(_, key)| self.close(key));
        }
        let open = self.open.entry(key).or_insert_with(|| Open {
            conversation: CallsByTurn::new(source.turn_gap),
            crowding: Crowding::default(),
            is_declared: call.conversation.is_some(),
            team: source.affiliation.team.clone(),
            turn_gap: source.turn_gap,
            last_ended: call.ended,
            is_settled: false,
            is_shrunk: false,
            published_tax: [0; 5],
            published_turns: 0,
            bucketed_turns: 0,
        });
        open.conversation.add(call);
        open.crowding.add(source, call);
        if open.crowding.is_crowded() {
            static WARNING: std::sync::Once = std::sync::Once::new();
            WARNING.call_once(|| tracing::warn!("several conversations seem to share a connection, so their calls get no turns and no tax; add --upstream, and send their model requests here too"));
        }
        open.last_ended = open.last_ended.max(call.ended);
        open.is_settled = false;
        open.is_shrunk = false;
    }

    /// A declared conversation never ends, and few are taken up again.
    fn shrink_idle(&mut self, now: Timestamp, idle: Duration) {
        if now < self.next_shrinking {
            return;
        }
        self.next_shrinking = now.plus(idle / 4);
        for open in self
            .open
            .values_mut()
            .filter(|open| !open.is_shrunk && open.last_ended.plus(idle) < now)
        {
            open.publish(&self.timeline, &self.metrics, None, true);
            open.shrink(&self.timeline);
        }
    }

    fn close(&mut self, key: Key) {
        if let Some(mut open) = self.open.remove(&key) {
            open.publish(&self.timeline, &self.metrics, None, true);
        }
    }

    /// Brings the turn metrics up to date.
    /// `oldest_open` tells, per source, since when a call has been running.
    pub(super) fn publish(&mut self, oldest_open: &HashMap<Key, Timestamp>) {
        let now = Timestamp::now();
        for open in self.open.values_mut().filter(|open| !open.is_settled) {
            let busy_since = open
                .conversation
                .sources()
                .iter()
                .filter_map(|source| oldest_open.get(source))
                .min()
                .copied();
            let has_paused = busy_since.is_none() && open.last_ended.plus(open.turn_gap) < now;
            open.publish(&self.timeline, &self.metrics, busy_since, has_paused);
        }
    }
}

fn tax_by_kind(turns: &[Turn]) -> [u64; 5] {
    std::array::from_fn(|kind| turns.iter().map(|turn| turn.by_kind()[kind]).sum())
}

impl Open {
    /// Only growth is published, so what is left can stand for all that has been.
    fn shrink(&mut self, timeline: &Timeline) {
        self.conversation.forget_turns();
        let turns = self.conversation.turns(timeline);
        self.published_tax = tax_by_kind(&turns);
        self.published_turns = turns.len();
        self.bucketed_turns = turns.len();
        self.is_shrunk = true;
    }

    fn publish(
        &mut self,
        timeline: &Timeline,
        metrics: &Metrics,
        busy_since: Option<Timestamp>,
        has_paused: bool,
    ) {
        if self.crowding.is_crowded() {
            self.is_settled = true;
            return;
        }
        // Counters cannot fall, so bursts that a running call may yet join into one are held back.
        let turns = match busy_since {
            Some(time) => self.conversation.without_bursts_after(time).turns(timeline),
            None => self.conversation.turns(timeline),
        };
        for ((kind, published), total) in
            TAX_KINDS.iter().zip(&mut self.published_tax).zip(tax_by_kind(&turns))
        {
            let more = total.saturating_sub(*published);
            metrics.tax_tokens.with_label_values(&[kind]).inc_by(more);
            if let Some(team) = &self.team {
                metrics.team_tax_tokens.with_label_values(&[team]).inc_by(more);
            }
            *published = total.max(*published);
        }
        metrics.turns.inc_by(turns.len().saturating_sub(self.published_turns) as u64);
        self.published_turns = self.published_turns.max(turns.len());
        for turn in turns
            .iter()
            .take(turns.len().saturating_sub(usize::from(!has_paused)))
            .skip(self.bucketed_turns)
        {
            metrics.turn_tax.observe(turn.tax as f64);
            self.bucketed_turns += 1;
        }
        self.is_settled = has_paused;
    }
}
