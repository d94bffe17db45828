import asyncio
from types import SimpleNamespace

from streams.observer.saver import Saver


def test_a_save_holds_up_nothing_and_the_next_is_due_only_after_it():
    async def play():
        saver, written, saves = Saver(0, None), asyncio.Event(), []

        async def save(changes):
            await written.wait()
            saves.append(changes)

        saver.start(SimpleNamespace(save=save), "abandoned", None)
        await asyncio.sleep(0.01)
        assert not saver.is_due
        await saver.abandon()
        assert saver.is_due
        saver.start(SimpleNamespace(save=save), "finished", None)
        written.set()
        while not saver.is_due:
            await asyncio.sleep(0.001)
        return saves

    assert asyncio.run(play()) == ["finished"]


def test_no_save_follows_one_that_failed():
    async def play():
        crashes = asyncio.Queue()
        saver = Saver(0, crashes.put)
        saver.start(SimpleNamespace(save=lambda _: 1 / 0), {}, None)
        return type(await crashes.get()), saver.is_due

    assert asyncio.run(play()) == (ZeroDivisionError, False)
