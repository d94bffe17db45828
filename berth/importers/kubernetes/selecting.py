"""Selectors, node affinity and tolerations, as labels and taints."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from berth.files.errors import shown
from berth.importers.kubernetes.objects import Node, NodeTerm, Pod, Requirement, Taint, Toleration

# A machine's state stands for these.
NOT_READY, UNREACHABLE, UNSCHEDULABLE = (
    f"node.kubernetes.io/{name}" for name in ("not-ready", "unreachable", "unschedulable")
)


def digest(value: object) -> str:
    """The same in every listing, so that what is named by it is too."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:10]


def matches(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(_holds(each, labels.get(each.key)) for each in requirements)


def _holds(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator:
        case "In" | "NotIn":
            return (value in requirement.values) == (requirement.operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) == (requirement.operator == "Exists")
        case "Gt" | "Lt":
            return _compares(value or "", requirement.operator, "".join(requirement.values))
    raise ValueError(f"a selector has the unknown operator {shown(requirement.operator)}")


def _compares(value: str, operator: str, bound: str) -> bool:
    if not all(re.fullmatch("[+-]?[0-9]{1,19}", text) for text in (value, bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return _compares(taint.value, toleration.operator, toleration.value)
    is_equal = toleration.operator in ("", "Equal") and toleration.value == taint.value
    return is_equal or toleration.operator == "Exists"


def taints_of(node: Node) -> dict[str, Taint]:
    """Those that keep pods off, by the names that kubectl gives them."""
    return {
        f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}": taint
        for taint in node.spec.taints
        if taint.effect != "PreferNoSchedule"
        and taint.key not in (NOT_READY, UNREACHABLE, UNSCHEDULABLE)
    }


class Selection:
    """What no list of labels can say is worked out for these nodes, and gets a label of its own.

    Such labels have a colon, which none of Kubernetes' has.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._taints = {name: taint for node in nodes for name, taint in taints_of(node).items()}
        self._tolerated: dict[tuple[Toleration, ...], tuple[str, ...]] = {}
        self._made: dict[tuple[NodeTerm, ...], str] = {}
        self.labels: defaultdict[str, set[str]] = defaultdict(set)
        """Those that were made for each node."""

    def tolerated(self, pod: Pod) -> tuple[str, ...]:
        if (own := pod.spec.tolerations) not in self._tolerated:
            taints = self._taints.items()
            names = (name for name, taint in taints if any(_tolerates(t, taint) for t in own))
            self._tolerated[own] = tuple(sorted(names))
        return self._tolerated[own]

    def only(self, node: str) -> str:
        self.labels[node].add(label := f"node:{node}")
        return label

    def required(self, pod: Pod) -> tuple[set[str], set[str]]:
        """The labels that it requires, and those that it forbids."""
        requires = {f"{key}={value}" for key, value in pod.spec.node_selector.items()}
        forbids: set[str] = set()
        if selector := pod.spec.affinity.node_affinity.required:
            terms = selector.node_selector_terms
            if len(terms) != 1 or terms[0].match_fields or not terms[0].match_expressions:
                return requires | {self._label(terms)}, forbids
            for each in terms[0].match_expressions:
                if each.operator == "NotIn":
                    forbids.update(f"{each.key}={value}" for value in each.values)
                else:
                    requires.add(self._label((NodeTerm((each,)),)))
        return requires, forbids

    def preferred(self, pod: Pod) -> set[str]:
        terms = pod.spec.affinity.node_affinity.preferred
        return {self._label((term.preference,)) for term in terms}

    def _label(self, terms: tuple[NodeTerm, ...]) -> str:
        """The nodes that have it are those that match any of the terms."""
        match terms:
            case [NodeTerm([Requirement(key, "In", [value])], [])]:
                return f"{key}={value}"
        if terms not in self._made:
            self._made[terms] = label = f"affinity:{digest(terms)}"
            for node in self._nodes:
                if any(_selects(term, node) for term in terms):
                    self.labels[node.id].add(label)
        return self._made[terms]


def _selects(term: NodeTerm, node: Node) -> bool:
    """An empty term selects no node."""
    return (
        term != NodeTerm()
        and matches(term.match_expressions, node.metadata.labels)
        and matches(term.match_fields, {"metadata.name": node.id})
    )
