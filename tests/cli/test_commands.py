import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.runs import cli, workspace_of

from semiseg.trainers import MODULES


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("plan-and-preprocess -d ACDC", "creatis"),
        ("train Nothing", "plan-and-preprocess -d Nothing"),
        ("train ../P", "cannot be the name"),
        ("train P --trainer Nope --workspace {}", "EMASM2C"),
        ("train P --labeled 8 --workspace {}", "has 7 labelled"),
        ("train P --set sigma --workspace {}", "KEY=VALUE"),
        ("predict -i . -o masks", "no trained model"),
        ("evaluate -p . -r missing", "missing does not exist"),
        ("report nothing", "semiseg runs"),
    ],
)
def test_bad_input_gets_one_line(stacks, arguments, message):
    result = cli(*arguments.format(workspace_of(stacks)).split(), ok=False)
    assert len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert not list(Path().iterdir())


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "semiseg", "--help"], capture_output=True, text=True
    )
    assert "--install-completion" in imports.stdout and not re.search(r"\| +(numpy|torch)\n", imports.stderr)


def test_trainers_lists_every_method():
    listing = cli("trainers").stdout
    assert all(re.search(rf"^{name}\b", listing, re.MULTILINE) for name in MODULES)
    assert "AAAFPF (reconstruction)" in listing and "sigma_max=0.2" in listing
