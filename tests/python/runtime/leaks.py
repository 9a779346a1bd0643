"""Measuring what repeated work leaves behind."""

import ctypes
import gc
import sys


class _MallocInfo(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


def _in_use():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _MallocInfo
    info = mallinfo()
    return info.uordblks + info.hblkhd + 16 * sys.getallocatedblocks()  # Python's least block


def bytes_kept_by_each(work, warm_up, count):
    """`work(i)` is first done `warm_up` times, to fill whatever is bounded."""
    for i in range(warm_up):
        work(i)
    before = _in_use()
    for i in range(warm_up, warm_up + count):
        work(i)
    return (_in_use() - before) / count
