-- The version of the log readers that made the row. NULL stands for the first, and for the tap.
ALTER TABLE observed ADD COLUMN reader BIGINT;

-- How many of the hosts' logs the last import on each machine could not read in full, and when the
-- newest of those was written. It is pushed, but not copied to another ledger.
CREATE TABLE unread_logs (
    machine   BIGINT PRIMARY KEY,
    team      TEXT,
    user_name TEXT,
    logs      BIGINT NOT NULL,
    latest    BIGINT NOT NULL
);

CREATE INDEX receipts_by_machine ON receipts (machine);

-- Whether that dashboard replaces a turn by what a later version of the readers makes of it.
ALTER TABLE destinations ADD COLUMN takes_corrections BIGINT NOT NULL DEFAULT 0;
