"""libbpf through ctypes. The library comes with iproute2, whose `tc` needs it too."""

import ctypes
import errno
import mmap
import os
from collections.abc import Iterable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from ctypes.util import find_library
from functools import cache
from pathlib import Path
from socket import if_nametoindex
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fairhose.errors import UnavailableError

INGRESS, EGRESS = 0xFFFF_FFF2, 0xFFFF_FFF3  # the sides of a clsact qdisc, as parents of filters

_ANY_PARENT = 4  # BPF_TC_CUSTOM
_REPLACE = 1  # BPF_TC_F_REPLACE
_BATCH = 4096
_MOST_MAPS = 16


class _Hook(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("ifindex", c_int), ("point", c_int), ("parent", c_uint32))


class _Filter(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("program_fd", c_int),
        *((name, c_uint32) for name in ("flags", "program_id", "handle", "priority")),
    )


class _ProgramInfo(ctypes.Structure):
    _fields_ = (
        ("type", c_uint32),
        ("id", c_uint32),
        ("unused", c_uint32 * 11),
        ("maps", c_uint32),
        ("map_ids", c_void_p),
    )


class _MapInfo(ctypes.Structure):
    _fields_ = (("unused", c_uint32 * 6), ("name", ctypes.c_char * 16))


class Map:
    """A hash map. `key` and `value` lay out its entries as the C source does."""

    def __init__(self, fd: int, key: DTypeLike, value: DTypeLike) -> None:
        self.fd, self.key, self.value = fd, np.dtype(key), np.dtype(value)

    def items(self) -> tuple[NDArray, NDArray]:
        """All keys, ascending, and their values."""
        keys, values = [], []
        position, since, more = c_uint64(), None, True
        while more:
            batch = np.empty(_BATCH, self.key), np.empty(_BATCH, self.value)
            count = c_uint32(_BATCH)
            arguments = since, byref(position), *map(_address, batch), byref(count), None
            more = _call("bpf_map_lookup_batch", self.fd, *arguments, unless=errno.ENOENT) >= 0
            keys.append(batch[0][: count.value])
            values.append(batch[1][: count.value])
            since = byref(position)
        every = np.concatenate(keys)
        order = np.argsort(every)
        return every.take(order), np.concatenate(values).take(order)

    def update(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Writes the entries in order. Each is replaced whole, so no packet sees half a change."""
        batch = np.array(keys, self.key), np.array(values, self.value)
        count = c_uint32(len(batch[0]))
        _call("bpf_map_update_batch", self.fd, *map(_address, batch), byref(count), None)

    def set_zeros(self, keys: ArrayLike) -> None:
        self.update(keys, np.zeros(np.size(keys), self.value))

    def delete(self, keys: ArrayLike) -> None:
        """Deletes these keys, and passes over any that is not there."""
        left = np.array(keys, self.key)
        while count := c_uint32(len(left)):
            arguments = _address(left), byref(count), None
            _call("bpf_map_delete_batch", self.fd, *arguments, unless=errno.ENOENT)
            left = left[count.value + 1 :]


class Programs:
    """The classifiers and maps of one compiled file, loaded into the kernel.

    They stay there after this process ends, for as long as a classifier is attached.
    """

    def __init__(self, path: Path, earlier: Iterable[tuple[str, int]] = ()) -> None:
        """Takes over the maps of the classifiers that are attached at the `earlier` places.

        A place is a device and a parent. Maps are matched by name, so a map whose layout
        changes must get a new name.
        """
        self._object = c_void_p(_libbpf().bpf_object__open_file(bytes(path), None))
        if not self._object or _libbpf().libbpf_get_error(self._object):
            raise UnavailableError(f"cannot read {path}; install fairhose again")
        for program_id in sorted({_attached_id(*place) for place in earlier} - {0}):
            for name, fd in _maps_of(program_id).items():
                if own := _libbpf().bpf_object__find_map_by_name(self._object, name):
                    _call("bpf_map__reuse_fd", c_void_p(own), fd)
                os.close(fd)
        _call("bpf_object__load", self._object)

    def map(self, name: str, key: DTypeLike, value: DTypeLike) -> Map:
        return Map(self._map_fd(name), key, value)

    def shared_array(self, name: str, rows: int, columns: int) -> NDArray[np.int64]:
        """An array map whose memory is the kernel's own."""
        memory = mmap.mmap(self._map_fd(name), 8 * rows * columns)
        return np.frombuffer(memory, np.int64).reshape(rows, columns)

    def pop_all(self, queue: str) -> list[int]:
        """Empties a queue of 64-bit numbers."""
        fd, value, popped = self._map_fd(queue), c_uint64(), []
        pop = "bpf_map_lookup_and_delete_elem"
        while _call(pop, fd, None, byref(value), unless=errno.ENOENT) >= 0:
            popped.append(value.value)
        return popped

    def attach(self, classifier: str, device: str, parent: int) -> None:
        """Makes the classifier that parent's first filter, in place of any that stands there."""
        new = _Filter(ctypes.sizeof(_Filter), self._program_fd(classifier), _REPLACE, 0, 1, 1)
        _call("bpf_tc_attach", byref(_hook(device, parent)), byref(new))

    def detach(self, device: str, parent: int) -> None:
        """Removes the parent's first filter, if that is a classifier."""
        if _attached_id(device, parent):
            first = _Filter(ctypes.sizeof(_Filter), handle=1, priority=1)
            _call("bpf_tc_detach", byref(_hook(device, parent)), byref(first))

    def is_attached(self, classifier: str, device: str, parent: int) -> bool:
        own = _info(self._program_fd(classifier), _ProgramInfo()).id
        return bool(_attached_id(device, parent) == own)

    def _map_fd(self, name: str) -> int:
        return _call("bpf_object__find_map_fd_by_name", self._object, name.encode())

    def _program_fd(self, name: str) -> int:
        program = _libbpf().bpf_object__find_program_by_name(self._object, name.encode())
        return _call("bpf_program__fd", c_void_p(program))


def _hook(device: str, parent: int) -> _Hook:
    return _Hook(ctypes.sizeof(_Hook), if_nametoindex(device), _ANY_PARENT, parent)


def _attached_id(device: str, parent: int) -> int:
    """The id of the classifier that is the parent's first filter, or 0 if there is none."""
    found = _Filter(ctypes.sizeof(_Filter), handle=1, priority=1)
    try:
        _call("bpf_tc_query", byref(_hook(device, parent)), byref(found))
    except (OSError, UnavailableError):  # the device, its qdisc or the filter is missing
        return 0
    return found.program_id


def _maps_of(program_id: int) -> dict[bytes, int]:
    """A new descriptor for each of a program's maps, by name."""
    program, ids = _call("bpf_prog_get_fd_by_id", program_id), np.zeros(_MOST_MAPS, np.uint32)
    count = _info(program, _ProgramInfo(maps=len(ids), map_ids=_address(ids))).maps
    os.close(program)
    fds = [_call("bpf_map_get_fd_by_id", each) for each in ids[:count].tolist()]
    return {_info(fd, _MapInfo()).name: fd for fd in fds}


def _info(fd: int, info: ctypes.Structure) -> Any:
    _call("bpf_obj_get_info_by_fd", fd, byref(info), byref(c_uint32(ctypes.sizeof(info))))
    return info


def _address(array: NDArray) -> c_void_p:
    return c_void_p(array.ctypes.data)


def _call(function: str, *arguments: object, unless: int = 0) -> int:
    """The function's result. An error is raised, unless its number is the expected one."""
    result: int = getattr(_libbpf(), function)(*arguments)
    if result < 0 and (number := ctypes.get_errno()) != unless:
        hint = "; eBPF needs CAP_NET_ADMIN and CAP_SYS_ADMIN" if number == errno.EPERM else ""
        raise UnavailableError(f"{function} failed: {os.strerror(number)}{hint}")
    return result


@cache
def _libbpf() -> ctypes.CDLL:
    if not (name := find_library("bpf")):
        raise UnavailableError("libbpf is missing; install iproute2, which brings it")
    library = ctypes.CDLL(name, use_errno=True)
    for function in ("open_file", "find_map_by_name", "find_program_by_name"):
        getattr(library, f"bpf_object__{function}").restype = c_void_p
    library.bpf_object__open_file.argtypes = c_char_p, c_void_p
    library.libbpf_set_print(None)
    return library
