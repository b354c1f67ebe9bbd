-- Lets `serve` find the namespaces of each kind, a tenant's rows and a page of rows in order, without
-- reading every object. These columns never change, so updates still touch no index.
CREATE INDEX IF NOT EXISTS objects_places ON reconciler.objects (kind, cluster, namespace, name);
