-- The views are the public interface. The tables under them may change.

-- One row for each thing that a controller watches; see Settings.scope.
CREATE TABLE reconciler.scopes (
    id           integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster      text NOT NULL,
    kind         text NOT NULL,
    scope        text NOT NULL,
    -- Only the holder of this token may write. Being unique makes it a key, so that a write's
    -- FOR KEY SHARE excludes a takeover but not a heartbeat.
    token        uuid NOT NULL UNIQUE,
    version      text NOT NULL,
    claimed_at   timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL
);
-- A list of namespaces can be too long for an index entry.
CREATE UNIQUE INDEX scopes_name ON reconciler.scopes (cluster, md5(scope));

CREATE TABLE reconciler.objects (
    cluster             text NOT NULL,
    uid                 text NOT NULL,
    kind                text NOT NULL,
    namespace           text NOT NULL,
    name                text NOT NULL,
    labels              jsonb NOT NULL,
    created_by          text,
    image               text,
    gpus                integer NOT NULL,
    phase               text NOT NULL,
    reason              text NOT NULL,
    message             text NOT NULL,
    attempt             integer,
    final               boolean NOT NULL,
    last_failure_reason text,
    last_failure_at     timestamptz,
    created_at          timestamptz NOT NULL,
    deleted_at          timestamptz,
    -- The columns of one kind's view, and what its controller must remember across a restart.
    details             jsonb NOT NULL,
    since               timestamptz NOT NULL,
    -- The newest transition's time; the resourceVersions behind the row; that transition's number.
    changed_at          timestamptz NOT NULL,
    version             jsonb NOT NULL,
    seq                 bigint NOT NULL,
    -- Counts writes. One that expects another count is refused, and its writer reads again.
    revision            bigint NOT NULL,
    scope_id            integer NOT NULL,
    updated_at          timestamptz NOT NULL,
    PRIMARY KEY (cluster, uid)
) WITH (fillfactor = 80); -- room for updates that touch no index
CREATE INDEX objects_live ON reconciler.objects (scope_id, uid) WHERE deleted_at IS NULL;
CREATE INDEX objects_deleted ON reconciler.objects (cluster, deleted_at)
    WHERE deleted_at IS NOT NULL;
CREATE INDEX objects_name ON reconciler.objects (name, namespace);
CREATE INDEX objects_labels ON reconciler.objects USING gin (labels);
-- The application's name for an object. On `details` itself it would make every update touch it.
CREATE INDEX objects_notebook_id ON reconciler.objects ((labels ->> 'notebook-id'))
    WHERE labels ->> 'notebook-id' IS NOT NULL;

CREATE TABLE reconciler.history (
    id        bigint GENERATED ALWAYS AS IDENTITY,
    xid       xid8 NOT NULL DEFAULT pg_current_xact_id(),
    cluster   text NOT NULL,
    kind      text NOT NULL,
    uid       text NOT NULL,
    seq       bigint NOT NULL,
    namespace text NOT NULL,
    name      text NOT NULL,
    phase     text NOT NULL,
    reason    text NOT NULL,
    message   text NOT NULL,
    attempt   integer,
    gpus      integer NOT NULL,
    final     boolean NOT NULL,
    at        timestamptz NOT NULL,
    PRIMARY KEY (uid, cluster, seq)
);
CREATE INDEX history_xid ON reconciler.history (xid);
CREATE INDEX history_at ON reconciler.history (at);

CREATE TABLE reconciler.failures (
    cluster          text NOT NULL,
    uid              text NOT NULL,
    attempt          integer NOT NULL,
    pod              text,
    replicated_job   text,
    job_index        integer,
    completion_index integer,
    node             text,
    container        text,
    exit_code        integer,
    reason           text NOT NULL,
    message          text NOT NULL,
    error_kind       text NOT NULL,
    failed_at        timestamptz NOT NULL,
    others           jsonb NOT NULL,
    PRIMARY KEY (uid, cluster, attempt)
);

CREATE VIEW reconciler.notebooks AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       labels ->> 'notebook-id' AS notebook_id,
       labels ->> 'notebook-owner-id' AS owner_id,
       details ->> 'node' AS node
FROM reconciler.objects
WHERE kind = 'Notebook';

CREATE VIEW reconciler.jobsets AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       details ->> 'parent_kind' AS parent_kind,
       details ->> 'parent_name' AS parent_name,
       (details ->> 'pods')::integer AS pods,
       attempt,
       (details ->> 'restarts_charged')::integer AS restarts_charged,
       (details ->> 'max_restarts')::integer AS max_restarts,
       details ->> 'error_kind' AS error_kind,
       details ->> 'primary_pod' AS primary_pod,
       details ->> 'primary_container' AS primary_container,
       (details ->> 'started_at')::timestamptz AS started_at,
       (details ->> 'finished_at')::timestamptz AS finished_at
FROM reconciler.objects
WHERE kind = 'JobSet';

CREATE VIEW reconciler.jobset_failures AS
SELECT cluster, uid, attempt, pod, replicated_job, job_index, completion_index, node, container,
       exit_code, reason, message, error_kind, failed_at, others
FROM reconciler.failures;

CREATE VIEW reconciler.transitions AS
SELECT id, xid, cluster, kind, uid, namespace, name, phase, reason, message, attempt, gpus, final,
       at
FROM reconciler.history;

CREATE VIEW reconciler.writers AS
SELECT cluster, scope, version, last_seen_at, kind,
       EXISTS (SELECT FROM reconciler.objects WHERE scope_id = scopes.id AND deleted_at IS NULL)
           AS has_live_rows
FROM reconciler.scopes;
