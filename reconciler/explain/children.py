"""Leaves out each JobSet whose TrainJob is there to tell the same story."""

from reconciler.explain.raw_objects import RawObject, field_of
from reconciler.model.kinds import ViewRow

_PARENT = "TrainJob"


def each_run_once(items: list[ViewRow]) -> list[ViewRow]:
    parents = {(item["namespace"], item["name"]) for item in items if item["kind"] == _PARENT}
    return [
        item
        for item in items
        if (item.get("parent_kind"), item.get("parent_name")) != (_PARENT, item["name"])
        or (item["namespace"], item["name"]) not in parents
    ]


def uids_to_tell(subjects: list[RawObject]) -> set[object]:
    """The same, for objects that have yet to be judged."""
    metadata = [subject.value["metadata"] for subject in subjects]
    names = {
        field_of(each.value, "metadata.uid"): field_of(each.value, "metadata.name")
        for each in subjects
        if each.kind == _PARENT
    }
    return {
        meta["uid"]
        for meta in metadata
        if all(names.get(owner["uid"]) != meta["name"] for owner in meta.get("ownerReferences", ()))
    }
