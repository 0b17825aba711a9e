//! The name and meaning of every series.

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub name: &'static str,
    pub help: &'static str,
}

macro_rules! series {
    ($($constant:ident $name:literal $help:literal)*) => {
        $(pub const $constant: &Series = &Series { name: concat!("ctxtax_", $name), help: $help };)*
        pub const ALL: &[&Series] = &[$($constant),*];
    };
}

series! {
    INFO "info" "Always 1; names the version and the tokenizer."
    TOOLS "tools" "Tools that the servers offer."
    DEFINITION_TOKENS "definition_tokens" "Tokens that a listed definition adds to each turn."
    CONVERSATIONS "conversations_total" "Conversations."
    TURNS "turns_total" "Model turns, closing turns included."
    TURN_TAX "turn_tax_tokens" "Tax of one turn."
    TAX_TOKENS "tax_tokens_total" "Cumulative tax."
    TEAM_TAX_TOKENS "team_tax_tokens_total" "Cumulative tax of each team."
    BILL_USD "bill_usd_total" "The whole bill of the turns that have a price."
    TAX_USD "tax_usd_total" "The tax's share of that."
    PART_TOKENS "part_tokens_total" "The model's tokens, by kind of part."
    PART_USD "part_usd_total" "The whole bill, by kind of part."
    PART_LOST_USD "part_lost_usd_total" "The share of that which lost caches caused."
    MODEL_BILL_USD "model_bill_usd_total" "The whole bill of each model."
    SERVER_TAX_USD "server_tax_usd_total" "Each server's share of the tax."
    UNPRICED_TURNS "unpriced_turns_total" "Turns that the dollars leave out."
    MODELLED_TURNS "modelled_turns_total" "Turns whose dollars are modelled."
    SPENT_USD "spent_usd" "The bill, or the tax, of the present day, week or month."
    BUDGET_USD "budget_usd" "The configured limit on that."
    PUSHERS "pushers" "Users who push, and whether they have lately."
    ALWAYS_ON_TOKENS "always_on_tokens_total" "What the same work would have cost always-on (modelled)."
    DISCOVERY_TOKENS "discovery_tokens_total" "The part of the tax that lookups and their wrapping caused."
    PROVIDER_TOKENS "provider_tokens_total" "The provider's own counts of observed turns."
    CACHE_WEIGHTED_TOKENS "cache_weighted_tokens_total" "Cumulative tax with cached tokens at their relative price."
    CACHE_VOIDED_TURNS "cache_voided_turns_total" "Observed turns whose tool list had changed."
    CALLS "calls_total" "Tool calls, resource reads and prompts."
    CALL_DURATION "call_duration_seconds" "From a call's arrival to its answer."
    ARGUMENT_TOKENS "argument_tokens_total" "Tokens of arguments, counted once."
    RESULT_TOKENS "result_tokens_total" "Tokens of results, counted once."
    ESTIMATED_CALLS "estimated_calls_total" "Calls estimated from their size because the meter's queue was full."
    SANDBOX_RUNS "sandbox_runs_total" "Filters, queries and scripts, by how they ended."
    HELD_RESULTS "held_results_total" "Results stored under a handle, or delivered whole because storing failed."
    LEDGER_UP "ledger_up" "Whether the last use of the ledger succeeded."
    LEDGER_DROPPED "ledger_dropped_events_total" "Events given up on while the ledger was unavailable."
    SERVER_UP "server_up" "Whether a server is connected and answering."
    SERVER_CONNECTIONS "server_connections" "Open connections to a server, one per session."
    SERVER_FAILURES "server_failures_total" "Failed starts, lost connections and failed HTTP requests."
}

/// Counters of what is no call, which reach the ledger as tallies, and their labels.
pub const TALLIED: [(&Series, &[&str]); 4] = [
    (SANDBOX_RUNS, &["language", "outcome"]),
    (HELD_RESULTS, &["outcome"]),
    (SERVER_FAILURES, &["server"]),
    (LEDGER_DROPPED, &[]),
];
