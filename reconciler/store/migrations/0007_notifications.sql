-- Adds what webhooks and alerts must remember across a change of leader.

-- How far each scope's transitions have been turned into webhooks.
CREATE TABLE IF NOT EXISTS reconciler.webhook_cursors (
    scope_id     integer PRIMARY KEY,
    turned_on_at timestamptz NOT NULL,
    -- The transitions that this snapshot sees have been read. It is NULL until the first reading.
    snapshot     text,
    -- A snapshot means nothing to another server. After a restore, which shows in the row's own
    -- `xmin` no longer being `written_by`, the reading goes on from the highest id that was read.
    written_by   xid8 NOT NULL,
    last_id      bigint NOT NULL,
    -- Transitions up to this id are never read, as their `xid` may be another server's.
    floor_id     bigint NOT NULL
);
-- Restoring a dump that is older than this table leaves cursors that point into another history.
DELETE FROM reconciler.webhook_cursors;

-- The webhooks that the receiver has yet to take. They are copies, so retention can't remove them.
CREATE TABLE IF NOT EXISTS reconciler.webhook_queue (
    position  bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster   text NOT NULL,
    uid       text NOT NULL,
    id        uuid NOT NULL,
    scope_id  integer NOT NULL,
    type      text NOT NULL,
    data      jsonb NOT NULL,
    -- The attempt whose failure belongs in `data`.
    attempt   integer,
    waits     boolean NOT NULL,
    queued_at timestamptz NOT NULL DEFAULT now(),
    -- When to post it next. It is NULL until `data` is complete, and `data` never changes after.
    due_at    timestamptz,
    tries     integer NOT NULL DEFAULT 0,
    UNIQUE (cluster, id)
);
CREATE INDEX IF NOT EXISTS webhook_queue_due ON reconciler.webhook_queue (scope_id, due_at);
CREATE INDEX IF NOT EXISTS webhook_queue_order ON reconciler.webhook_queue (uid, position);

-- The alerts that Alertmanager may know of, and that someone therefore has to resolve.
CREATE TABLE IF NOT EXISTS reconciler.alerts (
    cluster  text NOT NULL,
    key      text NOT NULL,
    scope_id integer NOT NULL,
    alert    jsonb NOT NULL,
    PRIMARY KEY (cluster, key)
);

-- Roles that were given --grant-write before these tables existed need no new grant.
DO $$
DECLARE writer text;
BEGIN
    FOR writer IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'reconciler.scopes'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON reconciler.webhook_cursors, '
            'reconciler.webhook_queue, reconciler.alerts TO ' || writer;
    END LOOP;
END $$;
