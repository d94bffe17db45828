import json

import numpy as np
import pytest

from allocator.jobs.graph import JobGraph
from allocator.jobs.validation import InvalidJob
from berth.files import InputError
from berth.jobs.files import read_job
from schemas.jobs import JobSpec, StageSpec, TaskInput
from schemas.units import GIB


def workflow(*tasks, runs=(), files=(), version="1.5"):
    parts = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    if version == "1.6":
        parts["specification"]["metrics"] = {"numberOfTasks": len(tasks)}
    return json.dumps({"schemaVersion": version, "workflow": parts})


def stages(*stages, **job):
    return json.dumps({"stages": stages, **job})


def read(folder, text, name="job.json"):
    (folder / name).write_text(text)
    return read_job(folder / name)


def test_toml_and_json_say_the_same(tmp_path):
    toml = """
    [[stages]]
    name = "a"
    cpu = 0.3
    command = ["{here}/run"]
    inputs = [{gib = 2, on = ["m1"]}, {gib = 1}]
    """
    stage = {"name": "a", "cpu": 0.3, "command": ["{here}/run"]}
    spec = read(tmp_path, stages({**stage, "inputs": [{"gib": 2, "on": ["m1"]}, {"gib": 1}]}))
    assert read(tmp_path, toml, "job.toml") == spec
    (stage,) = spec.stages
    assert (stage.count, stage.cpu_millis, stage.command) == (2, 300, (f"{tmp_path}/run",))
    assert stage.tasks[0].inputs == (TaskInput(2 * GIB, ("m1",)),)


@pytest.mark.parametrize("version", ["1.5", "1.6"])
def test_wfformat_gives_stages_sizes_and_who_wrote_each_input(tmp_path, version):
    text = workflow(
        {"id": "1", "name": "split_ID01", "children": ["2"], "outputFiles": ["part"]},
        {"id": "2", "name": "map_ID02", "inputFiles": ["part", "index"]},
        {"id": "3", "name": "map_ID03", "parents": ["1"]},
        runs=[{"id": "2", "runtimeInSeconds": 7, "coreCount": 2, "memoryInBytes": 99}],
        files=[{"id": "part", "sizeInBytes": 10}, {"id": "index", "sizeInBytes": 5.0}],
        version=version,
    )
    spec = read(tmp_path, text)
    assert [(stage.name, stage.count) for stage in spec.stages] == [("split", 1), ("map", 2)]
    task = spec.stages[1].tasks[0]
    assert (task.seconds, task.cpu_millis, task.memory_bytes, task.parents) == (7, 2000, 99, ("1",))
    assert task.inputs == (TaskInput(10, parent="1"), TaskInput(5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            stages({"name": "a", "after": ["b"]}, {"name": "b", "after": ["a"]}),
            "cycle: a.0 waits for b.0 waits for a.0",
        ),
        (
            workflow({"id": "z", "parents": ["x"]}, {"id": "x", "parents": ["x"]}),
            "cycle: x waits for x",
        ),
        (stages({"name": "a", "after": ["b"]}), "stage 'a' waits for 'b', which does not exist"),
        (workflow({"id": "x", "parents": ["y"]}), "task 'x' waits for 'y', which does not exist"),
        (workflow({"id": "x", "children": ["y"]}), "has the child 'y', which does not exist"),
        (workflow({"id": "x"}, {"id": "x"}), "two tasks have the id 'x'"),
        (workflow({"id": ""}), "an id cannot be empty"),
        (workflow({"id": "x"}, version="1.2"), "only WfFormat 1.5 and 1.6"),
        (workflow({"id": "x"}, runs=[{"id": "x", "runtimeInSeconds": -1}]), "seconds must be"),
        (stages({"name": "a"}, {"name": "a"}), "two stages are named 'a'"),
        (stages({"name": "a", "tasks": 2}, {"name": "b", "after_each": ["a"]}), "needs 2 tasks"),
        (stages({"name": "../a"}), "a name is up to 120 letters"),
        (stages({"name": "a", "tasks": 10**12}), "tasks must be from 1"),
        (stages({"name": "a", "tasks": 2, "inputs": [{"gib": 1}]}), "2 tasks but 1 inputs"),
        (stages({"name": "a", "seconds": float("nan")}), "seconds must be"),
        (stages({"name": "a", "cpu": -1}), "stage 'a': cpu must be zero or more"),
        (stages({"name": "a", "cores": 1}), "unknown field `cores`"),
        (stages({"name": "a", "command": "ls -l"}), "Expected `array`, got `str`"),
        (stages({"name": "a", "command": ["\0"]}), "NUL"),
        (stages({"name": "a"}, name="\ud800"), "surrogates"),
        (stages(), "no stages"),
        ("\n", "the file is empty"),
        ('{\n"stages": [', "line 2: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_job_is_refused_with_file_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, text)
    assert str(refusal.value).startswith(str(tmp_path / "job.json"))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("cores", "gib", "cause"),
    [(16, 1, "16 cores.*most on any server is 8 cores"), (8, 32, "those cores is 4 GiB")],
)
def test_a_task_must_fit_one_server_in_both_resources(cores, gib, cause):
    sizes = np.array([8000, 2000]), np.array([4 * GIB, 64 * GIB])
    JobGraph(JobSpec("job", (StageSpec("s", 1, 2000, 64 * GIB),))).check_fits(*sizes)
    with pytest.raises(InvalidJob, match=cause):
        JobGraph(JobSpec("job", (StageSpec("s", 1, cores * 1000, gib * GIB),))).check_fits(*sizes)


def test_a_wide_shuffle_costs_edges_in_proportion_to_its_tasks():
    stages = StageSpec("map", 10_000), StageSpec("reduce", 10_000, after=("map",))
    assert len(JobGraph(JobSpec("job", stages)).edges.child) == 30_000
