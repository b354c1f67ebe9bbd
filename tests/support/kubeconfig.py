"""A kubeconfig for a scripted API server."""

import json


def write_kubeconfig(path, port):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
    }
    path.write_text(json.dumps(config))
    return path
