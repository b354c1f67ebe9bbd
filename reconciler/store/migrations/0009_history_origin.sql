-- Lets the readers of `transitions` notice a restore, after which the restored rows' `xid` is
-- another server's.

-- Restored transitions are read in the order of their ids. Building the index also waits for the
-- writes that are under way, so none of them can commit an id below `last_id`.
CREATE INDEX IF NOT EXISTS history_id ON reconciler.history (id);

-- A dump holds no rows of a materialized view. Restoring it runs this query again, as its last
-- step, and until then the view can't be read. So nothing of ours has to run for it to be right.
DROP MATERIALIZED VIEW IF EXISTS reconciler.history_origin;
CREATE MATERIALIZED VIEW reconciler.history_origin AS
SELECT now() AS began_at,
       -- Only the transitions after this one are known to have an `xid` of this server.
       (SELECT coalesce(max(id), 0) FROM reconciler.history) AS last_id,
       now() NOT IN (SELECT applied_at FROM reconciler.migrations) AS is_restored;

-- It tells nothing of any object, and only roles that may use the schema can reach it.
GRANT SELECT ON reconciler.history_origin TO PUBLIC;
