import pytest

from tests.support.upstream import upstream_crd


@pytest.fixture(scope="session")
def upstream_cluster(new_cluster):
    real = upstream_crd("notebooks"), upstream_crd("jobsets")
    with new_cluster() as shared:
        shared.api.install(*real)
        yield shared


@pytest.fixture
def cluster(request, cluster):
    """A test marked `on_both_crds` runs on the upstream CRDs as well."""
    wants_upstream = getattr(request, "param", "") == "upstream"
    return request.getfixturevalue("upstream_cluster") if wants_upstream else cluster
