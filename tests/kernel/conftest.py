import pytest

from midstream.kernel.client import start_kernel
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits


@pytest.fixture
async def start(tmp_path):
    """Starts sandboxed kernels in one workspace, and closes them afterwards."""
    kernels = []

    async def start(sandbox=None, **limits):
        kernels.append(await start_kernel(tmp_path, sandbox or Sandbox(), Limits(**limits), print))
        return kernels[-1]

    yield start
    for kernel in kernels:
        await kernel.close()


@pytest.fixture
async def kernel(start):
    return await start()
