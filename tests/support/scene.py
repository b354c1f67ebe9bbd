"""A test's own namespace and database, with shorthands for changing one and reading the other."""

from tests.support import objects
from tests.support.waiting import eventually


class Scene:
    def __init__(self, api, db, namespace):
        self.api, self.db, self.namespace = api, db, namespace

    def create(self, item, namespace=None):
        item = objects.fresh(item)
        item["metadata"]["namespace"] = namespace or self.namespace
        return self.api.create(item)

    def notebook(self, name="lab", status=objects.READY, namespace=None, **meta):
        return self.create(objects.notebook(status, name, **meta), namespace)

    def row(self, item):
        query = f"SELECT * FROM reconciler.{item['kind']}s WHERE uid = $1"
        return next(iter(self.db.rows(query, item["metadata"]["uid"])), {})

    def expect(self, item, **columns):
        """Wait until an object's row has these values, and return it."""
        eventually(lambda: {key: self.row(item).get(key) for key in columns}, columns)
        return self.row(item)

    def history(self, item, column="phase"):
        """Less the instant between an object's creation and its first status, if that was seen."""
        query = f"SELECT {column} FROM reconciler.transitions WHERE uid = $1 ORDER BY id"
        values = [value for (value,) in self.db.tuples(query, item["metadata"]["uid"])]
        return values[1:] if values[0].lower() == "creating" else values

    def settle(self, running, controller="notebook"):
        """Wait until a process has judged and written all that it has heard."""
        eventually(lambda: running.metric("workqueue_depth", name=controller), 0)
        eventually(lambda: running.metric("reconciler_database_pending_rows"), 0)

    def snapshot(self):
        """It differs after any write, also one that changed no value."""
        tables = ("objects", "history", "failures")
        return [
            self.db.tuples(f"SELECT ctid, xmin::text FROM reconciler.{t} ORDER BY 1")
            for t in tables
        ]
