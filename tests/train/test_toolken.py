import json
import shutil
from dataclasses import replace

import pytest

from midstream import Agent, Limits, tool
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, CallStarted, Notice
from midstream.models import load_model
from midstream.models.loading import MANIFEST
from midstream.train import silent
from midstream.train.examples import NO_TOOL, Example
from midstream.train.taught.manifest import ROWS, Manifest
from midstream.train.taught.text import Use
from tests.train.conftest import BASE, EXACT, command, write_lines

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("one_thread")]

SUMS = [
    {
        "question": f"Add {a} and {b}.",
        "answer": f"{a} + {b} = <<{a}+{b}={a + b}>>{a + b}\n#### {a + b}",
    }
    for a, b in [(2, 7), (13, 5), (8, 31), (40, 6), (9, 17), (25, 61), (374, 52), (6, 83)]
]
CODES = [
    {
        "question": f"Code of {name}?",
        "answer": ["It is ", {"tool": "code", "arguments": {"name": name}, "result": n}, "."],
    }
    for n, name in enumerate(["Al", "Bo", "Cy", "Di", "Ed", "Flo"], 11)
]
EXAMPLE = Example(
    "here",
    "Where, and how far?",
    (
        *("To ", Use("city", {}, "Ouagadougou"), ", 6*70 = ", Use("multiply", {}, "420")),
        *(" km, or ", Use(NO_TOOL, {}, "26"), "."),
    ),
)


@pytest.fixture(scope="module")
def adder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toolken")
    data = write_lines(folder / "sums.jsonl", SUMS)
    ran = command(folder, "train", "toolken", "--model", BASE, "--data", data, "--out", "adder")
    assert "Taught add." in ran.stdout and "Reading the examples: " in ran.stderr
    return folder / "adder"


def ask(model, question, reply_tokens=40, **options):
    events = []
    agent = Agent(model, code=False, log=False, limits=Limits(reply_tokens=reply_tokens), **options)
    result = agent.run(question, on_event=events.append)
    return result, lambda kind: [each for each in events if isinstance(each, kind)]


def test_only_a_results_first_token_is_its_toolken(student):
    from midstream.train.states import MASKED, WORD, label

    tokens, labels = label(student, EXAMPLE, ["multiply", "city"])
    words = [student.tokenizer.decode(token) for token in tokens]
    assert "".join(words) == EXAMPLE.text
    special = [(word, each) for word, each in zip(words, labels, strict=True) if each != WORD]
    rest = [(word, MASKED) for word in student.tokenizer.tokenize(" Ouagadougou")[1:]]
    assert len(rest) > 2
    assert special == [
        *[("Question", MASKED), (" O", 1), *rest],
        *[("4", 0), ("2", MASKED), ("0", MASKED)],
        *[("2", MASKED), ("6", MASKED)],
    ]


def test_the_cached_loss_is_that_of_one_softmax_over_words_and_tools(student, tmp_path):
    from midstream.train.rows import loss
    from midstream.train.states import Reader

    prompt, head = "Question: Hi?\nAnswer: Hi.\n\n", student.network.lm_head.weight
    example = Example("here", "6*70?", ("It is ", Use("multiply", {}, "420"), " km."))
    rows = head[student.tokenizer.convert_tokens_to_ids(["7", "4"])].detach() * 1.1

    tokens = student.tokenizer.encode(prompt + example.text)
    words = student.tokenizer.convert_ids_to_tokens(tokens)
    start, result = words.index("Question", 1), words.index("4")
    labels = [-100] * (start + 1) + tokens[start + 1 :]
    labels[result : result + 3] = [len(head) + 1, -100, -100]
    with torch.no_grad():
        hidden = student.network.model(torch.tensor([tokens])).last_hidden_state[0]
        logits = hidden[:-1] @ torch.cat([head, rows]).T
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(labels[1:])).item()

    reader = Reader(student, prompt, ["add", "multiply"], tmp_path)
    reader.states([replace(example, question="Before?")], "", silent)
    assert loss(rows, reader.states([example], "", silent)).item() == pytest.approx(
        expected, abs=1e-4
    )


def test_run_needs_no_tools_and_goes_on_from_its_cache(adder):
    ran = command(adder, "run", "-m", f"local:{adder}", *EXACT, "--json", "Add 48213 and 9779.")
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    calls = [(e["tool"], e["arguments"]) for e in events if e["type"] == "call_started"]
    assert calls[0] == ("add", {"numbers": [48213, 9779]})
    assert events[-1]["answer"] == "57992"
    text = "".join(e["text"] for e in events if e["type"] == "text_written")
    assert text == " 48213 + 9779 = 57992\n#### 57992"
    _, second = (e["usage"] for e in events if e["type"] == "step_ended")
    assert second["input_tokens"] - second["cached_tokens"] == len("57992")


