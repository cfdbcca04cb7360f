"""Which names and addresses the code may connect to. Nothing here does any I/O."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

from midstream.errors import MidstreamError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?", re.ASCII)
_URL = re.compile(r"https?://([^/]*)/?", re.IGNORECASE)
# A last label that starts with a letter rules out 0x7f.1 and other spellings of an address.
_NAME = re.compile(r"(?:\*\.(?=.+\.))?(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
_MAX_NAME = 253
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")
# Azure's host agent, which holds a machine's settings, has an address that looks public.
_AZURE_HOST = ipaddress.ip_address("168.63.129.16")


@dataclass(frozen=True)
class Domain:
    """A name, `*.name` or an IP address, in lower-case ASCII. With no port, it covers them all."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Domain":
        given = text.strip()
        authority = url[1] if (url := _URL.fullmatch(given)) else given
        if address := parse_address(authority):
            return cls(str(address))
        if parts := _AUTHORITY.fullmatch(authority):
            host = _normal_host(parts["v6"] or parts["host"])
            port = int(parts["port"]) if parts["port"] else None
            if host and (port is None or 0 < port < 2**16):
                return cls(host, port)
        raise MidstreamError(
            f"{given[:100]!r} is not a domain. Write one like pypi.org, *.npmjs.org or "
            "example.com:8443, with no path."
        )

    def covers(self, other: "Domain") -> bool:
        below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return (below or self.host == other.host) and self.port in (None, other.port)

    @property
    def is_private(self) -> bool:
        """Whether it is spelled as this machine, or as an address that is not on the internet."""
        address = parse_address(self.host)
        return self.host == "localhost" if address is None else not is_public(address)

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address | None:
    """An IPv4 address that is written as IPv6 comes back as IPv4."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    if "%" in text:  # A zone may hold any text, and names a link of this machine.
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64 or address in _IPV4_COMPATIBLE:
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
        if address.sixtofour or address.teredo or address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast and address != _AZURE_HOST


def may_reach(address: Address, port: int, allowed: Iterable[Domain]) -> bool:
    """Whoever owns a name can point it anywhere, so a private address must be allowed itself."""
    names = [str(address), *(["localhost"] if str(address) in ("127.0.0.1", "::1") else [])]
    return is_public(address) or any(
        domain.covers(Domain(name, port)) for domain in allowed for name in names
    )


def _normal_host(host: str) -> str | None:
    if address := parse_address(host):
        return str(address)
    try:
        name = host.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if len(name) <= _MAX_NAME and _NAME.fullmatch(name) else None
