"""Toolformer: sample calls in plain text, run them, keep those that help, and fine-tune on them."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.train import Report, silent, stages
from midstream.train.files import claim_folder
from midstream.train.filtering import measure
from midstream.train.lessons import RESULT_CHARS, Lesson, execute
from midstream.train.sampling import Sampler, Sampling
from midstream.train.stages import Candidate, Passage, digest, run_stage, write_stage
from midstream.train.student import Student
from midstream.train.taught.manifest import Base, TaughtTool, read_versioned, write_versioned
from midstream.train.taught.text import CALL_TOKENS, Piece, Use, with_calls
from midstream.train.tuning import Tuning, tune


class NothingKept(MidstreamError):
    """No call passed the filter."""


@dataclass(frozen=True)
class Job:
    """What the stage files depend on. The passages, the margin and the tuning may change."""

    base: Base
    seed: int
    prompts: dict[str, str]
    sampling: dict[str, Sampling]


def train_toolformer(
    student: Student,
    texts: Sequence[str],
    lessons: Sequence[Lesson],
    out: Path,
    tuning: Tuning,
    *,
    seed: int = 0,
    report: Report = silent,
) -> list[Passage]:
    """Returns each passage with its calls, kept and rejected."""
    tools = tuple(lesson.taught for lesson in lessons)
    samplers = [Sampler(student, each.taught, each.prompt, each.sampling) for each in lessons]
    _check_size(student, texts, samplers, tuning)
    _begin(student, lessons, out, seed)

    def sample(passage: Passage) -> list[Candidate]:
        own_seed = int(digest(seed, passage.text)[:15], 16)  # so that resuming changes nothing
        return [call for each in samplers for call in each.sample(passage.text, own_seed)]

    passages = [Passage(text) for text in dict.fromkeys(texts)]
    with asyncio.Runner() as loop:
        steps: list[tuple[str, str, Callable[[Passage], Iterable[Candidate]]]] = [
            ("Sampling calls", stages.SAMPLED, sample),
            ("Running calls", stages.EXECUTED, lambda each: loop.run(execute(each, lessons))),
            ("Scoring calls", stages.SCORED, lambda each: measure(student, each, tools)),
        ]
        for title, name, work in steps:
            passages = run_stage(out / name, passages, work, partial(report, title))

    margins = {lesson.taught.name: lesson.margin for lesson in lessons}
    passages = [keep_helpful(passage, margins) for passage in passages]
    corpus = [text for passage in passages if (text := augmented(passage, tools)) != passage.text]
    write_stage(out / stages.FILTERED, map(asdict, passages))
    write_stage(out / stages.CORPUS, ({"text": text} for text in corpus))
    if not corpus:
        raise NothingKept(
            f"No call was kept, so there is nothing to learn. `midstream train calls {out}` shows "
            "why. Add text, or lower --margin; what is done is not done again."
        )
    fitting = [text for text in corpus if len(student.encode(text)[0]) < student.longest]
    tune(student, fitting, tools, out, tuning, seed, report)
    return passages


def _check_size(
    student: Student, texts: Sequence[str], samplers: Sequence[Sampler], tuning: Tuning
) -> None:
    if not texts:
        raise MidstreamError("The data has no text.")
    longest = max(texts, key=lambda text: len(student.encode(text)[0]))
    tokens = max(len(student.encode(each.layout(longest))[0]) for each in samplers)
    if tokens + CALL_TOKENS + RESULT_CHARS > student.longest:
        raise MidstreamError(
            f"The passage that starts {longest[:40]!r} is too long for this model. Split it."
        )
    fix = "shorter passages" if tuning.rank else "LoRA, by leaving out --rank 0"
    student.require_memory(tuning.bytes_needed(student, tokens), fix)


def _begin(student: Student, lessons: Sequence[Lesson], out: Path, seed: int) -> None:
    prompts = {lesson.taught.name: lesson.prompt for lesson in lessons}
    job = Job(student.base, seed, prompts, {each.taught.name: each.sampling for each in lessons})
    claim_folder(out, stages.JOB)
    if not (path := out / stages.JOB).exists():
        write_versioned(path, job)
    begun = read_versioned(path, Job)
    begun.base.require(student.base, out)
    if replace(begun, base=job.base) != job:
        raise MidstreamError(
            f"{out} was begun with another seed, other tools, examples or sampling settings, which "
            f"{path} lists. Use those, or a new folder."
        )


def keep_helpful(passage: Passage, margins: dict[str, float]) -> Passage:
    """Reject the calls that gain less than their margin, and all but the best at a position."""
    gains = {n: call.losses.gain for n, call in enumerate(passage.calls) if call.losses}
    calls, taken = [*passage.calls], set()
    for index in sorted(gains, key=lambda each: -gains[each]):
        call = calls[index]
        if gains[index] < margins[call.tool]:
            calls[index] = replace(call, rejected="its gain is below the margin")
        elif call.position in taken:
            calls[index] = replace(call, rejected="another call there gains more")
        else:
            taken.add(call.position)
    return Passage(passage.text, tuple(calls))


def augmented(passage: Passage, tools: Sequence[TaughtTool]) -> str:
    pieces: list[Piece] = []
    done = 0
    for call in sorted(passage.calls, key=lambda each: each.position):
        if call.result and not call.rejected:
            use = Use(call.tool, call.arguments, call.result)
            pieces += passage.text[done : call.position], use
            done = call.position
    return with_calls([*pieces, passage.text[done:]], tools)
