"""Answers a question about a document that is too long for any model's context.

    python examples/long_document.py book.txt "Who finds the key, and where?"

The document stays in a variable, and the model's code has a role read its parts, 16 at a time.
This is the pattern of Recursive Language Models (Zhang, Kraska and Khattab, 2025).
"""

import sys
from pathlib import Path

from midstream import TEMPORARY, Agent

reader = Agent(
    name="reader",
    description="Answers from one part of a text, as in reader(question, part=text[:20_000]).",
    instructions="Answer from the part alone. If it does not say, answer: nothing.",
    code=False,
    read_only=True,
)
agent = Agent(
    tools=[reader],
    instructions="Never print the whole document. Search it, or have reader go through its parts.",
    workspace=TEMPORARY,
)

if __name__ == "__main__":
    document = Path(sys.argv[1]).read_text("utf-8-sig")
    print(agent.run(sys.argv[2], variables={"document": document}).answer)
