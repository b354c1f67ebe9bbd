-- Adds the views that hold every kind of run.

-- Only runs have attempts, so a new kind of run needs no migration.
CREATE OR REPLACE VIEW reconciler.runs AS
SELECT cluster, kind, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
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
FROM reconciler.objects AS o
-- A JobSet is left out if its TrainJob is recorded. Names are reused, so the times must fit too.
WHERE attempt IS NOT NULL AND NOT EXISTS (
    SELECT FROM reconciler.objects AS parent
    WHERE o.kind = 'JobSet' AND o.details ->> 'parent_kind' = 'TrainJob'
        AND (parent.cluster, parent.namespace, parent.kind) = (o.cluster, o.namespace, 'TrainJob')
        AND parent.name = o.details ->> 'parent_name'
        AND o.created_at BETWEEN parent.created_at AND coalesce(parent.deleted_at, 'infinity'));

CREATE OR REPLACE VIEW reconciler.jobset_failures AS
SELECT cluster, uid, attempt, pod, replicated_job, job_index, completion_index, node, container,
       exit_code, reason, message, error_kind, failed_at, others,
       coalesce(cause, reason) AS cause,
       nullif(concat_ws('/', nullif(replicated_job, ''), job_index, completion_index), '') AS rank,
       coalesce(scope, 'unknown') AS scope, summary, why
FROM reconciler.failures AS f
WHERE NOT EXISTS (SELECT FROM reconciler.objects AS o
                  WHERE (o.cluster, o.uid) = (f.cluster, f.uid) AND o.kind <> 'JobSet');

CREATE OR REPLACE VIEW reconciler.run_failures AS
SELECT cluster, r.kind, uid, f.attempt, pod, replicated_job, job_index, completion_index, node,
       container, exit_code, f.reason, f.message, f.error_kind, failed_at, others,
       coalesce(f.cause, f.reason) AS cause,
       nullif(concat_ws('/', nullif(replicated_job, ''), job_index, completion_index), '') AS rank,
       coalesce(scope, 'unknown') AS scope, summary, why
FROM reconciler.failures AS f JOIN reconciler.runs AS r USING (cluster, uid);

-- Whoever may read the views of JobSets may read the new ones, with no new grant.
DO $$
DECLARE granted record;
BEGIN
    FOR granted IN
        SELECT new_view,
               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS reader
        FROM (VALUES ('jobsets', 'runs'), ('jobset_failures', 'run_failures'))
                AS views (old_view, new_view)
            JOIN pg_class ON oid = ('reconciler.' || old_view)::regclass,
            aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE privilege_type = 'SELECT'
    LOOP
        EXECUTE format('GRANT SELECT ON reconciler.%I TO %s', granted.new_view, granted.reader);
    END LOOP;
END $$;
