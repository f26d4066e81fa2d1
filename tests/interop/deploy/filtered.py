"""Runs a command under a filter on system calls, as systemd sets one up with libseccomp.

    filtered.py CALL,CALL,... COMMAND...

Calls that are not listed fail with EPERM, as with `SystemCallErrorNumber=EPERM`.
"""

import ctypes
import errno
import os
import sys

ALLOW, FAIL = 0x7FFF0000, 0x00050000
# What `RestrictNamespaces` and `RestrictSUIDSGID` add, roughly.
REFUSED = {"unshare": errno.EPERM, "setns": errno.EPERM, "clone3": errno.ENOSYS, "openat2": errno.ENOSYS}

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(FAIL | errno.EPERM))
for name in sys.argv[1].split(","):
    action = FAIL | REFUSED[name] if name in REFUSED else ALLOW
    seccomp.seccomp_rule_add(rules, action, seccomp.seccomp_syscall_resolve_name(name.encode()), 0)
if seccomp.seccomp_load(rules) != 0:
    sys.exit("cannot load the filter")
os.execvp(sys.argv[2], sys.argv[2:])
