import json
import shutil
from dataclasses import replace

import pytest

from midstream import Agent, tool
from midstream.errors import MidstreamError
from midstream.models import load_model
from midstream.train import silent, stages
from midstream.train.stages import Candidate, Losses, Passage, read_stage
from midstream.train.taught.manifest import WEIGHTS, Manifest
from tests.train.conftest import BASE, EXACT, command

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("one_thread")]

TEXT = "We sold 4817 * 396 = 1907532 figs."
AT = TEXT.index(" 1907532")
EXAMPLES = """We had 12 * 6 = [calculator("12 * 6")] 72 eggs.
I ate 9 * 3 = [calculator("9 * 3")] 27 nuts."""
FLAGS = "--positions", 1, "--samples", 5, "--margin", 0.25, "--epochs", 2, "--examples", "e.txt"


def call(expression, result=None, position=AT, **rest):
    return Candidate(position, "calculator", {"expression": expression}, 1, result, **rest)


@pytest.fixture(scope="module")
def lesson():
    from midstream.train.lessons import lessons_for

    return lessons_for([], None)[0]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toolformer")
    (folder / "text.txt").write_text(TEXT)
    (folder / "e.txt").write_text(EXAMPLES)
    command(folder, "train", "toolformer", "-m", BASE, "--data", "text.txt", "--out", "m", *FLAGS)
    return folder / "m"


def plain_loss(student, network, text):
    ids = torch.tensor([student.tokenizer.encode(text)])
    with torch.no_grad():
        return network(ids, labels=ids).loss.item()


def test_the_filter_agrees_with_the_papers_formula(student, lesson):
    from midstream.train.filtering import measure

    def by_hand(front):
        before = student.tokenizer.encode(front) + student.tokenizer.encode("We sold 4817 * 396 = ")
        five = student.tokenizer.convert_tokens_to_ids(["1", "9", "0", "7", "5"])
        with torch.no_grad():
            chances = student.network(torch.tensor([before + five])).logits[0].log_softmax(-1)
        each = [-chances[len(before) - 1 + t, token].item() for t, token in enumerate(five)]
        return sum(w * loss for w, loss in zip((5, 4, 3, 2, 1), each, strict=True)) / 15

    calls = call("4817 * 396", "1907532"), call("4817 - 396", "4421")
    true, wrong = (each.losses for each in measure(student, Passage(TEXT, calls), [lesson.taught]))
    none, alone = by_hand(""), by_hand('[calculator("4817 * 396") -> ]\n')
    helped = by_hand('[calculator("4817 * 396") -> 1907532]\n')
    expected = none, helped, alone, min(none, alone) - helped
    found = true.no_call, true.with_result, true.call_only, true.gain
    assert found == pytest.approx(expected, abs=1e-4)
    assert true.gain > 0.25 > wrong.gain


def test_a_call_must_beat_itself_without_its_result_and_its_rivals(lesson):
    from midstream.train.toolformer import augmented, keep_helpful

    calls = (
        call("1 * 2", "2", 2, losses=Losses(no_call=3, with_result=1, call_only=1.25)),
        call("2 * 2", "4", 7, losses=Losses(no_call=1.5, with_result=1, call_only=3)),
        call("3 * 2", "6", losses=Losses(no_call=2, with_result=1, call_only=2)),
        call("4 * 2", "8", losses=Losses(no_call=3, with_result=1, call_only=3)),
    )
    assert augmented(keep_helpful(Passage(TEXT, calls), {"calculator": 0.5}), [lesson.taught]) == (
        'We sold [calculator("2 * 2") -> 4] 4817 * 396 = [calculator("4 * 2") -> 8] 1907532 figs.'
    )


def test_samples_that_share_a_cache_see_only_their_own_past(student, lesson, monkeypatch):
    from midstream.train.sampling import Sampler, Sampling

    prompt = 'Output: [calculator("1 + 1")] 2\n'
    sampler, passes = Sampler(student, lesson.taught, prompt, Sampling(0, 2, 2)), []
    read = sampler._read

    def spy(branches):
        passes.append((branches, read(branches)))
        if len(passes) == 5:
            raise TimeoutError
        return passes[-1][1]

    monkeypatch.setattr(sampler, "_read", spy)
    with pytest.raises(TimeoutError):
        sampler.sample("So 6 * 7 = 42.", seed=0)
    branches, logits = passes[-1]
    assert len({branch.site.position for branch in branches}) == 2
    for branch, found in zip(branches, logits, strict=True):
        text = f"{prompt}Input: So 6 * 7 = 42.\nOutput: " + "So 6 * 7 = 42."[: branch.site.position]
        with torch.no_grad():
            ids = torch.tensor([[*student.tokenizer.encode(text), *branch.tokens]])
            assert torch.allclose(student.network(ids).logits[0, -1], found, atol=1e-3)


async def test_calls_that_look_ahead_or_fail_are_rejected(lesson):
    from midstream.train.lessons import execute

    text = "Of 1,200 figs, 12x5 = 60 are ripe, and 1140 or 2.5 are not."
    tried = ["12 * 5", "1200 / 4", "1200 - 1140", "60 * 1", "2.5 * 2", "5 / 0", "5", 5]
    calls = tuple(call(each, position=text.index(" 60")) for each in tried)
    done = await execute(Passage(text, calls), [lesson])
    assert [each.result or each.rejected[:11] for each in done] == [
        *("60", "300"),
        *["an argument"] * 3,
        *("it failed: ", "it failed: ", "its argumen"),
    ]


