"""Skills on disk, and what a task is told of them."""

import pytest
import yaml

from midstream.errors import MidstreamError
from midstream.search.skills import BRIEF_CHARS, Skill, Skills, parse_skill, write_skill
from tests.support.agents import python, run

CLEAN = "---\nname: refund\ndescription: Refund an order\n---\n\nCall refund().\nThen check.\n"


def saved(folder, text, name="refund", file="SKILL.md"):
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name / file


def told(skills, task, scope=""):
    skills.brief(task, scope, names := set())
    return names


@pytest.mark.parametrize(
    ("text", "file"),
    [
        (CLEAN, "SKILL.md"),
        (CLEAN, "skill.md"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "SKILL.md"),
        ("\n\n" + CLEAN.replace("---", "--- "), "SKILL.md"),
        (CLEAN.replace("name: refund\n", ""), "SKILL.md"),
        (CLEAN.replace("description: ", "Description: >\n  "), "SKILL.md"),
        (CLEAN.replace("description: ", "description:"), "SKILL.md"),
        (CLEAN.replace("description: ", "description:\xa0"), "SKILL.md"),
        (
            CLEAN.replace("name: refund", "license: MIT: see the file\nmetadata:\n  v: 1"),
            "SKILL.md",
        ),
    ],
)
def test_the_forms_that_people_save(tmp_path, text, file):
    saved(tmp_path, text, file=file)
    assert list(Skills(tmp_path, pytest.fail)) == [
        Skill("refund", "Refund an order", "Call refund().\nThen check.")
    ]


def test_a_colon_in_a_plain_description_is_text(tmp_path):
    saved(
        tmp_path, "---\ndescription: Use when: it is late\nmetadata:\n  midstream-scope: a\n---\n"
    )
    assert list(Skills(tmp_path, pytest.fail)) == [Skill("refund", "Use when: it is late", "", "a")]


@pytest.mark.parametrize(
    ("text", "mend"),
    [
        ("Just words.", "between two lines of ---"),
        ("---\nname: x\n---\n", "description: ..."),
        ("---\ndescription: 'open\n---\n", "not YAML"),
        ("---\n- a\n---\n", "not YAML"),
        ("---\ndescription: d\nmetadata:\n  midstream-scope: [a]\n---\n", "one value"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "x" * 300_000, "over the limit"),
    ],
    ids=range(7),
)
def test_a_broken_skill_is_named_once_and_the_others_work(tmp_path, text, mend):
    file, warnings = saved(tmp_path, text, "broken"), []
    saved(tmp_path, CLEAN)
    skills = Skills(tmp_path, warnings.append)
    assert told(skills, "refund it") == told(skills, "refund it") == {"refund"}
    assert len(warnings) == 1 and str(file) in warnings[0] and mend in warnings[0]


def test_no_link_leads_out(tmp_path):
    outside, workspace, warnings = saved(tmp_path / "outside", CLEAN), tmp_path / "w", []
    (workspace / "skills/file").mkdir(parents=True)
    (workspace / "skills/file/SKILL.md").symlink_to(outside)
    (workspace / "skills/folder").symlink_to(outside.parent)
    (workspace / "swapped").symlink_to(tmp_path / "outside")
    assert not list(Skills(workspace / "skills", warnings.append))
    assert not list(Skills(workspace / "swapped", warnings.append, workspace))
    assert len(warnings) == 3
    with pytest.raises(MidstreamError, match="outside"):
        write_skill(workspace / "swapped", Skill("new", "New", "."), workspace)
    assert write_skill(workspace / "skills", Skill("folder", "New", ".")).parent.name == "folder-2"
    assert outside.read_text() == CLEAN and len(list((tmp_path / "outside").iterdir())) == 1


