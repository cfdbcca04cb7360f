"""One peer on one question, in the peers' own environment. The last line printed is its result."""

import json
import sys

side, task, steps, reply_tokens = *sys.argv[1:3], *map(int, sys.argv[3:])


def with_smolagents():
    """At its limit of steps, it makes one more request for an answer."""
    from smolagents import ActionStep, CodeAgent, OpenAIModel

    model = OpenAIModel("model", temperature=0, max_tokens=reply_tokens)
    agent = CodeAgent(
        [],
        model,
        additional_authorized_imports=["*"],
        executor_kwargs={"additional_functions": {"open": open}},
        max_steps=steps,
    )
    answer = agent.run(task)
    taken = [each for each in agent.memory.steps if isinstance(each, ActionStep)]
    ran_code = any("read_" in (each.code_action or "") and each.observations for each in taken)
    tokens = agent.monitor.get_total_token_counts().output_tokens
    return {"answer": str(answer), "ran_code": ran_code, "steps": len(taken), "tokens": tokens}


def with_pydantic_ai():
    from pydantic_ai import Agent, AgentRunError, capture_run_messages
    from pydantic_ai.usage import UsageLimits
    from pydantic_ai_harness import IPythonCodeMode

    agent = Agent(
        "openai-chat:model",
        instructions="Solve the task by running Python with your tool. The task's files are in "
        "the current folder. Never guess a result.",
        capabilities=[IPythonCodeMode(max_retries=steps)],
        model_settings={"temperature": 0, "extra_body": {"max_tokens": reply_tokens}},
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
