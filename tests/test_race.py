"""The race must notice a contender that cheats."""

import pytest

from benchmarks.race.course import Course


@pytest.fixture(scope="module")
def course():
    return Course(machines=60, warm_up=10, timed=50)


def one_to_a_machine(course):
    steps = course.warm_up + course.timed
    pairs = zip(steps, course.machines, strict=True)
    return {step.record.vms[0].vm_id: machine.machine_id for step, machine in pairs}


def test_a_sound_result_passes_and_one_that_lacks_a_vm_does_not(course):
    machine_of = one_to_a_machine(course)
    course.check(machine_of)
    vm_id, _ = machine_of.popitem()
    with pytest.raises(AssertionError, match=f"{vm_id} was not placed"):
        course.check(machine_of)


def test_a_machine_over_capacity_is_noticed(course):
    with pytest.raises(AssertionError, match="over capacity, such as m0"):
        course.check(dict.fromkeys(one_to_a_machine(course), "m0"))
