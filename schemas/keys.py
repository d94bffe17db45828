"""The keys of `decisions` and `placements`: tenant/name."""

from urllib.parse import unquote


def key_of(tenant: str, name: str) -> str:
    """The first slash ends the tenant, in which `%` and `/` are percent-encoded."""
    if "/" in tenant or "%" in tenant:
        tenant = tenant.replace("%", "%25").replace("/", "%2F")
    return f"{tenant}/{name}"


def split_key(key: str) -> tuple[str, str]:
    tenant, _, name = key.partition("/")
    return unquote(tenant), name
