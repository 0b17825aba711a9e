-- Settled conversations and their sums. `settled/rows.rs` says what the columns mean.
-- Figures are whole numbers in FLOAT8, and hold tokens by billing class, so that prices are applied last.

CREATE TABLE settled (
    id BIGINT PRIMARY KEY, book BIGINT NOT NULL, name TEXT, parent TEXT, kind TEXT NOT NULL, mode TEXT NOT NULL,
    turn_source TEXT NOT NULL, labels BIGINT NOT NULL, team_labels BIGINT NOT NULL, started BIGINT NOT NULL,
    ended BIGINT NOT NULL, firm_at BIGINT, pruned_before BIGINT, digest BIGINT NOT NULL
);
CREATE INDEX settled_by_book ON settled (book, ended);
CREATE INDEX settled_by_end ON settled (ended);
CREATE INDEX settled_by_labels ON settled (labels);
CREATE INDEX settled_by_name ON settled (name);
CREATE INDEX settled_in_doubt ON settled (firm_at) WHERE firm_at IS NOT NULL;
CREATE INDEX settled_and_pruned ON settled (book, pruned_before) WHERE pruned_before IS NOT NULL;

CREATE TABLE labels (
    id BIGINT PRIMARY KEY, team TEXT, user_name TEXT, project TEXT, host TEXT, service TEXT
);

CREATE TABLE slots (
    id BIGINT PRIMARY KEY, class BIGINT NOT NULL, model TEXT, alias TEXT, variant TEXT NOT NULL, tier BIGINT NOT NULL,
    pricing TEXT NOT NULL, is_modelled BIGINT NOT NULL, at BIGINT NOT NULL, mode TEXT NOT NULL, turn_source TEXT NOT NULL,
    definitions_from TEXT NOT NULL, token_counts TEXT, profile TEXT, pruned_before BIGINT, zone TEXT, day TEXT, week TEXT,
    month TEXT, dawn BIGINT NOT NULL, dusk BIGINT NOT NULL, week_dawn BIGINT NOT NULL, month_dawn BIGINT NOT NULL
);

CREATE TABLE items (
    id BIGINT NOT NULL, place BIGINT NOT NULL, role TEXT NOT NULL, kind TEXT, server TEXT NOT NULL, call_kind TEXT NOT NULL,
    name TEXT NOT NULL, detail TEXT, is_exact BIGINT NOT NULL, share FLOAT8 NOT NULL,
    PRIMARY KEY (id, place)
);

CREATE TABLE turn_sums (
    conversation BIGINT NOT NULL, slot BIGINT NOT NULL, began BIGINT NOT NULL, last BIGINT NOT NULL,
    day_before BIGINT NOT NULL, model_day_before BIGINT NOT NULL,
    turns FLOAT8,  tax FLOAT8, definitions FLOAT8, instructions FLOAT8, arguments FLOAT8,
    results FLOAT8, skills FLOAT8, discovery FLOAT8, always_on FLOAT8, cache_voided FLOAT8, estimated_calls FLOAT8,
    estimated_outputs FLOAT8, unbilled_compactions FLOAT8, whole_requests FLOAT8, implausible FLOAT8, undivided FLOAT8, drift_turns FLOAT8, drift_predicted FLOAT8,
    drift_billed FLOAT8, drift_missed FLOAT8, opens FLOAT8, model_opens FLOAT8,
    bill_plain FLOAT8, bill_read FLOAT8, bill_written FLOAT8, bill_written_long FLOAT8, bill_output FLOAT8,
    bill_searches FLOAT8, bill_charged FLOAT8,
    taxed_plain FLOAT8, taxed_read FLOAT8, taxed_written FLOAT8, taxed_written_long FLOAT8, taxed_output FLOAT8,
    taxed_searches FLOAT8, taxed_charged FLOAT8,
    direct_plain FLOAT8, direct_read FLOAT8, direct_written FLOAT8, direct_written_long FLOAT8, direct_output FLOAT8,
    direct_searches FLOAT8, direct_charged FLOAT8
);
CREATE INDEX turn_sums_by_conversation ON turn_sums (conversation);

