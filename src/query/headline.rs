//! A report's totals, with all that qualifies them.

use std::collections::BTreeSet;

use super::conversation::Comparison;
use super::report::{self, PrunedPart, Report};
use crate::account::{Conversation, Cost, DefinitionsFrom, PartName, TokenCounts, TurnSource};
use crate::hosts::files::HostKind;
use crate::model::prices::Prices;
use crate::model::usage::ProviderUsage;
use crate::plumbing::text::{counted, dollars, grouped, percent, printable, share};

/// `--json` has them all.
const MODELS_SHOWN: usize = 3;
const USERS_SHOWN: usize = 5;

impl Report {
    /// The answer, and then its caveats.
    pub fn headline(&self) -> String {
        self.answer() + &self.caveats()
    }

    pub fn answer(&self) -> String {
        let conversations = counted(self.conversation_count(), "conversation");
        let of_tools = (self.tools.total > 0)
            .then(|| format!("{} tools enabled, counted with {}", self.tools, self.tokenizer));
        let of_tax = format!(
            "Cumulative tax: {} tokens over {} in {conversations}",
            grouped(self.cumulative),
            counted(self.turns, "turn")
        );
        let lines = (self.of_bill().into_iter().chain(of_tools).chain([of_tax]))
            .chain(self.of_interleaved())
            .chain(self.of_savings())
            .chain(self.of_fleet());
        lines.map(|line| printable(&line) + "\n").collect()
    }

    /// How the figures were got, and what they lack.
    pub fn caveats(&self) -> String {
        let lines = (self.of_provider().into_iter().chain(self.of_money()))
            .chain(self.of_lean_modes().into_iter().filter(|_| !self.has_real_modes))
            .chain(self.of_quality());
        lines.map(|line| printable(&line) + "\n").collect()
    }

    fn of_bill(&self) -> Option<String> {
        let Cost { usd, total_usd, unpriced_turns, modelled_turns, .. } = self.cost;
        let (usd, total_usd) = usd.zip(total_usd)?;
        let basis = match modelled_turns {
            0 => "",
            _ if modelled_turns + unpriced_turns == self.turns => " (modelled)",
            _ => " (partly modelled)",
        };
        Some(format!(
            "The bill is {}{}{basis}, of which MCP's tax is {} ({}).",
            if unpriced_turns > 0 { "at least " } else { "" },
            dollars(total_usd),
            dollars(usd),
            share(usd, total_usd)
        ))
    }

    pub fn of_interleaved(&self) -> Option<String> {
        self.turn_sources().contains(&TurnSource::Interleaved).then(|| {
            "That leaves out concurrent conversations that shared a connection, which a proxy alone cannot tell apart. Only their calls are counted. Give the proxy --upstream, and send their model requests there too.".to_owned()
        })
    }

    fn of_provider(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let billed = self.groups.iter().filter(|it| !it.key.is_modelled);
        let mut sums = ProviderUsage::default();
        billed.for_each(|group| sums += group.sums.turns.bill.usage());
        if sums.input > 0 {
            let [input, read, written, output] =
                [sums.input, sums.cache_read, sums.cache_write, sums.output].map(grouped);
            lines.push(format!("The provider counted {input} input tokens ({read} read from the cache, {written} written) and {output} of output."));
        }
        let voided = self.sums.turns.cache_voided as u64;
        lines.extend((voided > 0).then(|| {
            format!("A change to the tool list voided the cache in {}.", counted(voided, "turn"))
        }));
        if !self.cache_losses.is_empty() {
            let all = || self.cache_losses.iter();
            let usd = all().filter_map(|lost| lost.usd).reduce(|sum, more| sum + more);
            lines.push(format!(
                "{} lost a cache, and paid for {} tokens again{}.",
                counted(all().map(|lost| lost.turns).sum(), "turn"),
                grouped(all().map(|lost| lost.tokens).sum()),
                usd.map(|usd| format!(", which cost {} more", dollars(usd))).unwrap_or_default()
            ));
            let whole = dollars(self.by_part.iter().filter_map(|part| part.lost_usd).sum());
            lines.extend(usd.filter(|usd| dollars(*usd) != whole).map(|_| {
                format!("With small misses, and turns without a cache, that is {whole}.")
            }));
        }
        lines.extend(self.drift.iter().take(MODELS_SHOWN).map(ToString::to_string));
        lines
    }

