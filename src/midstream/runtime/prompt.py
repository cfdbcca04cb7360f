"""Builds the system prompt from the text files in `prompts/`."""

from collections.abc import Sequence

from midstream.kernel.languages import runs_javascript
from midstream.runtime.aids.answers import has_form
from midstream.runtime.context import StepContext
from midstream.search.functions import DocSearch, ToolSearch
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet
from midstream.util.templates import template

_FENCE_ENDINGS = {
    False: "A reply that runs nothing is your answer. final_answer(value) in Python gives one too.",
    True: "To end the task, call final_answer(value) in Python.",
}
_ENDINGS = {
    False: "When you know the answer, reply with it and call no tool.",
    True: "When you know the answer, give it to final_answer.",
}


def system_prompt(
    context: StepContext,
    tools: Sequence[Tool],
    typed_answer: Tool | None,
    acting: str | None,
    instructions: str,
    surroundings: str | None,
) -> str:
    """`tools` are those to spell out as functions; native ones are offered as specs instead.

    `acting` is an extension's instructions, which replace the usual examples. `surroundings` is
    `None` for a small model, which does better with a short prompt.
    """
    ending = _ENDINGS[typed_answer is not None]
    if context.kernel is None:
        sections = [template("tools_only").format(ending=ending)]
    elif context.protocol == "native":
        sections = [template("native").format(ending=ending)]
    elif acting is not None:
        sections = [template("acting").format(stubs=_stubs(context.callable, tools))]
    elif surroundings is not None:
        sections = [template("fence_large").format(ending=_FENCE_ENDINGS[typed_answer is not None])]
        if tools:
            sections.append(
                template("functions_large").format(stubs=_stubs(context.callable, tools))
            )
    else:
        own = [tool for tool in tools if not isinstance(tool, DocSearch)]
        sections = [template("fence"), _examples(context, own)]
        sections += [template("docs").format(name=t.name) for t in tools if t not in own]
    sections.append(acting or "")
    if typed_answer:
        stub = context.callable.stub(typed_answer).removeprefix("def ")
        sections.append(template("typed_answer").format(stub=stub))
    # A launcher's world is its own, and may have no Deno.
    has_deno = context.kernel and context.kernel.backend != "launcher" and runs_javascript()
    if has_deno and acting is None:
        sections[0] += f"\n{template('javascript')}"
    if surroundings is not None and context.kernel and acting is None:
        # What changes from one conversation to the next comes last, so that the rest is cached.
        return "\n\n".join(
            filter(None, [*sections, template("habits"), instructions, surroundings])
        )
    return "\n\n".join(filter(None, [*sections, instructions])).strip()


def _examples(context: StepContext, tools: Sequence[Tool]) -> str:
    """A small model copies what it sees: a file read instead of a call, or a `def` of the tool."""
    if not tools:
        if "preview" not in context.aids.on:
            return template("examples")
        if context.aids.sources and not (context.aids.files or context.read_only):
            return template("examples_edit")
        # Shown a form that its task does not ask for, it answers in that one.
        return template("examples_form" if has_form(context.aids.task) else "examples_previewed")
    known = context.callable
    shown = next((tool for tool in tools if tool.read_only), tools[0])
    text = template("functions").format(stubs=_stubs(known, tools), name=known.alias(shown))
    # Without its closing call, or the search is called for data, and not a tool that was found.
    return text.rpartition("\n\n")[0] if isinstance(shown, ToolSearch) else text


def _stubs(known: ToolSet, tools: Sequence[Tool]) -> str:
    return "\n".join(known.stub(tool).removeprefix("def ") for tool in tools)