CREATE TABLE item_sums (
    conversation BIGINT NOT NULL, slot BIGINT NOT NULL, item BIGINT NOT NULL,
    times FLOAT8, errors FLOAT8, added FLOAT8, raw FLOAT8, counted FLOAT8,
    bill_plain FLOAT8, bill_read FLOAT8, bill_written FLOAT8, bill_written_long FLOAT8, bill_output FLOAT8,
    bill_searches FLOAT8, bill_charged FLOAT8,
    lost_plain FLOAT8, lost_read FLOAT8, lost_written FLOAT8, lost_written_long FLOAT8, lost_output FLOAT8,
    lost_searches FLOAT8, lost_charged FLOAT8
);
CREATE INDEX item_sums_by_conversation ON item_sums (conversation);

CREATE TABLE trial_sums (
    conversation BIGINT NOT NULL, slot BIGINT NOT NULL, standing BYTEA NOT NULL,
    turns FLOAT8, tax FLOAT8, tool_errors FLOAT8, held FLOAT8, read_whole FLOAT8, lost_caches FLOAT8,
    without_definitions FLOAT8,
    bill_plain FLOAT8, bill_read FLOAT8, bill_written FLOAT8, bill_written_long FLOAT8, bill_output FLOAT8,
    bill_searches FLOAT8, bill_charged FLOAT8,
    taxed_plain FLOAT8, taxed_read FLOAT8, taxed_written FLOAT8, taxed_written_long FLOAT8, taxed_output FLOAT8,
    taxed_searches FLOAT8, taxed_charged FLOAT8
);
CREATE INDEX trial_sums_by_conversation ON trial_sums (conversation);

-- The daily totals: `turn_sums` and `item_sums` over all conversations. `entries` counts the rows in each.
CREATE TABLE daily_turns (
    slot BIGINT NOT NULL, labels BIGINT NOT NULL, day_before BIGINT NOT NULL, model_day_before BIGINT NOT NULL,
    entries BIGINT NOT NULL,
    turns FLOAT8,  tax FLOAT8, definitions FLOAT8, instructions FLOAT8, arguments FLOAT8,
    results FLOAT8, skills FLOAT8, discovery FLOAT8, always_on FLOAT8, cache_voided FLOAT8, estimated_calls FLOAT8,
    estimated_outputs FLOAT8, unbilled_compactions FLOAT8, whole_requests FLOAT8, implausible FLOAT8, undivided FLOAT8, drift_turns FLOAT8, drift_predicted FLOAT8,
    drift_billed FLOAT8, drift_missed FLOAT8, opens FLOAT8, model_opens FLOAT8,
    bill_plain FLOAT8, bill_read FLOAT8, bill_written FLOAT8, bill_written_long FLOAT8, bill_output FLOAT8,
    bill_searches FLOAT8, bill_charged FLOAT8,
    taxed_plain FLOAT8, taxed_read FLOAT8, taxed_written FLOAT8, taxed_written_long FLOAT8, taxed_output FLOAT8,
    taxed_searches FLOAT8, taxed_charged FLOAT8,
    direct_plain FLOAT8, direct_read FLOAT8, direct_written FLOAT8, direct_written_long FLOAT8, direct_output FLOAT8,
    direct_searches FLOAT8, direct_charged FLOAT8,
    PRIMARY KEY (slot, labels, day_before, model_day_before)
);

-- Its labels have no user, which keeps it small.
CREATE TABLE daily_items (
    slot BIGINT NOT NULL, labels BIGINT NOT NULL, item BIGINT NOT NULL, entries BIGINT NOT NULL,
    times FLOAT8, errors FLOAT8, added FLOAT8, raw FLOAT8, counted FLOAT8,
    bill_plain FLOAT8, bill_read FLOAT8, bill_written FLOAT8, bill_written_long FLOAT8, bill_output FLOAT8,
    bill_searches FLOAT8, bill_charged FLOAT8,
    lost_plain FLOAT8, lost_read FLOAT8, lost_written FLOAT8, lost_written_long FLOAT8, lost_output FLOAT8,
    lost_searches FLOAT8, lost_charged FLOAT8,
    PRIMARY KEY (slot, labels, item)
);

CREATE TABLE sightings (
    owner BIGINT NOT NULL, surface BIGINT NOT NULL, labels BIGINT NOT NULL, is_served BIGINT NOT NULL,
    began BIGINT NOT NULL, ended BIGINT NOT NULL, listed_at BIGINT NOT NULL,
    PRIMARY KEY (owner, surface)
);
CREATE INDEX sightings_by_labels ON sightings (labels);
