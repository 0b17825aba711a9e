-- The parts that most requests of a host repeat, as a JSON list. The id is a digest of that.
CREATE TABLE fixed_parts (
    id    BIGINT PRIMARY KEY,
    parts BYTEA  NOT NULL
);
ALTER TABLE observed ADD COLUMN fixed BIGINT;

-- JSON: what its history holds beside calls, the program of each shell call, and what the reply said of the bill.
ALTER TABLE observed ADD COLUMN texts BYTEA;
ALTER TABLE observed ADD COLUMN programs BYTEA;
ALTER TABLE observed ADD COLUMN reply BYTEA;

-- The start of a host in which a hook drew the arm of this source's one conversation.
ALTER TABLE sources ADD COLUMN drawn_start BIGINT;

ALTER TABLE sources ADD COLUMN service TEXT;

-- What gateways and telemetry tell has the origin `reported`. Its `standing` is the number of a `ReportKind`.
CREATE INDEX observed_reports ON observed (ended) WHERE origin = 'reported';

-- The hours of each book whose evidence has changed since it was settled. A write gives a mark a new revision.
CREATE TABLE marks (
    book     BIGINT NOT NULL,
    hour     BIGINT NOT NULL,
    ended    BIGINT NOT NULL,
    events   BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    PRIMARY KEY (book, hour)
);

-- One row: what the settled tables were made with, and when a dashboard last relied on that.
CREATE TABLE basis (
    version     BIGINT NOT NULL,
    zone        TEXT   NOT NULL,
    assumptions BIGINT NOT NULL,
    claimed     BIGINT NOT NULL,
    -- 0 until what older formats left has been converted. `upgrade` has the other values.
    converted   BIGINT NOT NULL
);
INSERT INTO basis VALUES (0, '', 0, 0, 0);

DROP TABLE checkpoints;
