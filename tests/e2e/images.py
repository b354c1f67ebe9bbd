"""Builds every image that the node runs, so that none is pulled."""

import shutil
import sys
from pathlib import Path

from reconciler import __version__
from reconciler.sandbox.programs import cache_folder
from tests.e2e.host import run

# The first two have the names that the chart's default values ask for.
RECONCILER = f"reconciler:{__version__}"
POSTGRES = "postgres:17"
BUSYBOX = "localhost/busybox:e2e"
PYTORCH = "localhost/pytorch:e2e"

_HERE = Path(__file__).parent
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# The number of the official image's user, which the chart runs it as.
_AS_999 = '--customize-hook=chroot "$1" usermod --uid 999 postgres'


def build_images(folder):
    """Leave an archive of each in `folder`."""
    storage = folder / "buildah"
    # Its mounts end with each call.
    buildah = ["unshare", "--mount", "buildah", "--storage-driver=overlay"]
    buildah += [f"--root={storage}/root", f"--runroot={storage}/run"]

    def assemble(name, files, *settings):
        container = run(*buildah, "from", "scratch").strip()
        for source, target in files.items():
            run(*buildah, "add", container, source, target)
        run(*buildah, "config", "--env=PATH=/usr/bin:/bin", *settings, container)
        run(*buildah, "commit", "--rm", "--disable-compression", container, name)

    assemble("base", {_debian("python3-venv", "ca-certificates"): "/"})
    run(
        *("make", "image", f"BUILDER={' '.join(buildah)}", f"IMAGE={RECONCILER}"),
        "BASE_IMAGE=localhost/base",
        f"BUILD_ARGS=--isolation=chroot --volume={_CA_BUNDLE}:{_CA_BUNDLE}:ro",
        cwd=_HERE.parents[1],
    )
    assemble(
        POSTGRES,
        {_debian("postgresql", options=[_AS_999]): "/", _HERE / "postgres.sh": "/entrypoint.sh"},
        *('--entrypoint=["sh", "/entrypoint.sh"]', "--stop-signal=SIGINT"),
    )
    assemble(
        BUSYBOX,
        {shutil.which("busybox"): "/bin/busybox"},
        '--entrypoint=["busybox", "sleep", "inf"]',
    )
    tools = folder / "tools"
    run(sys.executable, "-m", "pip", "install", f"--target={tools}", "py-spy==0.4.1")
    assemble(PYTORCH, {_debian("python3-torch"): "/", tools / "bin/py-spy": "/usr/bin/py-spy"})
    for number, name in enumerate((RECONCILER, POSTGRES, BUSYBOX, PYTORCH)):
        run(*buildah, "push", name, f"docker-archive:{folder}/image-{number}.tar:{name}")
    shutil.rmtree(storage)


def _debian(*packages, options=()):
    """Return a root file system with these packages, kept for the next run."""
    archive = cache_folder() / "e2e" / f"{'+'.join(packages)}.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_suffix(".partial.tar")
        include = f"--include={','.join(packages)}"
        run("mmdebstrap", "--variant=essential", include, *options, "bookworm", partial)
        partial.rename(archive)
    return archive
