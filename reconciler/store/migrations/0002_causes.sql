-- Adds why an object waits or has failed, and whether it is stuck.

-- A program of format 1 may still write these rows, after a rollback. It leaves the new columns as
-- they were, so they count only while `cause_revision` equals `revision`.
ALTER TABLE reconciler.objects
    ADD COLUMN cause          text,
    ADD COLUMN stuck          boolean NOT NULL DEFAULT false,
    ADD COLUMN cause_revision bigint,
    -- `version` must keep to three numbers for format 1, so further watches have theirs here.
    ADD COLUMN more_versions  jsonb NOT NULL DEFAULT '[]';

ALTER TABLE reconciler.history
    ADD COLUMN cause text,
    ADD COLUMN stuck boolean NOT NULL DEFAULT false;

ALTER TABLE reconciler.failures
    ADD COLUMN cause   text,
    ADD COLUMN scope   text,
    ADD COLUMN summary text,
    ADD COLUMN why     text;

CREATE OR REPLACE VIEW reconciler.notebooks AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       labels ->> 'notebook-id' AS notebook_id,
       labels ->> 'notebook-owner-id' AS owner_id,
       details ->> 'node' AS node,
       CASE WHEN cause_revision = revision THEN cause END AS cause,
       stuck AND cause_revision = revision AS stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since,
       details ->> 'troubled_pod' AS troubled_pod
FROM reconciler.objects
WHERE kind = 'Notebook';

CREATE OR REPLACE VIEW reconciler.jobsets AS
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
       (details ->> 'finished_at')::timestamptz AS finished_at,
       CASE WHEN cause_revision = revision THEN cause
            WHEN phase IN ('RetryableFailure', 'PermanentFailure') THEN reason END AS cause,
       stuck AND cause_revision = revision AS stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since,
       details ->> 'troubled_pod' AS troubled_pod,
       details ->> 'troubled_node' AS troubled_node,
       details ->> 'queue' AS queue,
       coalesce((details ->> 'preemptions')::integer, 0) AS preemptions,
       details ->> 'preempted_by' AS preempted_by,
       (details ->> 'pods_running')::integer AS pods_running
FROM reconciler.objects
WHERE kind = 'JobSet';

CREATE OR REPLACE VIEW reconciler.jobset_failures AS
SELECT cluster, uid, attempt, pod, replicated_job, job_index, completion_index, node, container,
       exit_code, reason, message, error_kind, failed_at, others,
       coalesce(cause, reason) AS cause,
       nullif(concat_ws('/', nullif(replicated_job, ''), job_index, completion_index), '') AS rank,
       coalesce(scope, 'unknown') AS scope, summary, why
FROM reconciler.failures;

CREATE OR REPLACE VIEW reconciler.transitions AS
SELECT id, xid, cluster, kind, uid, namespace, name, phase, reason, message, attempt, gpus, final,
       at, cause, stuck
FROM reconciler.history;

-- The lines of a log that show why an attempt failed. They may hold secrets, so the view has a
-- grant of its own.
CREATE TABLE IF NOT EXISTS reconciler.excerpts (
    cluster text NOT NULL,
    uid     text NOT NULL,
    attempt integer NOT NULL,
    pod     text NOT NULL,
    excerpt text NOT NULL,
    at      timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (uid, cluster, attempt)
);
CREATE INDEX IF NOT EXISTS excerpts_at ON reconciler.excerpts (at);

CREATE OR REPLACE VIEW reconciler.failure_logs AS
SELECT cluster, uid, attempt, pod, excerpt, at FROM reconciler.excerpts;

-- Roles that were given --grant-write before this table existed need no new grant.
DO $$
DECLARE writer text;
BEGIN
    FOR writer IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'reconciler.failures'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON reconciler.excerpts TO ' || writer;
    END LOOP;
END $$;
