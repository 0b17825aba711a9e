//! Counting one whole request and its reply, before it is known whose conversation they are.

use std::sync::Arc;

use super::Recording;
use super::threads::Held;
use crate::account::{
    CarriedCalls, ConversationKind, Key, MadeIn, Observed, Prediction, RequestFacts, SeenCall,
};
use crate::model::names;
use crate::model::requests::{Item, Prompt};
use crate::model::tokens::Tokenizer;
use crate::model::usage::AdvisorUsage;
use crate::sources::prompt::{
    self, Counted, CountedFor, Naming, Offered, PairedCall, PartSums, Preamble, PromptCounter,
    Role, Tokens,
};

pub struct CountedRequest {
    /// Without its source, its conversation, its times and its new calls.
    pub turn: Observed,
    pub advisors: Vec<AdvisorUsage>,
    pub(super) preamble: Preamble,
    pub(super) history: Vec<Counted>,
    /// The calls in that history, and those that the provider made during the reply.
    pub(super) earlier_calls: Vec<PairedCall>,
    pub(super) own_calls: Vec<PairedCall>,
    pub(super) reply_id: Option<String>,
    pub(super) held: Held,
}

impl Recording {
    /// For a request whose neighbours are not at hand. Its new calls are those of the model's last reply.
    pub fn count_alone(self, naming: Naming, counter: &mut PromptCounter) -> CountedRequest {
        let mut counted = self.count(None, naming, counter);
        let is_call = |item: &&Counted| matches!(item.role, Role::Call { .. });
        let is_answer = |item: &&Counted| {
            !is_call(item) && !matches!(item.role, Role::Text { is_from_model: true })
        };
        let last_reply =
            counted.history.iter().rev().skip_while(is_answer).take_while(|it| !is_answer(it));
        let first_new = counted.earlier_calls.len() - last_reply.filter(is_call).count();
        let new = counted.earlier_calls[first_new..].iter().chain(&counted.own_calls);
        counted.turn.calls = new.map(|paired| paired.call.clone()).collect();
        counted
    }

    /// `held` is the history that the provider holds, if the request continues one and it was seen.
    pub(super) fn count(
        self,
        held: Option<Held>,
        naming: Naming,
        counter: &mut PromptCounter,
    ) -> CountedRequest {
        let Self { api, mut prompt, mut reply, model_name, alias, model } = self;
        let reading = CountedFor { naming, model: &model };
        let of_provider = Prompt::of_provider_work(api, &reply.output);
        let mut count = |items: &[Item]| -> Vec<_> {
            items.iter().map(|it| counter.item(it, &reading)).collect()
        };
        let is_history_unseen = prompt.continues.is_some() && held.is_none();
        let held = held.unwrap_or_default();
        prompt.load(held.loaded);
        let history = [held.history, count(&prompt.items)].concat();
        let output = reply.output.iter().filter(|_| prompt.is_held);
        let added = count(&Prompt::of_output(api, output).items);
        let own_calls = prompt::calls_in(&count(&of_provider.items), MadeIn::ThisTurn);

        let mut preamble = counter.preamble(&prompt, &reading);
        let written: Tokens = history.iter().map(|item| item.tokens).sum();
        let predicted = preamble.predicted() + written.predicted;
        // The provider sent these definitions to the model, though the request did not have them.
        if !of_provider.tools.is_empty() {
            prompt.load(of_provider.tools);
            preamble = counter.preamble(&prompt, &reading);
        }
        tracing::debug!(
            "tokenized {} new bytes of a request",
            std::mem::take(&mut counter.bytes_tokenized)
        );

        let earlier_calls = prompt::calls_in(&history, MadeIn::TurnBefore);
        let all_calls = || earlier_calls.iter().chain(&own_calls);
        let of_mcp = sum(all_calls().filter(|it| !it.call.target.is_hosts_own()));
        let of_host = sum(all_calls().filter(|it| it.call.target.is_hosts_own()));
        let all_text = preamble.system.ours + written.ours + sum(own_calls.iter()).ours;
        let rest = all_text.saturating_sub(of_mcp.ours + preamble.mentioned.ours);
        let unread_parts = history.iter().map(|item| item.unread_parts).sum::<u64>()
            + u64::from(prompt.has_provider_tools || is_history_unseen);
        let mut parts = PartSums::default();
        parts.extend(
            preamble.offered.parts.iter().chain(history.iter().flat_map(|item| &item.parts)),
        );
        all_calls().for_each(|it| parts.add_images(&it.call.target, it.images));
        if let Some((written, usage)) = reply.unfinished.take().zip(reply.usage.as_mut()) {
            usage.output = usage
                .output
                .max(counter.of_result(&Item::text(written), &reading).tokens.predicted as u64);
            reply.facts.is_output_estimated = true;
        }

        let (offered, surface) = (&preamble.offered, preamble.offered.surface(counter.tokenizer));
        let request = RequestFacts {
            model: names::booked(&model_name).into(),
            alias: alias.map(|alias| names::booked(&alias).into()),
            unread_parts: Some(unread_parts),
            host_tools: offered.host_tools.ours,
            rest,
            counted: Some(surface.always_on + of_mcp.ours + offered.host_tools.ours + rest),
            predicted: Some(predicted.round() as u64),
            parts: Prediction {
                definitions: offered.all_definitions().predicted.round() as u64,
                texts: (offered.all_instructions().predicted + of_mcp.predicted).round() as u64,
                host_tools: offered.host_tools.predicted.round() as u64,
                host_calls: of_host.predicted.round() as u64,
            },
            usage: reply.usage,
            reply: reply.facts,
            ..RequestFacts::default()
        };
        let turn = Observed {
            kind: if preamble.has_tools { ConversationKind::Main } else { ConversationKind::Side },
            reply_id: reply.id.as_deref().map(Key::of),
            carried: CarriedCalls::sums(all_calls().map(|it| &it.call)),
            fixed: parts.fixed(),
            texts: parts.texts(),
            ..Observed::new(Arc::new(surface), request)
        };
        let held = Held {
            history: added,
            loaded: prompt.loaded().filter(|_| prompt.is_held).cloned().collect(),
        };
        CountedRequest {
            turn,
            advisors: reply.advisors,
            preamble,
            history,
            earlier_calls,
            own_calls,
            reply_id: reply.id,
            held,
        }
    }
}

/// An advisor is another model, which the provider asks during the reply. Its turn is one of a side conversation.
pub fn of_advisor(turn: &Observed, advisor: &AdvisorUsage, tokenizer: Tokenizer) -> Observed {
    let request = RequestFacts {
        model: names::booked(&advisor.model).into(),
        usage: Some(advisor.usage),
        reply: turn.request.reply.of_side_request(&advisor.model),
        ..RequestFacts::default()
    };
    let Observed { source, is_named, seen_by, started, ended, .. } = *turn;
    let blank = Observed::new(Arc::new(Offered::default().surface(tokenizer)), request);
    Observed { kind: ConversationKind::Side, source, is_named, seen_by, started, ended, ..blank }
}

fn sum<'a>(calls: impl Iterator<Item = &'a PairedCall>) -> Tokens {
    let tokens = |&PairedCall { call: SeenCall { arguments, result, .. }, predicted, .. }| {
        Tokens::of_text(arguments + result, predicted)
    };
    calls.map(tokens).sum()
}
