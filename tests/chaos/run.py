"""One run: a zone under load, faults, and then the verdict."""

from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from schemas.codec import codec
from schemas.digests import REUSED
from schemas.hosts import MachineStatus
from schemas.inputs import VmRef
from schemas.ledger import Fault, Remnant, Verdict, VmChange
from schemas.outputs import Decision
from schemas.reservations import Booking
from schemas.snapshots import Checkpoint
from streams.audit.run import AuditReport, audit_zone
from streams.kafka.connection import Connection
from streams.kafka.errors import BrokerDown, StreamError
from streams.kafka.reading import TopicReader, read_all
from streams.kafka.topics import create_zone
from streams.ledger.commits import CommitReader
from streams.ledger.history import zone_now
from tests.chaos.crew import ZONE, Crew
from tests.chaos.faults import Faults
from tests.chaos.load import PARTITIONS, Load
from tests.chaos.tenant import GatedTenant

# A shorter session than the default only makes room for more faults in a minute.
QUICK_SESSIONS = {"session.timeout.ms": "2000", "heartbeat.interval.ms": "200"}
LEAST_PLACED = 20
EVERYONE = ("agent-1", "agent-2", "agent-3", "reconciler-1", "reconciler-2")
GATEWAYS = ("gateway-1", "gateway-2")
_NOTABLE_OPS = ("fenced", "unreachable", "drain", "adopt", "confirm_failover", "cancel_move")
_NOTABLE_OPS += ("started", "start_failed", "stopped", "put_policy", "correct", "consolidate")
_NOTABLE_OPS += ("reserve", "amend", "unreserve", "reclaim", "expire")
_NOTABLE_CODES = ("stale", "preempting", "stop_unconfirmed", "failover", "failover_headroom")
_OF_DRAWN = ("placed", "released", "restarted")


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    problems: list = field(default_factory=list)
    audit: AuditReport | None = None
    answers: Counter = field(default_factory=Counter)
    """How many requests have no answer, how many have one, and so on."""
    notable: Counter = field(default_factory=Counter)
    """What the load drew out: conflicts, gangs and so on."""

    def __str__(self):
        audit, answers = self.audit, self.answers
        counts = {
            "faults": self.faults.total(),
            "requests": answers.total(),
            "answered_once": answers[1],
            "unanswered": answers[0],
            "answered_again": answers.total() - answers[0] - answers[1],
            "placed": audit.outcomes.get("placed", 0),
            "rejected": audit.outcomes.get("rejected", 0),
            **dict(sorted(self.notable.items())),
            "headroom_examined": audit.admissions_examined,
            "dead_letters": audit.dead_letters,
            "snapshots": audit.snapshots,
            "violations": int(audit.violation is not None),
        }
        verdict = "FAILED" if self.problems else "passed"
        return f"chaos {verdict}: " + " ".join(f"{name}={n}" for name, n in counts.items())


@contextmanager
def zone_under_load(bootstrap, prefix, folder, *, seed=0, without="", names=EVERYONE, rate=100):
    """Yields the crew, the load and an outcome, which is filled in at the end."""
    connection, outcome = Connection(bootstrap, prefix, QUICK_SESSIONS), Outcome()
    create_zone(connection, ZONE, PARTITIONS)
    with Crew(connection, folder, without) as crew:
        crew.hire(*names)
        crew.await_agents(ZONE, len(crew.awake("agent")))
        with Load(connection, seed, rate) as load:
            try:
                crew.next_to_commit()
                with _gated_tenant(crew, load, outcome) as await_its_answers:
                    yield crew, load, outcome
                    await_its_answers()
                    _settle(crew, load)
            except StreamError as error:
                outcome.problems.append(str(error))
            load.stop()
            outcome.problems += [f"not delivered: {error}" for error in load.undelivered[:1]]
            _judge(connection, crew, load, outcome)


@contextmanager
def _gated_tenant(crew, load, outcome):
    """Where there are gateways. Its requests count among the outcome's."""
    if not crew.awake("gateway"):
        yield lambda: None
        return

    def await_its_answers():
        crew.heal()
        tenant.stop()
        crew.until(tenant.is_answered, "the gateways to answer every request")

    with closing(GatedTenant(crew, load)) as tenant:
        yield await_its_answers
        crew.until(tenant.has_every_placement, "the gateways to pass on each placement once")
        outcome.answers.update(answers := tenant.answers_to_each())
        outcome.notable["through_gateways"] = len(answers)


