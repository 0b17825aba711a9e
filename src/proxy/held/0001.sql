-- Results that a model was given a preview or a filtered part of. Times are microseconds since 1970.
-- The large column comes last, so that reading the others does not touch it.
CREATE TABLE held (
    handle  TEXT   PRIMARY KEY,
    caller  BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    budget  BIGINT NOT NULL,
    bytes   BIGINT NOT NULL,
    result  BLOB   NOT NULL
);
CREATE INDEX held_by_expiry ON held (expires);

-- The sum of `bytes`, which every write needs.
CREATE TABLE held_total (bytes BIGINT NOT NULL);
INSERT INTO held_total VALUES (0);
CREATE TRIGGER held_added AFTER INSERT ON held BEGIN UPDATE held_total SET bytes = bytes + new.bytes; END;
CREATE TRIGGER held_removed AFTER DELETE ON held BEGIN UPDATE held_total SET bytes = bytes - old.bytes; END;
