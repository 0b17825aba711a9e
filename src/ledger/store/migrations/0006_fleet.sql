-- The events of one book are accounted together. A user who pushes has a book, and 0 is that of all others.
ALTER TABLE sources ADD COLUMN book BIGINT NOT NULL DEFAULT 0;
ALTER TABLE pruned ADD COLUMN book BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sources_by_book ON sources (book, user_name);
CREATE INDEX pruned_by_book ON pruned (book);
CREATE INDEX served_by_source ON served (source);
CREATE INDEX calls_by_source ON calls (source, ended);
CREATE INDEX observed_by_source ON observed (source, ended);

-- A random id, where several machines write or push to one ledger.
ALTER TABLE sources ADD COLUMN machine TEXT;
-- Of a thousand starts, how many the trial gave to its changed arm.
ALTER TABLE sources ADD COLUMN per_mille BIGINT;
-- A digest of the id of the conversation that the host started with.
ALTER TABLE sources ADD COLUMN first_conversation BIGINT;

-- The users who push to this ledger. A push that has nothing new moves only `last_push`.
CREATE TABLE pushers (
    book        BIGINT PRIMARY KEY,
    user_name   TEXT   NOT NULL,
    team        TEXT   NOT NULL,
    last_push   BIGINT NOT NULL,
    last_change BIGINT NOT NULL
);

-- The receipts that were last given to each machine, and the one that each follows. A push that
-- follows an unknown receipt shows that this ledger is new, or was restored from a backup.
CREATE TABLE receipts (
    id      BIGINT PRIMARY KEY,
    book    BIGINT NOT NULL,
    machine TEXT,
    follows BIGINT
);

-- The last receipt from each address that this ledger pushes to. It is not copied to another ledger.
CREATE TABLE destinations (
    id      BIGINT PRIMARY KEY,
    receipt BIGINT NOT NULL
);

-- A digest of the address that the row was last pushed to, as it now stands. It is not copied to another ledger.
ALTER TABLE served ADD COLUMN pushed_to BIGINT;
ALTER TABLE calls ADD COLUMN pushed_to BIGINT;
ALTER TABLE observed ADD COLUMN pushed_to BIGINT;

-- The totals, as JSON, of a book's conversations that ended before `cut`. `basis` is a digest of all
-- that they depend on, such as the prices. It only saves time, and is safe to delete.
DROP TABLE checkpoints;
CREATE TABLE checkpoints (
    book       BIGINT NOT NULL,
    basis      BIGINT NOT NULL,
    cut        BIGINT NOT NULL,
    saved      BIGINT NOT NULL,
    checkpoint BYTEA  NOT NULL,
    PRIMARY KEY (book, basis)
);
