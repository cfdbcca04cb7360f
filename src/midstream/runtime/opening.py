"""Opens a conversation: its log, workspace, kernel, servers and agent, in that order."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midstream.cancellation import run_to_end
from midstream.errors import ConversationBusy, MidstreamError, require_workspace
from midstream.events import Notice
from midstream.ids import new_id
from midstream.kernel.pool import claim_temporary_folder
from midstream.kernel.protocol import Saved
from midstream.messages import Message
from midstream.models.protocol import Model
from midstream.runtime.agent_run import AgentRun
from midstream.runtime.approvals import PendingApprovals
from midstream.runtime.builtins import EDIT_FILE, RUN_CODE
from midstream.runtime.bus import EventBus
from midstream.runtime.checkpoints import Checkpointer
from midstream.runtime.detached import DetachedCalls
from midstream.runtime.kernels import KernelFactory, KernelHandle, KernelSpec, new_kernel
from midstream.runtime.model_use import lease_models
from midstream.runtime.permissions import Permissions
from midstream.runtime.resources import (
    SharedResources,
    connect_servers,
    hold_environments,
    temporary_workspace,
)
from midstream.runtime.resume import ResumeState, restore
from midstream.runtime.settings import (
    AgentSettings,
    needs_own_kernel,
    sandbox_for,
    walk_agents,
    with_skills_readable,
)
from midstream.runtime.tracing import tracer
from midstream.search.skills import Skills
from midstream.store.log import Journal, Log
from midstream.tools.approval import Approve, matches
from midstream.tools.tool import Tool
from midstream.tools.toolbox import read_toolbox

_BUSY_POLL_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class OpenOptions:
    """What differs between two conversations with one agent."""

    model: Model
    approve: Approve | None
    resume: str | bool = False
    id: str | None = None
    history: Sequence[Message] = ()
    variables: Saved | None = None
    """Another kernel's, to start with."""
    deps: Any = None
    seed: int | None = None
    waits_for_kernel: bool = True
    """If not, the kernel starts only when the task turns out to need it."""
    waits_for_writer: bool = False
    """Whether to wait while the conversation is open elsewhere."""
    kernels: KernelFactory = new_kernel


async def open_run(
    agent: AgentSettings,
    options: OpenOptions,
    ask: list[str],
    bus: EventBus,
    pending: PendingApprovals,
    group: asyncio.TaskGroup,
    stack: AsyncExitStack,
) -> AgentRun:
    """Everything that it opens is closed by `stack`."""

    def warn(text: str) -> None:
        bus.emit(Notice(text, "warning"))

    agents = walk_agents(agent)
    sandbox = with_skills_readable(sandbox_for(agent), agent)
    if agent.temporary:
        workspace = temporary_workspace(stack, claim_temporary_folder(sandbox, agent.limits))
    else:
        workspace = agent.workspace or Path.cwd()
    require_workspace(workspace)
    toolboxes = {
        each: read_toolbox(each.toolbox, each.workspace or workspace)
        for each in agents
        if each.toolbox
    }
    past = ResumeState()
    stack.push_async_callback(_close_journal, bus)
    journal = await _open_journal(agent, options, workspace, bus, past, pending)
    id = journal.id if journal else options.id or new_id()

    spec = KernelSpec(workspace, sandbox, agent.limits, agent.kernel, agent.temporary)
    handle = KernelHandle(spec, options.kernels, lambda text: bus.emit(Notice(text)))
    checkpointer = Checkpointer(handle, journal, group, bus.emit, undoable=not agent.temporary)
    spans = tracer(id, agent.name)
    bus.observers += [pending.observe, checkpointer.observe, *([spans.observe] if spans else [])]
    await stack.enter_async_context(lease_models(agent, options.model))
    stack.push_async_callback(handle.close)
    if any(each.code for each in agents):
        await (handle.start if options.waits_for_kernel else handle.begin)()

    news: list[str] = []
    permissions = Permissions(handle, bus.emit, news)
    bus.observers.append(permissions.observe)
    for granted in past.grants:
        permissions.observe(granted)
    if handle.kernel:
        await permissions.start()
    shared = SharedResources(
        id=id,
        bus=bus,
        checkpointer=checkpointer,
        permissions=permissions,
        deps=options.deps,
        approve=options.approve,
        ask=ask,
        hooks=[spans.around_call] if spans else [],
        news=news,
        detached=DetachedCalls(news),
        mcp_tools=await connect_servers(agent, stack, warn),
        toolboxes=toolboxes,
        environments=hold_environments(agent, stack, options.seed),
        skills={
            e: Skills(e.skills, warn, e.workspace or workspace, e.embeddings)
            for e in agents
            if e.skills
        },
    )
    stack.push_async_callback(shared.detached.close)
    run = AgentRun(agent, options.model, handle, shared, past.messages)
    await run.prepare()
    for each in agents:
        if not needs_own_kernel(each):
            await shared.read_docs(each, handle)
    for pattern in _unmatched([*ask, *(p for each in agents for p in each.ask)], run, shared):
        warn(f"ask={pattern!r} matches no tool, so it guards nothing.")
    run.history.add(*options.history)
    if options.variables and handle.kernel:
        saved = options.variables
        if lost := saved.lost | await handle.kernel.load(saved.data, saved.files):
            warn(said := f"These variables could not be copied: {', '.join(lost)}.")
            news.append(said)
        checkpointer.variables_changed()
    if journal and options.resume:
        kernel = None if handle.notebook else handle.kernel
        if ended := await restore(
            past, journal, kernel, run.history, bus.emit, was_asking=pending.any_wait
        ):
            pending.observe(ended)
        if agent.temporary and past.last_statement:
            news.append("The workspace is a new, empty folder. Its earlier files are gone.")
    return run


