-- Lets `serve` find the namespaces of each kind, and a tenant's rows, without reading every object.
-- These columns never change, so updates still touch no index.
CREATE INDEX IF NOT EXISTS objects_places ON reconciler.objects (cluster, kind, namespace);
