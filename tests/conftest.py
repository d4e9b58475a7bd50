import os
import shutil

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads; the workers share the cores

pytest.register_assert_rewrite("helpers")

from helpers.runs import prepare_phantoms, run_phantoms, train  # noqa: E402


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("SEMISEG_WORKSPACE", "nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def stacks(tmp_path_factory):
    """Thick slices: 7 training, 1 validation and 2 test patients, and 4 unlabelled."""
    return prepare_phantoms(tmp_path_factory.mktemp("stacks"))


@pytest.fixture(scope="session")
def volumes(tmp_path_factory):
    return prepare_phantoms(tmp_path_factory.mktemp("volumes"), shape=(16, 20, 20), spacing=(2.0, 1.5, 1.5))


@pytest.fixture(scope="session")
def trained(stacks):
    return train(stacks, labeled=3, steps=300, name="trained")


@pytest.fixture(scope="session")
def first_round(tmp_path_factory):
    """A folder with one labelled scan of six, and `run`'s out/."""
    return run_phantoms(tmp_path_factory.mktemp("first_round"))


@pytest.fixture
def project(first_round, monkeypatch):
    """Work in a copy of that folder, which also shows that a project can be moved."""
    monkeypatch.chdir(shutil.copytree(first_round, "project"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
