-- Ties each --cluster-name to one cluster.

-- Restoring a dump that is older than this table leaves the table in place.
CREATE TABLE IF NOT EXISTS reconciler.clusters (
    cluster text PRIMARY KEY,
    -- What the cluster is recognised by. Each mark is a sort and a value, such as `ca:9f86…`.
    marks   text[] NOT NULL
);

-- When the scope's writer last stopped in good order. It counts only if it is after `claimed_at`.
ALTER TABLE reconciler.scopes ADD COLUMN stopped_at timestamptz;

-- Roles that were given --grant-write before this table existed need no new grant.
DO $$
DECLARE writer text;
BEGIN
    FOR writer IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'reconciler.scopes'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON reconciler.clusters TO ' || writer;
    END LOOP;
END $$;
