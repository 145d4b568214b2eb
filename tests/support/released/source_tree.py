"""The source of the release, from this clone's history."""

import io
import subprocess
import tarfile

from tests.support.paths import REPOSITORY_ROOT

RELEASE_COMMIT = "62387ca"


def has_release_commit():
    command = ["git", "cat-file", "-e", RELEASE_COMMIT]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True).returncode == 0


def extract_release(output_directory):
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=REPOSITORY_ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
        tar_file.extractall(output_directory)
