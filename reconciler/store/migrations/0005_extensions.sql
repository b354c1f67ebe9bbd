-- Adds the view of OLM's ClusterExtensions. They are in no namespace, so theirs is ''.

CREATE OR REPLACE VIEW reconciler.extensions AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       details ->> 'package' AS package,
       details ->> 'requested_version' AS requested_version,
       details ->> 'installed_version' AS installed_version,
       details ->> 'install_namespace' AS install_namespace,
       cause, stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since
FROM reconciler.objects
WHERE kind = 'ClusterExtension';

-- Whoever may read the transitions of every kind may read this view too, with no new grant.
DO $$
DECLARE reader text;
BEGIN
    FOR reader IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'reconciler.transitions'::regclass AND privilege_type = 'SELECT'
    LOOP
        EXECUTE format('GRANT SELECT ON reconciler.extensions TO %s', reader);
    END LOOP;
END $$;
