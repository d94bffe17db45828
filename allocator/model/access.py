"""The zone's tenants, tokens and dispatchers. No decision reads them: gateways do."""

from allocator.refusal import Refusal
from schemas.access import Dispatcher, Tenant, Token
from schemas.inputs import ConfigChange

Entry = Tenant | Token | Dispatcher
Identity = tuple[str, str]
"""A kind, as in the names of the ops, and a name."""


class Access:
    def __init__(self) -> None:
        self.tenants: dict[str, Tenant] = {}
        self.tokens: dict[str, Token] = {}
        """By digest."""
        self.dispatchers: dict[str, Dispatcher] = {}
        self.revision = 0

    def get(self, kind: str, name: str) -> Entry | None:
        if kind == "token":
            return self.tokens.get(name)
        return self.tenants.get(name) if kind == "tenant" else self.dispatchers.get(name)

    def put(self, entry: Entry) -> Identity:
        if isinstance(entry, Token):
            self.tokens[entry.digest] = entry
            return "token", entry.digest
        self.revision += 1
        if isinstance(entry, Tenant):
            self.tenants[entry.name] = entry
            return "tenant", entry.name
        self.dispatchers[entry.name] = entry
        return "dispatcher", entry.name

    def check(self, change: ConfigChange) -> None:
        verb, _, kind = change.op.partition("_")
        if verb == "remove" and self.get(kind, change.name) is None:
            raise Refusal(f"unknown_{kind}", f"the zone has no {kind} {change.name!r}")
        if change.token and change.token.tenant not in self.tenants:
            reason = f"the zone has no tenant {change.token.tenant!r}; `berth tenant add` makes one"
            raise Refusal("unknown_tenant", reason)

    def apply(self, change: ConfigChange) -> list[Identity]:
        """Returns what has changed. A tenant's tokens go with it, and do not come back with it."""
        if entry := change.rights or change.token or change.dispatcher:
            return [self.put(entry)]
        if change.op == "remove_token":
            del self.tokens[change.name]
            return [("token", change.name)]
        self.revision += 1
        if change.op == "remove_dispatcher":
            del self.dispatchers[change.name]
            return [("dispatcher", change.name)]
        del self.tenants[change.name]
        digests = [token.digest for token in self.tokens.values() if token.tenant == change.name]
        for digest in digests:
            del self.tokens[digest]
        return [("tenant", change.name), *(("token", digest) for digest in digests)]
