import pytest

from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.notebook import NOTEBOOK
from tests.support.objects import jobset, notebook, pod, replicated, worker
from tests.support.playback import Player


@pytest.fixture(params=["notebook", "jobset"])
def subject(request):
    """Return a player that has seen the owner, and a function that makes the owner's pod."""
    if request.param == "notebook":
        return Player(NOTEBOOK).see(notebook()), pod
    run = jobset(jobs=[replicated(pods=1, backoffLimit=99)])
    return Player(JOBSET).see(run), lambda status, **meta: worker(0, status, **meta)
