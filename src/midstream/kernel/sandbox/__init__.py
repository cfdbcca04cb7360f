"""Runs an interpreter where it can reach only what it was granted. See docs/sandbox.md."""

from midstream.kernel.sandbox.confinement import Confinement, confine
from midstream.kernel.sandbox.doctor import report
from midstream.kernel.sandbox.settings import Sandbox

__all__ = ["Confinement", "Sandbox", "confine", "report"]
