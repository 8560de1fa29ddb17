"""Runs a command as a container would: `refusing.py CALLS COMMAND...`, with those calls refused."""

import ctypes
import errno
import os
import sys

ALLOW, REFUSE = 0x7FFF0000, 0x50000

library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
context = ctypes.c_void_p(library.seccomp_init(ALLOW))
for name in sys.argv[1].split(","):
    number = library.seccomp_syscall_resolve_name(name.encode())
    assert not library.seccomp_rule_add_array(context, REFUSE | errno.EPERM, number, 0, None)
assert not library.seccomp_load(context)
os.execv(sys.argv[2], sys.argv[2:])
