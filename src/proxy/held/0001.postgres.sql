-- The tables of held_0001.sql.
CREATE TABLE held (
    handle  TEXT   PRIMARY KEY,
    caller  BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    budget  BIGINT NOT NULL,
    bytes   BIGINT NOT NULL,
    result  BYTEA  NOT NULL
);
CREATE INDEX held_by_expiry ON held (expires);

CREATE TABLE held_total (bytes BIGINT NOT NULL);
INSERT INTO held_total VALUES (0);
CREATE FUNCTION count_held() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE held_total SET bytes = bytes + coalesce(new.bytes, 0) - coalesce(old.bytes, 0);
    RETURN NULL;
END $$;
CREATE TRIGGER held_changed AFTER INSERT OR DELETE ON held FOR EACH ROW EXECUTE FUNCTION count_held();
