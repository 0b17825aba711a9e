//! A report's totals, with all that qualifies them.

use std::collections::BTreeSet;

use super::{Report, TokenCounts};
use crate::tax::{RequestFacts, TurnSource};
use crate::text::{counted, dollars, grouped, percent, printable};

impl Report {
    pub fn headline(&self) -> String {
        let conversations = counted(self.conversations.len() as u64, "conversation");
        let opening = [
            format!("{} tools enabled, counted with {}", self.tools, self.tokenizer),
            format!(
                "Cumulative tax: {} tokens over {} in {conversations}",
                grouped(self.cumulative),
                counted(self.turns, "turn")
            ),
        ];
        let lines = opening
            .into_iter()
            .chain(self.of_provider())
            .chain(self.of_money())
            .chain(self.of_savings())
            .chain(self.of_quality());
        lines.map(|line| printable(&line) + "\n").collect()
    }

    fn observed(&self) -> impl Iterator<Item = &RequestFacts> {
        self.conversations.iter().flat_map(|it| &it.turns).filter_map(|turn| turn.observed.as_ref())
    }

    fn of_provider(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let usages = self
            .observed()
            .filter_map(|it| it.usage)
            .map(|it| [it.input, it.cache_read, it.cache_write, it.output]);
        if let Some(sums) =
            usages.reduce(|sums, more| [0, 1, 2, 3].map(|index| sums[index] + more[index]))
        {
            let [input, read, written, output] = sums.map(grouped);
            lines.push(format!("The provider counted {input} input tokens ({read} read from the cache, {written} written) and {output} of output."));
        }
        let voided = self.observed().filter(|it| it.cache_voided).count() as u64;
        lines.extend((voided > 0).then(|| {
            format!("A change to the tool list voided the cache in {}.", counted(voided, "turn"))
        }));
        lines
    }

    fn of_money(&self) -> Option<String> {
        let is_observed =
            self.conversations.iter().all(|it| it.turn_source == TurnSource::Observed);
        let mut line = format!(
            "With prompt caching{} the tax weighs {} tokens",
            if is_observed { "" } else { " (modelled)" },
            grouped(self.cost.weighted)
        );
        line.extend(self.cost.usd.map(|usd| format!(": {}", dollars(usd))));
        line.extend(
            self.cost
                .total_usd
                .map(|total| format!(", of {} for the observed requests", dollars(total))),
        );
        line.extend(
            self.prices_date
                .as_ref()
                .filter(|_| self.cost.usd.is_some())
                .map(|date| format!(" (prices of {date})")),
        );
        line += ".";
        let unpriced = self.conversations.iter().filter(|it| it.cost.unpriced_turns > 0);
        let models: BTreeSet<_> = unpriced.filter_map(|it| it.model.as_deref()).collect();
        if !models.is_empty() {
            line += &format!(
                " No price is known for {}; see --prices.",
                Vec::from_iter(models).join(", ")
            );
        } else if self.cost.unpriced_turns > 0 {
            line += " --model NAME prices turns that were not observed.";
        }
        (self.turns > 0).then_some(line)
    }

    fn of_savings(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let cut = self
            .by_tool
            .iter()
            .map(|tool| tool.usage)
            .filter(|it| it.raw_result_tokens > it.result_tokens);
        let (raw, delivered) =
            cut.fold((0, 0), |sums, it| (sums.0 + it.raw_result_tokens, sums.1 + it.result_tokens));
        if raw > 0 {
            lines.push(format!("Of {} tokens in results that were filtered, cut or left to scripts, {} reached the model.", grouped(raw), grouped(delivered)));
        }
        if self.saving != 0 {
            let (verb, amount) =
                (if self.saving > 0 { "Saved" } else { "Lost" }, self.saving.unsigned_abs());
            lines.push(format!(
                "{verb} against plain always-on, net of any lookups and their turns: {} tokens ({}, modelled).",
                grouped(amount),
                percent(amount, self.always_on)
            ));
        }
        let modelled = self
            .conversations
            .iter()
            .filter_map(|it| Some([it.cumulative, it.modelled?.deferred, it.modelled?.search]));
        if let Some(sums) =
            modelled.reduce(|sums, more| [0, 1, 2].map(|mode| sums[mode] + more[mode]))
        {
            let [paid, deferred, search] = sums.map(grouped);
            lines.push(format!("Where always-on conversations paid {paid}, deferred would have cost {deferred} and search {search} (modelled)."));
        }
        lines
    }

    fn of_quality(&self) -> Vec<String> {
        let has = |counts| self.conversations.iter().any(|it| it.token_counts == counts);
        let remarks = [
            (
                self.conversations.iter().any(|it| it.turn_source == TurnSource::Inferred),
                "Inferred turns are an estimate: they miss turns without calls, and cannot see compaction.",
            ),
            (
                has(TokenCounts::Scaled),
                "Claude's and Gemini's shares are estimates, scaled to the provider's total.",
            ),
            (
                has(TokenCounts::Estimated),
                "Counts for Claude and Gemini are estimates: their tokenizers are not included.",
            ),
        ];
        let mut lines: Vec<_> = remarks
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, line)| line.to_owned())
            .collect();
        let profiles: BTreeSet<_> =
            self.conversations.iter().filter_map(|it| it.profile.as_ref()).collect();
        lines.extend(profiles.into_iter().map(|profile| format!("Host profile: {profile}.")));
        if self.estimated_calls > 0 {
            lines.push(format!(
                "Estimated from size, because the meter was behind: {}.",
                counted(self.estimated_calls, "call")
            ));
        }
        lines.extend(self.other_tokenizers.iter().map(|other| {
            format!("Counts in {other} are left out; see them with --tokenizer {other}.")
        }));
        lines
    }
}
