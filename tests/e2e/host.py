"""What the run needs of this machine, and how it keeps from leaving a mark on it."""

import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

CNI_PLUGINS = Path("/usr/lib/cni")
_PACKAGES = (
    *("buildah", "busybox-static", "containerd", "containernetworking-plugins", "dnsmasq-base"),
    *("iproute2", "iptables", "mmdebstrap"),
)
# Paths that the kubelet, containerd and CNI write whatever their configuration says.
_FIXED_FOLDERS = ("/run", "/var/log", "/var/lib/kubelet", "/var/lib/cni")
# The kubelet sets these for the whole machine.
_KERNEL_SETTINGS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)


def run(*command, stdin=None, **options):
    """Return what a command prints. Its failure is ours."""
    words = list(map(str, command))
    done = subprocess.run(words, input=stdin or "", capture_output=True, text=True, **options)
    if done.returncode:
        raise AssertionError(f"{' '.join(words)}\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def require_packages():
    """Name what is missing rather than install it: containerd's package starts a service."""
    missing = [package for package in _PACKAGES if not _is_installed(package)]
    if missing:
        sys.exit(f"this needs Debian's packages: apt-get install {' '.join(missing)}")


def _is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return (
        shutil.which(query[0]) and subprocess.run(query, capture_output=True).stdout == b"installed"
    )


def run_isolated(*command):
    """When the first process of a PID namespace ends, the kernel ends all the others."""
    spaces = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    with _swept():
        return subprocess.run(
            ["setpriv", "--pdeathsig=KILL", "unshare", *spaces, *command]
        ).returncode


@contextmanager
def _swept():
    """No namespace holds the containers' cgroups, or the points that we mount on."""

    def folders():
        patterns = ("k8s.io", "k8s.io/*/", "*/k8s.io", "*/k8s.io/*/")
        groups = {path for pattern in patterns for path in Path("/sys/fs/cgroup").glob(pattern)}
        return groups | set(filter(Path.exists, map(Path, _FIXED_FOLDERS)))

    before = folders()
    try:
        yield
    finally:
        for folder in sorted(folders() - before, reverse=True):
            with suppress(OSError):  # one that is in use isn't ours
                folder.rmdir()


def furnish_namespaces(folder, address):
    """Inside the namespaces: private copies of what the node writes, and a network with no exit."""
    # Shared among the node's own processes, which the kubelet needs; unshare has cut the host off.
    run("mount", "--make-rshared", "/")
    for path in _FIXED_FOLDERS:
        Path(path).mkdir(exist_ok=True)
        run("mount", "--types", "tmpfs", "tmpfs", path)
    for setting in _KERNEL_SETTINGS:
        real, copy = Path("/proc/sys", setting), folder / setting.replace("/", ".")
        copy.write_text(real.read_text())
        run("mount", "--bind", copy, real)
    run("ip", "link", "add", "node0", "type", "veth", "peer", "name", "node1")
    run("ip", "address", "add", f"{address}/24", "dev", "node0")
    for link in ("lo", "node0", "node1"):
        run("ip", "link", "set", link, "up")
    # Leads nowhere, but a Service's address needs a route before iptables can rewrite it.
    run("ip", "route", "add", "default", "dev", "node0")