def run_chaos(kafka, prefix, folder, faults, *, seed=0, awaits=(), **options):
    """After the faults, the load goes on until it has drawn out all that it `awaits`."""
    zone = zone_under_load(kafka.bootstrap, prefix, folder, seed=seed, **options)
    with zone as (crew, load, outcome):
        injector = Faults(kafka, crew, load, seed)
        for fault in faults:
            injector.inject(fault)
            outcome.faults[fault] += 1
        injector.await_broker()
        seen = set()
        for name in sorted(awaits):
            crew.until(partial(_has_shown, crew, seen, name), f"the load to draw out {name}")
    return outcome


def _has_shown(crew, seen, name):
    if name not in seen:
        with suppress(BrokerDown):
            seen.update(_notable(crew.connection))
    return name in seen


def _settle(crew, load):
    crew.heal()
    crew.next_to_commit()
    crew.until(lambda: len(load.placed) > LEAST_PLACED, "enough placements to judge by")
    load.stop()
    load.send_barriers()
    for _ in range(2):  # a commit's markers reach its topics one by one
        crew.until(load.is_answered, "every request to be answered")
        crew.idle(0.2)


def _judge(connection, crew, load, outcome):
    crew.kill(*crew.children)
    outcome.audit = audit_zone(connection, ZONE, settled=not outcome.problems)
    answers, aborted = load.answers_to_each()
    outcome.answers.update(answers)
    if aborted:
        outcome.problems.append(f"{min(aborted)} is answered, though its transaction was aborted")
    if outcome.audit.violation:
        outcome.problems.append(f"the audit found: {outcome.audit.violation}")
    else:
        outcome.notable.update(_notable(connection))
    if not outcome.problems and (held := _held_for_nothing(connection, load)):
        outcome.problems.append(f"room is still held, though its host has answered: {held[0]}")
    if outcome.notable["faults_in_berth"]:
        outcome.problems.append("Berth failed on an input; the reconcilers' logs say how")
    if count := outcome.notable["vms_ended_unasked"]:
        outcome.problems.append(f"{count} VMs were lost or preempted that did not ask to be")
    if set(outcome.answers) != {1}:
        outcome.problems.append("not every request has exactly one answer")


def _held_for_nothing(connection, load):
    """A timer may start a move or a stop at any moment, even after the hosts' last answers."""
    remnants = zone_now(connection, ZONE).remnants
    held, owed = [*remnants.sources.values(), *remnants.stopping.values()], load.still_owed()
    return [remnant for remnant in held if answer_that_frees(remnant) not in owed]


def answer_that_frees(remnant):
    copy = remnant.copy
    vm = VmRef(copy.tenant, copy.vm.vm_id, remnant.generation)
    if remnant.kind == "source":
        return "started", remnant.destination, vm
    return "stopped", copy.machine_id, vm


def _notable(connection):
    for message in read_all(connection, ZONE, "repeats"):
        if codec(Decision).decode(message.value()).code == REUSED:
            yield REUSED
    with TopicReader(connection, ZONE, "ledger") as reader:
        commits = CommitReader(reader, Checkpoint()).to_end()
        for record in (record for commit in commits for record in commit.records):
            yield from ("deferrals" for position in record.positions if position.deferred)
            for event in record.events:
                yield from (name for name, applies in _marks(event).items() if applies)


def is_ended_unasked(change):
    """Under the default settings, which the load keeps in this."""
    if change.cause == "lost":
        return change.vm.on_failure != "lose"
    return change.cause == "preempted" and bool(change.priority >= 0 or change.vm.reservation)


def _marks(event):
    if type(event) is VmChange:
        drawn = {f"drawn_vms_{event.cause}": event.vm.reservation and event.cause in _OF_DRAWN}
        return {f"vms_{event.cause}": True, "vms_ended_unasked": is_ended_unasked(event), **drawn}
    if type(event) is Booking:
        return {f"reservations_{event.state}": event.state in ("at_risk", "ended")}
    if type(event) is Remnant:
        return {"stop_orders": event.kind == "stopping"}
    if type(event) is MachineStatus:
        return {"failovers_held": event.failover_held}
    if type(event) is not Verdict:
        return {"faults_in_berth": type(event) is Fault}
    vms = event.input.vms if event.outcome == "placed" else ()
    return {
        "conflicts": event.contested,
        "gangs": len(vms) > 1,
        "grouped": any(vm.groups for vm in vms),
        "over_quota": "quota" in event.code,
        event.op: event.op in _NOTABLE_OPS and event.outcome == "applied",
        event.code: event.code in _NOTABLE_CODES,
    }
