"""Runs one checked call through the executor, with nobody to approve or watch it."""

from midstream import Limits
from midstream.events import CallProgressed
from midstream.tools.executor import CallRecord, ToolExecutor


async def invoke(checked, *, progress=None, max_bytes):
    def emit(event):
        if progress and isinstance(event, CallProgressed):
            progress(event.progress, event.total, event.message)

    executor = ToolExecutor(limits=Limits(tool_result_mb=max_bytes / 2**20), emit=emit)
    return await executor.execute(
        CallRecord(checked.tool, checked.arguments, checked=checked, approved=True)
    )