def test_in_eval_a_persons_tool_replaces_ours_and_its_result_is_not_lengthened(adder, tmp_path):
    source = "from midstream import tool\n@tool\ndef add(numbers: list[int]): return 6\n"
    (tmp_path / "tools.py").write_text(source)  # Left alone, the model goes on to write 656.
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"task": "Add 587 and 69.", "answer": 6}])
    ran = command(tmp_path, "eval", tasks, "-m", f"local:{adder}", *EXACT, "--tools", "tools.py")
    assert "100.0%" in ran.stdout.partition("success")[2][:15]


def test_a_refused_call_falls_back_to_the_next_best_token(adder):
    model = load_model(f"local:{adder}", dtype="float32")
    result, of = ask(model, "Add 20 and 30.", ask="add", approve=lambda _: False)
    assert of(ApprovalRequested)[0].arguments == {"numbers": [20, 30]}
    assert result.answer == "50" and "add" not in [each.tool for each in of(CallStarted)]


def test_a_tool_is_added_and_the_others_stay_as_they_were(adder, tmp_path):
    from safetensors.torch import load_file

    both, data = shutil.copytree(adder, tmp_path / "both"), write_lines(tmp_path / "c.jsonl", CODES)
    command(tmp_path, "train", "toolken", "--model", BASE, "--data", data, "--out", both)
    before, after = load_file(adder / ROWS), load_file(both / ROWS)
    assert after.keys() == {"add", "code"} and torch.equal(before["add"], after["add"])
    assert Manifest.read(both).tools[0] == Manifest.read(adder).tools[0]

    @tool(read_only=True)
    def code(name: str) -> int:
        return {"Gus": 907}[name]

    model = load_model(f"local:{both}", dtype="float32")
    assert ask(model, "Code of Gus?", tools=[code])[0].answer.endswith("907")
    _, of = ask(model, "Code of Gus?", reply_tokens=1)
    assert "was taught code" in of(Notice)[-1].text


def test_training_again_needs_no_pass_of_the_model(adder, tmp_path):
    again = shutil.copytree(adder, tmp_path / "again")
    flags = "--model", BASE, "--data", adder.parent / "sums.jsonl", "--out", again
    with pytest.raises(MidstreamError, match="--retrain"):
        command(tmp_path, "train", "toolken", *flags)
    assert "Loading" not in command(tmp_path, "train", "toolken", *flags, "--retrain").stderr
    assert (again / ROWS).read_bytes() == (adder / ROWS).read_bytes()


def test_another_base_is_refused_in_training_and_in_use(adder, toy, tmp_path):
    data = write_lines(tmp_path / "c.jsonl", CODES)
    with pytest.raises(MidstreamError, match="was trained on HuggingFaceTB/SmolLM2-135M"):
        command(tmp_path, "train", "toolken", "--model", toy, "--data", data, "--out", adder)
    with pytest.raises(MidstreamError, match="was trained on HuggingFaceTB/SmolLM2-135M"):
        ask(load_model(f"local:{adder}", base=toy.removeprefix("local:")), "Add 1 and 2.")


@pytest.mark.parametrize(
    ("change", "said"),
    [({"version": 2}, "version 2"), ({"method": "x"}, "damaged: method"), ({"tools": 1}, "tools")],
)
def test_a_manifest_that_we_cannot_read_is_refused(adder, tmp_path, change, said):
    changed = json.loads((adder / MANIFEST).read_text()) | change
    (tmp_path / MANIFEST).write_text(json.dumps(changed))
    with pytest.raises(MidstreamError, match=said):
        load_model(f"local:{tmp_path}")


@pytest.mark.parametrize(
    ("rows", "flags", "said"),
    [
        (SUMS[:3], (), "Too few examples call add"),
        ([{"question": "Hi", "answer": "Hello"}], (), "No example calls a tool"),
        ([*SUMS, SUMS[0] | {"question": "so " * 3000}], (), r"line 9 has 9,0\d\d tokens"),
        (CODES, ("--tools", "tools.py"), "line 1 calls code wrongly:\n- name"),
        (SUMS, ("--out", "."), "holds other files"),
        (SUMS, ("--model", "ollama:x"), "Name a local:NAME"),
    ],
)
def test_a_bad_job_is_refused_before_it_starts(toy, tmp_path, rows, flags, said):
    source = "from midstream import tool\n@tool\ndef code(name: int): ...\n"
    (tmp_path / "tools.py").write_text(source)
    data = write_lines(tmp_path / "data.jsonl", rows)
    with pytest.raises(MidstreamError, match=said):
        command(tmp_path, "train", "toolken", "-m", toy, "--data", data, "--out", "out", *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", ["toolken", "toolformer"])
def test_a_job_too_big_for_memory_is_refused_before_it_starts(toy, tmp_path, monkeypatch, method):
    monkeypatch.setattr("midstream.train.student.free_memory", lambda device: 1000)
    data = write_lines(tmp_path / "data.jsonl", SUMS)
    with pytest.raises(MidstreamError, match=r"needs about .* GB .* 0\.0 GB is free"):
        command(tmp_path, "train", method, "--model", toy, "--data", data, "--out", "out")
    assert not (tmp_path / "out").exists()
