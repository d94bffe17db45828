import asyncio
from types import SimpleNamespace

from streams.observer.driver import AcknowledgedTable


def test_a_stop_in_mid_save_leaves_the_writes_for_faust_to_settle():
    async def stop_while_waiting():
        write = asyncio.Future()
        table = SimpleNamespace(_in_flight=[write])
        waiting = asyncio.create_task(AcknowledgedTable.acknowledged(table))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
        return waiting.cancelled(), write.cancelled()

    assert asyncio.run(stop_while_waiting()) == (True, False)
