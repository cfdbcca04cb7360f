"""One peer on one question, in the peers' own environment. The last line printed is its result."""

import json
import sys

SECONDS = 7200
"""For a reply. The SDK's own limit is too short for a model on a CPU."""
INSTRUCTIONS = r"""Solve the task by running Python with run_code, which can read the task's files.
Never guess a result. Until you have seen the result, reply with one call and nothing else:
<tool_call>
{"name": "run_code", "arguments": {"code": "import pandas as pd\nprint(pd.read_csv('x.csv'))"}}
</tool_call>
Then reply with only the answer, in the task's form."""
"""For pydantic-ai, which has no prompt of its own."""

side, task, steps, reply_tokens = *sys.argv[1:3], *map(int, sys.argv[3:])


def with_smolagents():
    """At its limit of steps, it makes one more request for an answer."""
    from smolagents import ActionStep, CodeAgent, OpenAIModel

    patient = {"timeout": SECONDS}
    model = OpenAIModel("model", temperature=0, max_tokens=reply_tokens, client_kwargs=patient)
    agent = CodeAgent(
        [],
        model,
        additional_authorized_imports=["*"],
        executor_kwargs={"additional_functions": {"open": open}, "timeout_seconds": None},
        max_steps=steps,
    )
    answer = agent.run(task)
    taken = [each for each in agent.memory.steps if isinstance(each, ActionStep)]
    ran_code = any("read_" in (each.code_action or "") and each.observations for each in taken)
    tokens = agent.monitor.get_total_token_counts().output_tokens
    return {"answer": str(answer), "ran_code": ran_code, "steps": len(taken), "tokens": tokens}


def with_pydantic_ai():
    """Its first request forces a call, since left to choose, this model writes no code."""
    from pydantic_ai import Agent, AgentRunError, capture_run_messages
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.usage import UsageLimits
    from pydantic_ai_harness import IPythonCodeMode

    class CodeFirst(AbstractCapability):
        def get_model_settings(self):
            # llama.cpp allows prose before a required call, so its marker is favoured too.
            first = {"tool_choice": "required", "logit_bias": {"<tool_call>": 8}}
            return lambda context: first if context.run_step <= 1 else {}

    settings = {"temperature": 0, "timeout": SECONDS, "parallel_tool_calls": False}
    agent = Agent(
        "openai-chat:model",
        instructions=INSTRUCTIONS,
        capabilities=[IPythonCodeMode(max_retries=steps), CodeFirst()],
        model_settings=settings | {"extra_body": {"max_tokens": reply_tokens}},
    )
    with capture_run_messages() as messages:
        try:
            answer = agent.run_sync(task, usage_limits=UsageLimits(request_limit=steps)).output
        except AgentRunError as error:
            answer = None
            print(error)
    parts = [part for message in messages for part in message.parts]
    print(*parts, sep="\n")
    replies = [each for each in messages if each.kind == "response"]
    return {
        "answer": answer,
        "ran_code": any(part.part_kind == "tool-return" for part in parts),
        "steps": len(replies),
        "tokens": sum(each.usage.output_tokens for each in replies),
    }


print("\n" + json.dumps(with_smolagents() if side == "smolagents" else with_pydantic_ai()))
