"""Move this process into a network that nothing can leave (Linux; standard library only).

    python -m tests.lab.namespace COMMAND [ARG...]

Browsers gather candidates only when there is a non-loopback address and a default route, so the
namespace has a veth pair with both ends inside, and a gateway that nobody answers for.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ADDRESS = "10.77.0.2"
GATEWAY = "10.77.0.1"

# linux/sched.h and linux/mount.h
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000

_isolated = False


def which(program):
    """Like `shutil.which`, but also looks where ordinary users have no PATH."""
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")


def libc(function, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*args):
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")


def is_isolated():
    return _isolated


def check_isolated():
    if not _isolated:
        raise RuntimeError("this must run in a private network namespace: call isolate() first")


def configure(program, *args, script=None):
    """Run `ip` or `nft` in the calling thread's namespace, which is never the machine's own."""
    check_isolated()
    done = subprocess.run([which(program), *args], input=script, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{program} {' '.join(args)}: {done.stderr}\n{script or ''}")
    return done.stdout


def ip(*commands):
    configure("ip", "-batch", "-", script="\n".join(commands) + "\n")


def sysctl(name, value):
    check_isolated()
    Path("/proc/sys/net", name).write_text(str(value))


def disable_ipv6():
    """For interfaces made from now on: their link-local addresses would come and go mid-test."""
    if Path("/proc/sys/net/ipv6").exists():
        sysctl("ipv6/conf/default/disable_ipv6", 1)


def why_unavailable():
    """Why `isolate` would fail, or None. A child tries it, as a half-done move can't be undone."""
    if sys.platform != "linux":
        return "network namespaces need Linux"
    if which("ip") is None:
        return "ip (iproute2) is not installed"
    trial = subprocess.run([sys.executable, "-IS", __file__, "true"], capture_output=True)
    if trial.returncode:
        cause = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return f"a network namespace needs root or user namespaces ({cause})"
    return None


def isolate():
    """Move the calling thread, and the threads and processes that it starts later, for good."""
    global _isolated
    if os.geteuid() != 0:
        _become_root_of_user_namespace()
    libc("unshare", CLONE_NEWNET | CLONE_NEWNS)
    libc("mount", b"none", b"/", None, MS_REC | MS_PRIVATE, None)
    _isolated = True
    disable_ipv6()
    ip(
        "link set lo up",
        "link add eth0 type veth peer name void0",
        f"address add {ADDRESS}/24 dev eth0",
        "link set void0 up",
        "link set eth0 up",
        f"route add default via {GATEWAY}",
    )
    _refuse_name_lookups()


def _become_root_of_user_namespace():
    user, group = os.geteuid(), os.getegid()
    libc("unshare", CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _refuse_name_lookups():
    """Look-ups then fail at once, where they would have timed out."""
    target = Path("/etc/resolv.conf")
    # A parent's file is already unlinked, and nothing can be mounted over such a file.
    if not target.exists() or target.stat().st_nlink == 0:
        return
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("nameserver 127.0.0.1\n")
        file.flush()
        libc("mount", os.fsencode(file.name), bytes(target), None, MS_BIND, None)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    isolate()
    os.execvp(sys.argv[1], sys.argv[1:])