    fn of_money(&self) -> Vec<String> {
        if self.turns == 0 {
            return Vec::new();
        }
        let Cost { weighted, usd, total_usd, unpriced_turns, modelled_turns, .. } = self.cost;
        let is_observed = self.turn_sources().iter().all(|source| source.has_usage());
        let is_weighed = self.sums.turns.undivided == 0.0;
        let mut lines = Vec::from_iter(is_weighed.then(|| {
            format!(
                "With prompt caching{} the tax weighs {} tokens.",
                if is_observed { "" } else { " (modelled)" },
                grouped(weighted)
            )
        }));
        if let Some((usd, total_usd)) = usd.zip(total_usd) {
            let scope = match unpriced_turns {
                0 if is_weighed => "That is".to_owned(),
                0 => "The tax is".to_owned(),
                _ => format!(
                    "Only {} of {} have a price, and {} are unpriced. In the priced ones, the tax is",
                    grouped(self.turns.saturating_sub(unpriced_turns)),
                    counted(self.turns, "turn"),
                    grouped(unpriced_turns)
                ),
            };
            let date = self.prices_date.as_ref().map(|date| format!(" (prices of {date})"));
            let (usd, total_usd) = (dollars(usd), dollars(total_usd));
            lines.push(format!(
                "{scope} {usd} of a bill of {total_usd}{}.",
                date.unwrap_or_default()
            ));
        }
        if modelled_turns > 0 {
            let assumed = self.groups.iter().filter(|it| {
                it.sums.amount.modelled_turns > 0.0
                    && !TurnSource::parse(&it.key.turn_source).has_usage()
            });
            let models = BTreeSet::from_iter(
                assumed.filter_map(|it| it.key.host.as_ref().zip(it.key.model.as_ref())),
            );
            let models = models.into_iter().map(|(host, it)| format!(", {host} as {it}"));
            lines.push(format!(
                "The bill of {} is modelled: {}{}.",
                counted(modelled_turns, "turn"),
                self.assumed,
                models.collect::<String>()
            ));
        }
        if !self.unpriced_models.is_empty() {
            lines.extend(self.of_unpriced_models());
        } else if unpriced_turns > 0 {
            lines.push("--model NAME prices turns that were not observed.".to_owned());
        }
        lines
    }

