"""Decides whether a reply, or a call of `final_answer`, is the task's answer."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from midstream.cancellation import CancelToken
from midstream.live import as_json, shown
from midstream.runtime.aids.answers import doubt_answer
from midstream.runtime.builtins import FINAL_ANSWER
from midstream.runtime.context import StepContext
from midstream.runtime.result import TaskStop
from midstream.runtime.settings import AgentSettings
from midstream.text import describe
from midstream.tools.context import Abort, Context, with_context
from midstream.tools.invoke import Refusal, check
from midstream.tools.tool import Tool
from midstream.util.plural import counted
from midstream.util.threads import call

_HOW_TO_RUN = {"fence": "Start code with ```python.", "native": "Make a tool call instead."}
_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)\n\s*```", re.DOTALL | re.IGNORECASE)
_FENCES = re.compile(r"```.*?```", re.DOTALL)
_ANSWER_LINE = re.compile(rf"(?:^|: ) *`?{FINAL_ANSWER}\((?!\)|value\))", re.MULTILINE)
_SYNONYMS = ("answer", "result", "output", "text")


class AnswerChecker:
    """Holds one task's answers to the `output` type and the `check`, and counts those that fail."""

    def __init__(
        self, agent: AgentSettings, tool: Tool, context: Context, task: CancelToken[TaskStop]
    ) -> None:
        self._agent, self._tool, self._context, self._task = agent, tool, context, task
        self._refused, self._is_exact = 0, False

    async def from_call(self, arguments: dict[str, Any], exact: dict[str, Any]) -> Any:
        """The answer that the arguments of `final_answer` give. Raises `Refusal` or `Abort`."""
        arguments, self._is_exact = arguments | exact, bool(exact)
        if not arguments or "value" in arguments:
            return await self._accept([arguments])
        readings: list[Any] = [arguments]
        if len(arguments) == 1:
            [(keyword, value)] = arguments.items()
            is_synonym = keyword in _SYNONYMS and self._agent.output is None
            readings.insert(0 if is_synonym else 1, value)
        return await self._accept([{"value": value} for value in readings])

    async def from_text(self, text: str, context: StepContext) -> Any:
        """The answer that a reply without an action gives. Raises `Refusal` or `Abort`."""
        readings, self._is_exact = [_unfenced_answer(text, context)], False
        doubt_answer(context.aids, text)
        if self._agent.output is not None and isinstance(readings[0], str):
            with suppress(ValueError, RecursionError):
                readings.append(_json_in(readings[0]))
        return await self._accept([{"value": value} for value in readings], as_text=True)

    async def _accept(self, readings: list[dict[str, Any]], *, as_text: bool = False) -> Any:
        try:
            answer = self._validated(readings, as_text)
            await self._run_check(answer)
        except Refusal as refusal:
            self._refused += 1
            if self._refused >= self._agent.limits.answers:
                count = counted(self._refused, "answer")
                self._task.cancel(TaskStop("limit", f"{count} failed. The last: {refusal}"))
            raise
        return answer

    def _validated(self, readings: list[dict[str, Any]], as_text: bool) -> Any:
        if self._agent.output is None and [*readings[0]] == ["value"]:
            return readings[0]["value"]
        refusals = []
        for arguments in readings:
            try:
                if self._is_exact:
                    return check(self._tool, shown(arguments), arguments).values["value"]
                return check(self._tool, arguments).values["value"]
            except Refusal as refusal:
                if bug := refusal.__cause__:
                    raise Abort(f"Validating the answer failed: {describe(bug)}") from bug
                refusals.append(refusal)
        if not as_text:
            raise refusals[0]
        faults = refusals[-1].message.partition("\n")[2]
        raise Refusal(
            "invalid-value", f"That is not a valid answer. Call {FINAL_ANSWER}.\n{faults}"
        )

    async def _run_check(self, answer: Any) -> None:
        if not self._agent.check:
            return
        try:
            verdict = await call(with_context(self._agent.check, self._context, answer))
        except Abort:
            raise
        except Exception as error:  # The model cannot fix a bug in the check.
            raise Abort(f"The check failed: {describe(error)}") from error
        if verdict is False or (verdict and isinstance(verdict, str)):
            reason = f" {verdict}" if verdict else ""
            raise Refusal("invalid-value", f"That answer was not accepted.{reason}")


def _unfenced_answer(text: str, context: StepContext) -> Any:
    """The text, unless it is code that lacks its fence. `final_answer(LITERAL)` has one meaning."""
    code, functions = text.strip("`"), [binding.name for binding in context.bindings]
    did_not_run = Refusal("malformed", f"That did not run. {_HOW_TO_RUN[context.protocol]}")
    if _is_a_bare_call(text, context):
        raise did_not_run
    if not any(f"{name}(" in code for name in functions):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        if _ANSWER_LINE.search(_FENCES.sub("", text)) or _ANSWER_LINE.match(code):
            advice = "Reply with the answer alone, as plain text."
            raise Refusal("malformed", f"That {FINAL_ANSWER} did not run. {advice}") from None
        return text
    match tree.body:
        case [ast.Expr(ast.Call(ast.Name(name), [value], []))] if name == FINAL_ANSWER:
            with suppress(ValueError, TypeError):
                return as_json(ast.literal_eval(value))
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    if any(isinstance(each, ast.Name) and each.id in functions for each in called):
        raise did_not_run
    return text


def _is_a_bare_call(text: str, context: StepContext) -> bool:
    """A small model may write a call's JSON as its whole reply, with none of the markup."""
    fenced = _FENCED.fullmatch(text)
    with suppress(ValueError, RecursionError):
        match json.loads(fenced[1] if fenced else text):
            case {"name": str(name), **rest} | [{"name": str(name), **rest}, *_]:
                is_call = [*rest] in (["arguments"], ["parameters"])
                return is_call and bool(context.offered.get(name))
    return False


def _json_in(text: str) -> Any:
    """The whole text as JSON, or else its only JSON fence."""
    fences = _FENCED.findall(text)
    return json.loads(fences[0] if len(fences) == 1 else text)
