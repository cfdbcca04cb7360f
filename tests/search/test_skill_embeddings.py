import pytest

from midstream import Agent
from midstream.models import ScriptedModel

pytest.importorskip("transformers")
SKILLS = {"refunds": "Refund a customer's purchase", "backups": "Back up the database every night"}


@pytest.mark.slow
@pytest.mark.parametrize("embeddings", [None, "sentence-transformers/all-MiniLM-L6-v2"])
async def test_a_skill_is_found_by_meaning(tmp_path, embeddings):
    for name, description in SKILLS.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "SKILL.md").write_text(
            f"---\ndescription: {description}\n---\nDo {name}."
        )
    agent = Agent(ScriptedModel("Done."), code=False, skills=tmp_path, embeddings=embeddings)
    told = (await agent.arun("The buyer wants their money returned.")).history[0].text
    assert ("Do refunds." in told, "Do backups." in told) == (bool(embeddings), False)
