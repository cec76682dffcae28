"""This machine's IP, read from its interfaces. No packet is sent and no name is resolved."""

import fcntl
import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address

_SIOCGIFADDR = 0x8915 if sys.platform == "linux" else 0xC0206921
_REQUEST = struct.Struct("16s4x4s16x")
"""An `ifreq`: the interface's name, and the address within its `sockaddr_in`."""


def detect_host_ip() -> str:
    return first_outside_loopback(interface_addresses())


def first_outside_loopback(addresses: Iterable[IPv4Address]) -> str:
    return next((str(address) for address in addresses if not address.is_loopback), "127.0.0.1")


def interface_addresses() -> Iterator[IPv4Address]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as unbound:
        for _, name in sorted(socket.if_nameindex()):
            try:
                answer = fcntl.ioctl(unbound, _SIOCGIFADDR, _REQUEST.pack(name.encode(), b""))
            except OSError:  # It has no IPv4 address.
                continue
            yield IPv4Address(_REQUEST.unpack(answer)[1])
