from dataclasses import replace

import pytest

from reconciler.operators.catalogs.model import LoadedCatalog
from reconciler.operators.model import OperatorSpec
from reconciler.operators.resolution.waiting import wait_for_catalogs
from tests.operators.catalogs import package, source_of

HAS, LACKS = source_of(package("db", "1.0.0")), source_of(package("dbs", "1.0.0"), name="other")
AWAY = LoadedCatalog("far", None, "far: no answer")


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ([HAS, AWAY], None),
        ([AWAY, HAS], "(far: no answer); to go on without it, remove it from --catalog"),
        ([replace(AWAY, cluster_name="far"), HAS], "set its availabilityMode to Unavailable"),
        ([LACKS, AWAY], "among those loaded, no catalog has a package db; did you mean dbs?"),
        ([HAS, LoadedCatalog("slow", None)], "waiting for a catalog to load: slow"),
        ([replace(LACKS, problem="other: no answer"), HAS], None),
        ([replace(LACKS, outdated=True), HAS], "waiting for a catalog to load: other"),
        ([replace(LACKS, outdated=True, problem="HTTP 404"), HAS], "waiting for other"),
        ([replace(HAS, outdated=True, problem="HTTP 404"), LACKS], None),
        ([AWAY], "no catalog is loaded: far: no answer"),
    ],
)
def test_what_is_waited_for(sources, words):
    undecided = wait_for_catalogs(OperatorSpec("db"), sources, cluster_only=False)
    assert undecided is None if words is None else words in undecided.message
