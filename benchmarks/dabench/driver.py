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
ARGUMENTS = r"""root ::= " {\"code\": \"" ([^"\\\n] | "\\" ["\\/nrt])* "\"}}" "\n"? """
"""The grammar of the call's rest. It has both closing braces, as the model's last token does."""

side, task, steps, reply_tokens = *sys.argv[1:3], *map(int, sys.argv[3:])


def with_smolagents():
    from smolagents import ActionStep, ChatMessage, CodeAgent, OpenAIModel

    def taken():
        return [each for each in agent.memory.steps if isinstance(each, ActionStep)]

    class Limited(CodeAgent):
        def provide_final_answer(self, task):
            """This would be a request past the limit, so all that it printed is scored instead."""
            return ChatMessage("assistant", "\n".join(x.observations or "" for x in taken()))

    patient = {"timeout": SECONDS}
    model = OpenAIModel("model", temperature=0, max_tokens=reply_tokens, client_kwargs=patient)
    agent = Limited(
        [],
        model,
        additional_authorized_imports=["*"],
        executor_kwargs={"additional_functions": {"open": open}, "timeout_seconds": None},
        max_steps=steps,
    )
    answer = agent.run(task)
    replies = [each for each in taken() if each.model_output]
    ran_code = any(each.code_action for each in replies)
    tokens = agent.monitor.get_total_token_counts().output_tokens
    return {"answer": str(answer), "ran_code": ran_code, "steps": len(replies), "tokens": tokens}


def client_that_calls_first():
    """Left to choose, this model writes no code. The server's `tool_choice` allows prose too."""
    from openai import AsyncOpenAI
    from openai.types.chat import ChatCompletion

    client = AsyncOpenAI(timeout=SECONDS)
    free = client.chat.completions.create

    async def post(route, **body):
        return await client.post(str(client.base_url.join(route)), cast_to=object, body=body)

    async def create(*, messages, tools, **more):
        if len(messages) > 2:
            return await free(messages=messages, tools=tools, **more)
        prompt = (await post("/apply-template", messages=messages, tools=tools))["prompt"]
        reply = await post(
            "/completion",
            prompt=prompt + '<tool_call>\n{"name": "run_code", "arguments":',
            grammar=ARGUMENTS,
            n_predict=reply_tokens,
        )
        function = {"name": "run_code", "arguments": reply["content"].strip().removesuffix("}")}
        calls = [{"id": "first", "type": "function", "function": function}]
        message = {"role": "assistant", "tool_calls": calls}
        counts = reply["tokens_evaluated"], reply["tokens_predicted"]
        return ChatCompletion(
            id="first",
            object="chat.completion",
            created=1,
            model="model",
            choices=[{"index": 0, "finish_reason": "tool_calls", "message": message}],
            usage={
                "prompt_tokens": counts[0],
                "completion_tokens": counts[1],
                "total_tokens": sum(counts),
            },
        )

    client.chat.completions.create = create
    return client


def with_pydantic_ai():
    from pydantic_ai import Agent, AgentRunError, capture_run_messages
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.usage import UsageLimits
    from pydantic_ai_harness import IPythonCodeMode

    settings = {"temperature": 0, "timeout": SECONDS, "parallel_tool_calls": False}
    agent = Agent(
        OpenAIChatModel("model", provider=OpenAIProvider(openai_client=client_that_calls_first())),
        instructions=INSTRUCTIONS,
        capabilities=[IPythonCodeMode(max_retries=steps)],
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
        "ran_code": any(part.part_kind == "tool-call" for part in parts),
        "steps": len(replies),
        "tokens": sum(each.usage.output_tokens for each in replies),
    }


print("\n" + json.dumps(with_smolagents() if side == "smolagents" else with_pydantic_ai()))