    /// Names them, and gives the lines that would price them.
    pub fn of_unpriced_models(&self) -> Vec<String> {
        let models: Vec<_> = self.unpriced_models.iter().map(String::as_str).collect();
        let opening = format!(
            "No price is known for {}. Add these lines, with dollars a million tokens, to prices.toml in ctxtax's config folder or to a file for --prices:",
            models.join(", ")
        );
        let lines = models.iter().take(MODELS_SHOWN).flat_map(|model| Prices::lines_for(model));
        let opening = (!models.is_empty()).then_some(opening);
        opening.into_iter().chain(lines.map(|line| format!("  {line}"))).collect()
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
            let Comparison { paid, otherwise } = report::without_ctxtax(self.sums);
            lines.extend(
                paid.beside(otherwise)
                    .map(|it| format!("The whole bill was {it} than always-on's (modelled).")),
            );
        }
        lines
    }

    /// Other plans are priced only for the conversations that are listed.
    fn of_lean_modes(&self) -> Vec<String> {
        let (mut taxes, mut bills, mut without_facts) = ([0; 3], [Cost::default(); 3], 0);
        for (conversation, lean) in
            self.conversations.iter().filter_map(|it| Some((it, it.modelled?)))
        {
            taxes
                .iter_mut()
                .zip([conversation.cumulative, lean.deferred, lean.search])
                .for_each(|(sum, more)| *sum += more);
            bills
                .iter_mut()
                .zip([conversation.cost, lean.bills[0], lean.bills[1]])
                .for_each(|(sum, more)| *sum += more);
            without_facts += u64::from(!lean.has_all_facts);
        }
        if taxes[0] == 0 {
            return Vec::new();
        }
        let which = if (self.conversations.len() as u64) < self.conversation_count() {
            "the latest "
        } else {
            ""
        };
        let [paid, deferred, search] = taxes.map(grouped);
        let mut lines = vec![format!(
            "Where {which}always-on conversations paid {paid}, deferred would have cost {deferred} and search {search} (modelled)."
        )];
        lines.extend(bills[1].beside(bills[0]).zip(bills[2].beside(bills[0])).map(|(deferred, search)| {
            format!("Their whole bill would have been {deferred} in deferred, and {search} in search.")
        }));
        if without_facts > 0 {
            lines.push(format!(
                "For {} of those, {}.",
                counted(without_facts, "conversation"),
                Conversation::WITHOUT_FACTS
            ));
        }
        lines
    }

    pub fn of_pruned(&self) -> Vec<String> {
        let Some(PrunedPart {
            before, turns, undivided_turns, left_out_turns, may_lack_tiers, ..
        }) = &self.pruned
        else {
            return Vec::new();
        };
        let count = |turns: &u64| (*turns > 0).then(|| counted(*turns, "turn"));
        let lines = [
            count(turns).map(|it| format!("Conversations that ended before {before} were pruned. The totals have {it} of theirs.")),
            count(undivided_turns).map(|it| format!("Only the tax and the dollars are known of {it}, so figures of tools, calls and kinds of token leave those out.")),
            count(turns).filter(|_| *may_lack_tiers).map(|it| format!("A `long_above` of your prices applies to those {it} only if the prune had it too.")),
            count(left_out_turns).map(|it| format!("Left out here: {it} from before {before}, which were pruned to sums by whole day.")),
        ];
        lines.into_iter().flatten().collect()
    }

    pub fn of_implausible_turns(&self) -> Option<String> {
        (self.sums.turns.implausible > 0.0).then(|| {
            format!(
                "The bill may be far too high: it has {} of over {} tokens, which no model takes. `ctxtax report --by turn` shows which.",
                counted(self.sums.turns.implausible as u64, "turn"),
                grouped(ProviderUsage::MOST_PLAUSIBLE)
            )
        })
    }

    /// Of the dollars that no reply's own figures are behind.
    pub fn of_estimates(&self) -> Vec<String> {
        let outputs = (self.estimated_outputs > 0).then(|| {
            format!(
                "The output of {} is estimated from its text, as the provider's last figure is missing.",
                counted(self.estimated_outputs, "turn")
            )
        });
        let unlogged = self.by_part.iter().filter(|it| it.label.name == PartName::UNLOGGED);
        let unlogged =
            unlogged.filter_map(|it| it.total_usd).reduce(|sum, more| sum + more).map(|usd| {
                format!(
                    "The bill has {} for requests that only the host's own total shows.",
                    dollars(usd)
                )
            });
        let compactions = (self.unbilled_compactions > 0).then(|| {
            format!(
                "The bill leaves out {}, since the host does not log their usage.",
                counted(self.unbilled_compactions, "compaction")
            )
        });
        outputs.into_iter().chain(unlogged).chain(compactions).collect()
    }

    fn of_unread_logs(&self) -> Option<String> {
        let logs =
            Some(self.gaps.unread_logs.iter().map(|it| it.logs).sum()).filter(|logs| *logs > 0)?;
        let users = BTreeSet::from_iter(
            self.gaps.unread_logs.iter().filter_map(|it| it.whose.user.as_deref()),
        );
        let whose = if users.is_empty() {
            String::new()
        } else {
            format!(" ({})", some_of(&Vec::from_iter(users)))
        };
        Some(format!(
            "The figures may be too low: {} of the hosts could not be read in full{whose}. `ctxtax import` on that machine says why.",
            counted(logs, "log")
        ))
    }

    /// Budgets, and users who have gone silent.
    pub fn of_fleet(&self) -> Vec<String> {
        let silent: Vec<_> =
            self.pushers.iter().filter(|it| it.silent).map(|it| it.user.as_str()).collect();
        let warning = (!silent.is_empty()).then(|| {
            format!(
                "The figures may be too low: nothing has been pushed lately by {} ({}).",
                counted(silent.len() as u64, "user"),
                some_of(&silent)
            )
        });
        warning.into_iter().chain(self.budgets.iter().map(ToString::to_string)).collect()
    }

    /// Of logged turns whose definitions the log does not have.
    pub fn of_definitions(&self) -> Vec<String> {
        let without_calls = self.groups.iter().find(|it| report::hides_calls(it)).map(|it| {
            let host = it.key.host.as_deref().unwrap_or_default();
            format!("Some reports of {host} have definitions and no calls, so MCP's share may be too low, and no tool is said to be unused. LiteLLM hides calls with turn_off_message_logging.")
        });
        let (reported, others): (Vec<_>, Vec<_>) =
            self.groups.iter().partition(|it| it.key.turn_source == TurnSource::Reported.name());
        let untold = report::turns_by_host(reported, DefinitionsFrom::Unknown).into_iter().map(|(host, turns)| {
            format!("The bill of {} of {host} is exact, but its reports have no definitions, and give the parts only by size. {}", counted(turns, "turn"), more_from(host))
        });
        let unknown = report::turns_by_host(others, DefinitionsFrom::Unknown).into_iter().map(|(host, turns)| {
            format!(
                "MCP definitions are unknown in {} of {host}, and what is unknown is left out. `ctxtax audit --yes` starts its servers to read them.",
                counted(turns, "turn")
            )
        });
        let supplied = report::turns_by_host(&self.groups, DefinitionsFrom::Catalogue)
            .into_iter()
            .map(|(host, turns)| {
                format!(
                    "In {} of {host}, definitions are as its servers later listed them.",
                    counted(turns, "turn")
                )
            });
        untold.chain(without_calls).chain(unknown).chain(supplied).collect()
    }

    /// What a reader must know to trust the figures.
    pub fn of_quality(&self) -> Vec<String> {
        let has = |counts: TokenCounts| {
            self.groups.iter().any(|it| it.key.token_counts.as_deref() == Some(counts.name()))
        };
        let remarks = [
            (
                self.turn_sources().contains(&TurnSource::Inferred),
                "Inferred turns are an estimate: they miss turns without calls, and cannot see compaction.",
            ),
            (
                has(TokenCounts::Scaled),
                "Claude's and Gemini's shares are estimates in their own tokens, scaled towards the provider's total.",
            ),
            (
                has(TokenCounts::Estimated),
                "Counts for Claude and Gemini are estimates: their tokenizers are not included. Dollars allow for the difference.",
            ),
        ];
        let mut lines: Vec<_> = remarks
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, line)| line.to_owned())
            .collect();
        lines.extend(self.of_definitions());
        lines.extend(
            BTreeSet::from_iter(self.groups.iter().flat_map(|it| &it.key.profile))
                .into_iter()
                .map(|profile| format!("Host profile: {profile}.")),
        );
        lines.extend(self.of_omissions());
        lines
    }

    /// What the figures lack.
    pub fn of_omissions(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.of_unread_logs());
        lines.extend(self.of_estimates());
        lines.extend(self.of_implausible_turns());
        lines.extend(self.of_pruned());
        let pruned = || {
            self.groups
                .iter()
                .filter(|it| it.key.pruned_before.is_some() && it.sums.amount.turns > 0.0)
        };
        let pruned_zones = BTreeSet::from_iter(pruned().flat_map(|it| &it.key.zone));
        lines.extend(pruned_zones.into_iter().filter(|zone| **zone != self.timezone).map(|zone| {
            format!("Some pruned turns are in the days of {zone}, not those of {}.", self.timezone)
        }));
        if pruned().any(|it| it.key.zone.is_none()) {
            lines.push("An older ctxtax pruned some turns. They have no day, user, project or model, and no dollars by server or tool.".to_owned());
        }
        if self.gaps.lost_events > 0 {
            lines.push(format!(
                "Lost while the ledger and its spool could not be written, and so not counted: {}.",
                counted(self.gaps.lost_events, "event")
            ));
        }
        if self.estimated_calls > 0 {
            lines.push(format!(
                "Estimated from size, because the meter was behind: {}.",
                counted(self.estimated_calls, "call")
            ));
        }
        lines
    }
}

fn some_of(users: &[&str]) -> String {
    let more = if users.len() > USERS_SHOWN { " and others" } else { "" };
    users[..users.len().min(USERS_SHOWN)].join(", ") + more
}

/// The setting with which a source's reports would tell more.
fn more_from(host: &str) -> &'static str {
    match HostKind::named(host) {
        Some(HostKind::ClaudeCode) => {
            "OTEL_LOG_TOOL_DETAILS=1 adds the names of MCP's tools and the shell's programs."
        }
        Some(HostKind::Codex) => {
            "No flag adds them; its own logs have them, through `ctxtax push`."
        }
        _ if host == "litellm" => {
            "LiteLLM's store_prompts_in_spend_logs, without turn_off_message_logging, adds whole requests."
        }
        _ if host == "bedrock" => {
            "Text delivery in Bedrock's invocation logging adds whole requests; import its `data` folder too."
        }
        _ => {
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true adds definitions and results to spans."
        }
    }
}
