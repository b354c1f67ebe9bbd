-- Lets `serve` find the namespaces of each kind, a tenant's rows and a page of rows in order, without
-- reading every object. The two times let the view `runs` match JobSets to TrainJobs from the index
-- alone. Only a deletion changes any of these columns, so other updates still touch no index.
CREATE INDEX IF NOT EXISTS objects_places ON reconciler.objects (kind, cluster, namespace, name)
    INCLUDE (created_at, deleted_at);