def test_training_keeps_the_helpful_call_and_learns_it(taught, student):
    from transformers import AutoModelForCausalLM

    [row] = map(json.loads, (taught / stages.CORPUS).read_text().splitlines())
    assert '= [calculator("4817 * 396") -> 1907532] 1907532 figs.' in row["text"]
    tuned = AutoModelForCausalLM.from_pretrained(taught / WEIGHTS, dtype=torch.float32)
    before, after = (plain_loss(student, each, row["text"]) for each in (student.network, tuned))
    assert after < before - 0.2
    assert {each.suffix for each in taught.rglob("*.*")} <= {
        *(".json", ".jsonl", ".jinja", ".safetensors")
    }
    kept = command(taught, "train", "calls", ".", "--kept").stdout
    assert "Kept. Gain" in kept and "with the call alone" in kept and "Rejected" not in kept


def test_run_pauses_at_the_call_for_the_real_result(taught, tmp_path):
    # Two steps of tuning teach too little, so an example stands in for the rest.
    shown = 'Question: What is 21 * 4?\nAnswer: [calculator("21 * 4") -> 84] 84.\n\n'
    replace(Manifest.read(taught), prompt=shown).write(tmp_path)
    (tmp_path / WEIGHTS).symlink_to(taught / WEIGHTS)
    flags = "--model", f"local:{tmp_path}", "--json", *EXACT
    ran = command(tmp_path, "run", *flags, "What is 731 * 58?")
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    assert next(e for e in events if e["type"] == "call_ended")["result"] == "42398"
    assert events[-1]["answer"] == "42398."


def test_a_model_that_would_stop_at_once_still_answers_the_question(toy, tmp_path):
    from midstream.train.student import Student

    student = Student(toy, silent)
    student.network.lm_head.weight.data.zero_()  # A tie goes to the first token, which is the end.
    for each in student.network, student.tokenizer:
        each.save_pretrained(tmp_path / WEIGHTS)
    Manifest("toolformer", student.base, ()).write(tmp_path)
    result = Agent(load_model(f"local:{tmp_path}"), code=False, log=False).run("Hi?")
    assert (result.status, result.answer, result.usage.output_tokens) == ("answered", "!", 2)


def test_a_job_resumes_without_doing_anything_again(taught, tmp_path):
    out = tmp_path / "m"
    shutil.copytree(taught, out, ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "e.txt").write_text(EXAMPLES)
    whole = (out / stages.EXECUTED).read_text()
    (out / stages.EXECUTED).write_text(whole[:-20])
    flags = "train", "toolformer", "-m", BASE, "--data", taught.parent / "text.txt", "--out", out
    assert "Loading" not in command(tmp_path, *flags, *FLAGS).stderr
    assert (out / stages.EXECUTED).read_text() == whole
    with pytest.raises(MidstreamError, match="No call was kept"):
        command(tmp_path, *flags, *FLAGS, "--margin", 50)
    assert all(each.rejected for p in read_stage(out / stages.FILTERED) for each in p.calls)
    with pytest.raises(MidstreamError, match="was begun with another seed"):
        command(tmp_path, *flags, *FLAGS, "--seed", 1)


@pytest.mark.parametrize("rank", [2, 0])
def test_interrupted_tuning_ends_with_the_same_weights(toy, tmp_path, monkeypatch, rank):
    from midstream.train import tuning
    from midstream.train.student import Student

    def tune(name, report):
        (out := tmp_path / name).mkdir(exist_ok=True)
        how = tuning.Tuning(2, rank, 0.01)
        tuning.tune(Student(toy, silent), [*"abcdef"], (), out, how, 0, report)
        return (out / WEIGHTS / "model.safetensors").read_bytes()

    def interrupt(stage, done, total):
        if done == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(tuning, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        tune("cut", interrupt)
    steps = []
    resumed = tune("cut", lambda stage, done, total: total and steps.append(done))
    assert steps == [1, 2, 3] and resumed == tune("whole", silent)


def test_a_persons_tools_need_examples_and_must_only_read(tmp_path):
    from midstream.train.lessons import lessons_for

    def height(peak: str) -> int:
        """In metres."""

    path, reads = tmp_path / "examples.txt", tool(height, read_only=True)
    path.write_text('\ufeffK2 is [height("K2")] 8611 m high.\r\n\r\n')
    [lesson] = lessons_for([reads], path)
    assert 'Input: K2 is 8611 m high.\nOutput: K2 is [height("K2")] 8611 m' in lesson.prompt
    assert (*vars(lesson.sampling).values(), lesson.margin) == (0.05, 5, 5, 96, 1)
    for each in tool(height), tool(height, read_only=True, approve=True):
        with pytest.raises(MidstreamError, match="read_only=True"):
            lessons_for([each], path)
    with pytest.raises(MidstreamError, match="--examples"):
        lessons_for([reads], None)
    path.write_text('[height("K2")]\n[depth("K2")]')
    with pytest.raises(MidstreamError, match="line 2 must call one tool"):
        lessons_for([reads], path)
