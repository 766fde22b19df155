import asyncio
import time

import pytest

from wakeful_gateway.transport.timeouts import tick_timeout


async def test_a_stall_of_the_gateways_loop_does_not_cause_a_timeout():
    async with tick_timeout(0.08):
        time.sleep(0.1)
        await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        async with tick_timeout(0.08):
            await asyncio.sleep(10)
