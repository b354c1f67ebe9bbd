"""Everything that talks to the Kubernetes API server. Every event enters the program here.

`credentials` logs in, `client` makes one request, and `watch` decodes one list or watch. A `stream`
keeps a watch going through failures, and an `informer` caches the objects and reports each change.
"""
