"""Following the manual inside a checkout must not write secrets to a path that git tracks."""

import re

from tests.support.paths import REPOSITORY_ROOT


def test_git_ignores_the_output_directories_in_the_manual():
    manual = "".join(
        page.read_text() for page in [REPOSITORY_ROOT / "README.md", *(REPOSITORY_ROOT / "docs").rglob("*.md")]
    )
    output_directories = set(re.findall(r"payrate generate .*--out (\w+)", manual))
    assert "generated" in output_directories
    assert {f"/{directory}/" for directory in output_directories} <= set(
        (REPOSITORY_ROOT / ".gitignore").read_text().splitlines()
    )
