import dataclasses
from pathlib import Path

import pytest

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import Sandbox


def test_each_way_to_write_a_setting_gives_the_same_sandbox():
    assert Sandbox(read="a b") == Sandbox(read=["a b"]) == Sandbox(read=Path("a b"))
    assert Sandbox(env="A=b=c") == Sandbox(env=["A=b=c"]) == Sandbox(env={"A": "b=c"})
    assert Sandbox(packages="numpy>=1,<9").packages == ("numpy>=1,<9",)
    assert Sandbox(launcher="run -v 'a b'") == Sandbox(launcher=["run", "-v", "a b"])


def test_it_is_frozen_hashable_and_copyable():
    sandbox = Sandbox(read=["a"], env={"A": "b"})
    assert {sandbox} == {dataclasses.replace(sandbox)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        sandbox.network = True


def test_granted_values_are_not_shown():
    assert "canary" not in repr(Sandbox(env={"KEY": "canary"}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "false"}, "True or False"),
        ({"unconfined": 1}, "True or False"),
        ({"backend": "docker"}, "bubblewrap, landlock, seatbelt"),
        ({"read": 3}, "read takes text, not int"),
        ({"read": None}, "read takes text"),
        ({"write": [""]}, "empty"),
        ({"write": "a\0b"}, "NUL"),
        ({"env": "A B"}, "NAME or NAME=value"),
        ({"env": {"A=B": "c"}}, "NAME or NAME=value"),
        ({"env": {"A": 1}}, "text as the value of A"),
        ({"launcher": []}, "launcher is empty"),
        ({"launcher": "run 'a"}, "cannot be read"),
        ({"launcher": "run", "network": True}, "network would have no effect"),
        ({"backend": "landlock", "unconfined": True}, "backend or unconfined"),
    ],
)
def test_a_bad_setting_names_the_mend(settings, message):
    with pytest.raises(MidstreamError, match=message):
        Sandbox(**settings)
