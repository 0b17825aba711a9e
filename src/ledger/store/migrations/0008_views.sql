-- Picodollars a token, for the views alone. ctxtax's own queries bring their prices with them.
CREATE TABLE rates (
    slot BIGINT PRIMARY KEY, plain FLOAT8, read FLOAT8, written FLOAT8, written_long FLOAT8, output FLOAT8, search FLOAT8
);

-- The manual documents these three, so their columns may be added to but never changed.
CREATE VIEW bill_by_day AS
    SELECT day, team, user_name, project, host, service, model, sum(turns) AS turns,
        sum(bill_plain + bill_read + bill_written + bill_written_long) AS input, sum(bill_read) AS cache_read,
        sum(bill_written + bill_written_long) AS cache_write, sum(bill_output) AS output, sum(tax) AS cumulative,
        sum((bill_plain * plain + bill_read * read + bill_written * written + bill_written_long * written_long
            + bill_output * output + bill_searches * search + bill_charged) / 1e12) AS total_usd,
        sum((taxed_plain * plain + taxed_read * read + taxed_written * written + taxed_written_long * written_long
            + taxed_output * output + taxed_searches * search + taxed_charged) / 1e12) AS usd,
        sum(CASE WHEN plain IS NULL THEN turns ELSE 0 END) AS unpriced_turns
    FROM daily_turns JOIN slots ON slots.id = daily_turns.slot JOIN labels ON labels.id = daily_turns.labels
        LEFT JOIN rates ON rates.slot = slots.id
    GROUP BY day, team, user_name, project, host, service, model;

CREATE VIEW parts_by_day AS
    SELECT day, team, project, host, service, model, kind, nullif(server, '(host)') AS server, name, detail,
        sum(share * (bill_plain + bill_read + bill_written + bill_written_long + bill_output)) AS tokens,
        sum(share * (bill_plain * plain + bill_read * read + bill_written * written + bill_written_long * written_long
            + bill_output * output + bill_searches * search + bill_charged) / 1e12) AS total_usd
    FROM daily_items JOIN items ON items.id = item JOIN slots ON slots.id = daily_items.slot
        JOIN labels ON labels.id = daily_items.labels LEFT JOIN rates ON rates.slot = slots.id
    WHERE kind IS NOT NULL
    GROUP BY day, team, project, host, service, model, kind, server, name, detail;

CREATE VIEW bill_by_conversation AS
    SELECT name AS conversation, parent, team, user_name, project, host, service, min(day) AS first_day, max(day) AS last_day,
        sum(turns) AS turns, sum(tax) AS cumulative,
        sum((bill_plain * plain + bill_read * read + bill_written * written + bill_written_long * written_long
            + bill_output * output + bill_searches * search + bill_charged) / 1e12) AS total_usd,
        sum((taxed_plain * plain + taxed_read * read + taxed_written * written + taxed_written_long * written_long
            + taxed_output * output + taxed_searches * search + taxed_charged) / 1e12) AS usd,
        sum(CASE WHEN plain IS NULL THEN turns ELSE 0 END) AS unpriced_turns
    FROM settled JOIN turn_sums ON turn_sums.conversation = settled.id JOIN slots ON slots.id = turn_sums.slot
        JOIN labels ON labels.id = settled.labels LEFT JOIN rates ON rates.slot = slots.id
    GROUP BY settled.id, name, parent, team, user_name, project, host, service;
