"""A real Jupyter kernel, and a person who runs cells in it."""

import os
from contextlib import asynccontextmanager

from jupyter_client.manager import AsyncKernelManager


class Notebook:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.kernel = f"jupyter:{manager.connection_file}"
        self.messages = []

    async def cell(self, code):
        """What the cell printed, showed or raised."""
        self.messages = []
        await self.client.execute_interactive(code, output_hook=self.messages.append, timeout=60)
        return "".join(map(text_of, self.messages))


def text_of(message):
    content = message["content"]
    if message["msg_type"] == "error":
        return f"{content['ename']}: {content['evalue']}"
    return content.get("text") or content.get("data", {}).get("text/plain", "")


@asynccontextmanager
async def running_notebook(folder, private, **options):
    """`private` is a folder for its connection file and IPython's history."""
    manager = AsyncKernelManager(connection_file=str(private / "kernel.json"), **options)
    # Under pytest's name, ipykernel would leave the output of C code and children alone.
    env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    await manager.start_kernel(cwd=str(folder), env=env | {"IPYTHONDIR": str(private)})
    notebook = Notebook(manager)
    try:
        notebook.client.start_channels()
        await notebook.client.wait_for_ready(timeout=60)
        yield notebook
    finally:
        notebook.client.stop_channels()
        await manager.shutdown_kernel(now=True)