def test_writing_follows_the_specification_and_overwrites_nothing(tmp_path):
    skill = Skill("../Café --" + "x" * 80, "yes: no\n---\n" + "d" * 2000, "Body", "site: a")
    first = write_skill(tmp_path, skill)
    assert write_skill(tmp_path, skill) == first
    front = yaml.safe_load(first.read_text().split("---\n")[1])
    assert front["name"] == first.parent.name == "cafe-" + "x" * 59
    assert len(front["description"]) == 1024 and front["metadata"] == {"midstream-scope": "site: a"}
    first.write_text(edited := first.read_text() + "Mine.")
    assert write_skill(tmp_path, skill).parent.name == "cafe-" + "x" * 57 + "-2"
    assert first.read_text() == edited


def test_a_task_gets_the_relevant_skills_of_its_scope_once(tmp_path):
    skills = Skills(tmp_path / "later", pytest.fail)
    assert skills.brief("Refund my order") == ""
    write_skill(tmp_path / "later", Skill("refund", "Use when a user wants an order refunded", "A"))
    write_skill(
        tmp_path / "later", Skill("shop-refund", "Refund an order in the shop", "B", "shop")
    )
    file = write_skill(tmp_path / "later", Skill("chart", "Plot a table's columns", "C"))
    assert told(skills, "Refund my order") == {"refund"}
    assert told(skills, "Refund my order", "shop") == {"refund", "shop-refund"}
    assert skills.brief("When do I use a user, and in what order?") == ""
    assert skills.brief("Refund my order", told={"refund"}) == ""
    file.write_text(file.read_text() + "Edited")
    assert skills.brief("Plot two columns").endswith("C\nEdited")


async def test_code_can_read_a_long_skill_and_its_files(tmp_path):
    (workspace := tmp_path / "w").mkdir()
    file = write_skill(tmp_path / "skills", Skill("task", "Any task", "x" * (BRIEF_CHARS + 1)))
    (file.parent / "rate.txt").write_text("7")
    file = file.parent.rename(tmp_path / "skills/rates") / "SKILL.md"
    brief = Skills(tmp_path / "skills", pytest.fail).brief("Find the rate")
    assert f"first read {file}" in brief and f"files are in {file.parent}" in brief
    assert "xx" * 50 not in brief
    code = f"final_answer(open({str(file.parent / 'rate.txt')!r}).read())"
    assert (await run(workspace, python(code), skills=tmp_path / "skills")).result.answer == "7"


def test_a_description_keeps_its_hash():
    text = b"---\nname: post # a comment\ndescription: Post to the #sales channel\n---\nDo it."
    assert parse_skill("post", text).description == "Post to the #sales channel"


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ('refund("{order_id}", {sum})', 'refund("example_order_id", example_sum)'),
        ("tell('{text}', 'About {order_id}.')", "tell('example_text', 'About example_order_id.')"),
        ('print(f"{sum}", F"""\n{sum}""", "{sum}".format(sum=1))', None),
        ('print(f"{left} of {sum}")', 'print(f"{left} of example_sum")'),
        ('sum = {sum}; print(f"{sum}")', 'sum = example_sum; print(f"{sum}")'),
        ("sum=1; echo ${sum} | awk '{print $1}' | grep -E '[0-9]{3}'", None),
        ("final_answer({answer})", "final_answer(example_answer)"),
        ("seen = {order}", None),
    ],
)
def test_a_workflows_variables_are_shown_as_example_values(tmp_path, stored, shown):
    skill = Skill("refund", "Refund {sum} for order {order_id}", stored, "", {"induced-by": "rule"})
    write_skill(tmp_path, skill)
    brief = (skills := Skills(tmp_path, print)).brief("Refund order R1")
    assert brief.endswith(f"## Refund example_sum for order example_order_id\n{shown or stored}")
    assert list(skills) == [skill]


def test_a_skill_that_a_person_wrote_keeps_its_braces(tmp_path):
    write_skill(tmp_path, Skill("refund", "Refund order {id}", 'refund("{id}")'))
    assert Skills(tmp_path, print).brief("Refund order R1").endswith('{id}\nrefund("{id}")')
