"""The machinery that every controller runs on. It knows no resource kind.

A watch from `kube` puts a key on a `queue`, and `workers` reconcile it and retry on failure.
`leadership` says whether this replica may write, and `probes` tells the kubelet how it is doing.
"""
