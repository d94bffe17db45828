"""Pods' affinity, anti-affinity, spread and host ports, as groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.importers.kubernetes.listing import Cluster
from berth.importers.kubernetes.objects import LabelSelector, Pod, PodAffinity, PodTerm, Requirement
from berth.importers.kubernetes.selecting import digest, matches
from schemas.model import Group, GroupRule, Scope
from schemas.validation import MAX_GROUPS


class _Rule(NamedTuple):
    namespace: str
    rule: GroupRule
    topology_key: str
    selector: tuple[Requirement, ...]
    hard: bool
    max_skew: int
    is_at_home: bool
    """It selects pods of its own namespace."""
    is_abroad: bool


class Groups:
    """`reserved` are pods that run but are no VMs. `scopes` has each topology key's scope."""

    def __init__(
        self,
        cluster: Cluster,
        vms: Sequence[Pod],
        reserved: Sequence[Pod],
        scopes: Mapping[str, Scope],
    ) -> None:
        self._cluster, self._scopes, self._reserved = cluster, scopes, {p.id for p in reserved}
        pods = [*vms, *reserved]
        self.of: defaultdict[str, list[Group]] = defaultdict(list)
        self.unmapped: dict[str, bool] = {}
        """The pods with a rule that their groups do not wholly keep, and whether one is hard."""
        self._in_namespace: defaultdict[str, list[Pod]] = defaultdict(list)
        self._with_label: defaultdict[tuple[str, str, str], list[Pod]] = defaultdict(list)
        owners: defaultdict[_Rule, dict[str, Pod]] = defaultdict(dict)
        for pod in pods:
            self._in_namespace[pod.metadata.namespace].append(pod)
            for key, value in pod.metadata.labels.items():
                self._with_label[pod.metadata.namespace, key, value].append(pod)
        for pod in vms:
            for rule in _rules_of(pod):
                owners[rule][pod.id] = pod
        for rule, own in owners.items():
            with cluster.blame(next(iter(own.values()))):
                if not self._add(rule, own) or rule.is_abroad:
                    for name in own:
                        self._miss(name, rule.hard)
        self._add_ports(pods)
        for name, groups in self.of.items():
            groups.sort(key=lambda group: not group.hard)
            if groups[MAX_GROUPS:]:
                self._miss(name, groups[MAX_GROUPS].hard)
                del groups[MAX_GROUPS:]

    def _miss(self, name: str, hard: bool) -> None:
        self.unmapped[name] = hard or self.unmapped.get(name, False)

    def _add(self, rule: _Rule, owners: Mapping[str, Pod]) -> bool:
        """Says whether the groups are all that the rule asks within its namespace."""
        scope = self._scopes.get(rule.topology_key)
        if not scope or not rule.is_at_home:
            return False
        nodes = (self._cluster.nodes[pod.spec.node_name] for pod in owners.values())
        if scope != "machine" and any(rule.topology_key not in n.metadata.labels for n in nodes):
            return False
        selected = self._selected(rule)
        hint = next((each.values[0] for each in rule.selector if each.values), "")
        name = f"{hint or 'pods'}-{rule.rule}-{digest(rule)}"
        for member in selected & owners.keys():
            self.of[member].append(Group(name, rule.rule, scope, rule.hard, "", rule.max_skew))
        if selected == owners.keys() or (rule.rule == "apart" and not selected):
            return True
        if rule.rule != "apart" or not rule.hard or selected & self._reserved:
            return False
        # Pods that only avoid may share a domain, and so may pods that are only avoided.
        for member in selected | owners.keys():
            side = "avoided" if member not in owners else "both" if member in selected else "avoids"
            self.of[member].append(Group(f"{name}-sides", "domains", scope, True, side))
        return True

    def _selected(self, rule: _Rule) -> set[str]:
        pods = self._in_namespace[rule.namespace]
        for each in rule.selector:
            if each.operator == "In" and len(each.values) == 1:
                pods = min(pods, self._with_label[rule.namespace, each.key, *each.values], key=len)
        return {pod.id for pod in pods if matches(rule.selector, pod.metadata.labels)}

    def _add_ports(self, pods: Sequence[Pod]) -> None:
        users: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        for pod in pods:
            for container in (*pod.spec.containers, *pod.spec.init_containers):
                for port in container.ports:
                    if port.host_port:
                        users[f"port-{port.protocol.lower()}-{port.host_port}"][pod.id] = pod
        for name, own in users.items():
            is_shared = len({pod.metadata.namespace for pod in own.values()}) > 1
            is_shared |= not self._reserved.isdisjoint(own)
            for member in own:
                self.of[member].append(Group(name, "apart"))
                if is_shared:  # a group holds only VMs, and of one tenant
                    self._miss(member, True)


def _rules_of(pod: Pod) -> Iterator[_Rule]:
    affinity = pod.spec.affinity
    terms: list[tuple[GroupRule, PodTerm, bool]] = [
        ("spread", term, term.when_unsatisfiable != "ScheduleAnyway")
        for term in pod.spec.topology_spread_constraints
    ]
    kinds: dict[GroupRule, PodAffinity] = {
        "apart": affinity.pod_anti_affinity,
        "together": affinity.pod_affinity,
    }
    for rule, kind in kinds.items():
        terms += [(rule, term, True) for term in kind.required]
        terms += [(rule, each.pod_affinity_term, False) for each in kind.preferred]
    home, labels = pod.metadata.namespace, pod.metadata.labels
    for rule, term, hard in terms:
        if (selector := term.label_selector) is None:  # it selects no pod
            continue
        pairs = selector.match_labels | {k: labels[k] for k in term.match_label_keys if k in labels}
        equal = (Requirement(key, "In", (value,)) for key, value in pairs.items())
        others = term.namespace_selector
        is_at_home = home in term.namespaces or (
            not term.namespaces if others is None else others == LabelSelector()
        )
        yield _Rule(
            home,
            rule,
            term.topology_key,
            tuple(sorted({*equal, *selector.match_expressions})),
            hard,
            term.max_skew,
            is_at_home,
            others is not None or bool(set(term.namespaces) - {home}),
        )