async def _open_journal(
    agent: AgentSettings,
    options: OpenOptions,
    workspace: Path,
    bus: EventBus,
    past: ResumeState,
    pending: PendingApprovals,
) -> Journal | None:
    resume = options.resume
    if resume and (options.history or options.id):
        raise MidstreamError("resume= goes on from the log, so it takes no history= or id=.")
    if not agent.log:
        if agent.learn:
            raise MidstreamError("Learning reads past tasks from the log, so leave the log on.")
        if resume:
            raise MidstreamError("A conversation cannot be resumed with the log turned off.")
        return None

    def open_and_read() -> None:
        log = Log(agent.store)
        if not resume:
            bus.journal = log.create(workspace, options.id)
            return
        if not (id := log.latest(workspace) if resume is True else resume):
            raise MidstreamError(f"There is no conversation to continue in {workspace}.")
        bus.journal = log.open(id)
        bus.sequence = bus.journal.last
        for number, event in log.events(bus.journal.id):
            past.observe(number, event)
            pending.observe(event)

    give_up = time.monotonic() + agent.limits.timeout * options.waits_for_writer
    while True:
        try:
            await run_to_end(asyncio.to_thread(open_and_read))
            return bus.journal
        except ConversationBusy:
            if time.monotonic() >= give_up:
                raise
        await asyncio.sleep(_BUSY_POLL_SECONDS)


async def _close_journal(bus: EventBus) -> None:
    journal, bus.journal = bus.journal, None
    try:
        if journal:
            await run_to_end(asyncio.to_thread(journal.close))
    except MidstreamError as error:
        bus.emit(Notice(str(error), "warning"))


def _unmatched(patterns: Sequence[str], run: AgentRun, shared: SharedResources) -> list[str]:
    """The patterns that fit no tool of the agent or its roles, as when one is misspelt."""
    if any(each.env for each in walk_agents(run.agent)[1:]):  # A role's actions are not known yet.
        return []
    tools: list[Tool] = [RUN_CODE, EDIT_FILE, *run.catalog.tools]
    names = {each.name for each in tools}
    for each in walk_agents(run.agent):
        others = *each.tools, *shared.mcp_tools.get(each, ()), *shared.toolboxes.get(each, ())
        names.update(other.name for other in others)
    return [p for p in dict.fromkeys(patterns) if not any(matches(name, [p]) for name in names)]
