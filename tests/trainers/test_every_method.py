"""What every method must pass."""

import pytest
import torch
from helpers.runs import Setup, make_trainer, same_weights, train
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from semiseg.engine.ema import ema_update
from semiseg.engine.optimiser import Optimiser
from semiseg.errors import Interrupted
from semiseg.networks.interface import WithHeads
from semiseg.records.checkpoint import Stage
from semiseg.trainers import MODULES

METHODS = list(MODULES)


@pytest.mark.parametrize("name", METHODS)
def test_learns_a_phantom(stacks, name):
    run = train(stacks, trainer=name, labeled=3, steps=200 if name == "BCP" else 120, settings={"learning_rate": 0.01})
    assert run.scores().mean() > 0.7
    assert not run.record.warnings


class NoHostData(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        on_host = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.is_cpu and x.ndim]
        assert not on_host, f"{function} copies from the host"
        return function(*args, **(kwargs or {}))


class NoNewTensors(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function not in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor), "copies from the host"
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(part, list) for part in index), "a list index is copied from the host"
        return function(*args, **(kwargs or {}))


def capture_on_meta(setup, pretraining=False):
    """Meta tensors have no values, so reading one or shaping a result by one raises, as it would in a CUDA graph."""
    trainer = setup.trainer(torch.device("meta"))
    before = {name: id(tensor) for name, tensor in trainer.state().items()}
    with NoHostData(), NoNewTensors():
        trainer.whole_step(Stage(0, 1, uses_unlabeled=not pretraining))
    assert before.items() <= {name: id(tensor) for name, tensor in trainer.state().items()}.items()
    assert "labelled loss" in trainer.logged.sums


@pytest.mark.parametrize("name", METHODS)
def test_step_can_be_captured_in_3d(volumes, name):
    capture_on_meta(Setup.small(volumes, name))


@pytest.mark.parametrize("name", METHODS)
def test_paper_step_can_be_captured(stacks, name):
    small = {"transformer_width": 32} if name in ("CrossTeaching", "S4CVnet") else {}
    capture_on_meta(Setup.small(stacks, name, "paper", **small))


@pytest.mark.parametrize("name", ["EMASM2C", "MPL", "BCP"])
def test_pretraining_can_be_captured(stacks, name):
    capture_on_meta(Setup.small(stacks, name), pretraining=True)


@pytest.mark.parametrize("mix", ["ordinary", "cutmix", "cowmix", "classmix"])
def test_ablations_can_be_captured(stacks, mix):
    capture_on_meta(Setup.small(stacks, "EMASM2C", mix=mix, deform=True, cutout=True, noise=True))


@pytest.mark.parametrize(
    "mistake", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x[[0, 1]], lambda x: x.new_tensor([1.0])]
)
def test_capture_check_notices(stacks, mistake):
    from semiseg.trainers.supervised import Supervised

    class Faulty(Supervised):
        def labeled_losses(self, labeled):
            mistake(labeled.image)
            return super().labeled_losses(labeled)

    with pytest.raises((AssertionError, RuntimeError, NotImplementedError)):
        capture_on_meta(Setup.small(stacks, Faulty))


@pytest.mark.cuda
@pytest.mark.parametrize("name", METHODS)
def test_learns_as_a_cuda_graph(stacks, name):
    run = train(stacks, trainer=name, labeled=3, steps=300, device="cuda", name=f"cuda-{name}")
    assert run.scores().mean() > 0.7
    assert not run.record.warnings  # as when the capture failed, or its replay disagreed


@pytest.mark.parametrize("name", METHODS)
def test_3d_step_changes_the_exported_weights(volumes, name):
    trainer, labeled, unlabeled = make_trainer(volumes, name)
    before = [parameter.clone() for parameter in trainer.network.parameters()]
    trainer.update(labeled, unlabeled)
    assert not trainer.logged.non_finite()
    assert not before[0].equal(next(trainer.network.parameters()))


def trained_by(term, name):
    if name.startswith("MPL"):
        return {"teacher"}
    if name == "CCT":
        return {"student", "auxiliaries"}
    return {"partner"} if term.startswith("partner") else {"student"}


@pytest.mark.parametrize("name", [name for name in METHODS if name != "Supervised"])
def test_each_term_trains_its_own_networks_only(stacks, name):
    trainer, labeled, unlabeled = make_trainer(stacks, name)
    trainer.settings = trainer.settings.changed({"threshold": 0.0})
    trainer.certain = lambda probabilities: torch.ones_like(probabilities[:, :1])
    networks = {key: part for key, part in vars(trainer).items() if isinstance(part, torch.nn.Module)}
    losses = trainer.losses(labeled, unlabeled)
    assert len(losses) > 1
    for term, loss in losses.items():
        for network in networks.values():
            network.zero_grad()
        loss.backward(retain_graph=True)
        gradients = {
            key: [p.grad for p in network.parameters() if p.grad is not None] for key, network in networks.items()
        }
        assert all(gradient.isfinite().all() for found in gradients.values() for gradient in found)
        assert {key for key in gradients if any(g.any() for g in gradients[key])} == trained_by(term, name), term


@pytest.mark.parametrize(
    "name, teacher, student",
    [(name, "teacher", "student") for name in ("MeanTeacher", "UAMT", "ICT", "BCP")]
    + [("S4CVnet", "teacher", "partner"), ("EMASM2C", "network", "student"), ("MPLSM2C", "network", "teacher")],
)
def test_teachers_track_students(stacks, name, teacher, student):
    trainer, labeled, unlabeled = make_trainer(stacks, name)
    teacher, student = getattr(trainer, teacher), getattr(trainer, student)
    before = [parameter.clone() for parameter in teacher.parameters()]
    trainer.update(labeled, unlabeled)
    for old, new, target in zip(before, teacher.parameters(), student.parameters()):
        torch.testing.assert_close(new, 0.99 * old + 0.01 * target, atol=1e-6, rtol=1e-5)

    def gap():
        return sum((own - other).abs().sum().item() for own, other in zip(teacher.parameters(), student.parameters()))

    wide = gap()
    trainer.rate.zero_()
    trainer.update(labeled, unlabeled)
    assert gap() == pytest.approx(0.99 * wide, rel=1e-3)
    assert not any(parameter.requires_grad for parameter in teacher.parameters())


def test_average_follows_buffers_once(stacks):
    trainer, *_ = make_trainer(stacks, "Supervised")
    trainer.student.encoder.stages[0][0].convs[0].norm.running_mean.fill_(1)
    ema_update(trainer.network, trainer.student, 0.75)
    assert (trainer.network.encoder.stages[0][0].convs[0].norm.running_mean == 0.25).all()


@pytest.mark.parametrize("name", ["EMASM2C", "FixMatch", "UniMatch", "AAAFPF", "MPLSM2C"])
def test_closed_mask_gives_zero(stacks, name):
    trainer, labeled, unlabeled = make_trainer(stacks, name)
    trainer.settings = trainer.settings.changed({"threshold": 1.1})
    losses = trainer.losses(labeled, unlabeled)
    masked = [loss.item() for term, loss in losses.items() if term not in ("labelled loss", "feedback")]
    assert masked and masked == pytest.approx([0] * len(masked), abs=1e-6)


@pytest.mark.parametrize("name", METHODS)
def test_resuming_reaches_the_same_state(stacks, tmp_path, monkeypatch, name):
    monkeypatch.setattr("semiseg.engine.schedule._SHORTEST_EPOCH", 3)
    setup, cpu = Setup.small(stacks, name, steps=8), torch.device("cpu")
    unbroken = setup.trainer(cpu)
    expected = unbroken.fit(tmp_path / "unbroken")

    broken = setup.trainer(cpu)
    step = broken.whole_step
    broken.stepper.compute = lambda stage: (step(stage), broken.step == 4 and broken.stop.set())
    with pytest.raises(Interrupted, match="step 5"):
        broken.fit(tmp_path / "broken")
    resumed = setup.trainer(cpu)
    outcome = resumed.fit(tmp_path / "broken")
    assert same_weights(resumed.state(), unbroken.state())
    assert str(outcome.history) == str(expected.history)


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("Supervised", "MPL")])
def test_the_foreground_prior_reaches_every_method(stacks, name):
    """Where the prior allows no foreground, a network that predicts a class everywhere pays for it."""
    trainer, labeled, unlabeled = make_trainer(stacks, name)
    for network in (part for part in vars(trainer).values() if isinstance(part, WithHeads)):
        for head in network.heads():
            [*head.modules()][-1].bias.data = torch.tensor([0.0, 2, -2, -2])
    totals = []
    for allowed_rows in (32, 8):
        trainer.batches.allowed[:, :, allowed_rows:] = 0
        torch.manual_seed(0)
        losses = trainer.losses(labeled, unlabeled)
        totals.append(sum(loss for term, loss in losses.items() if "labelled" not in term and term != "feedback"))
        assert trainer.logged.take_means()["pseudo_share"][0] <= allowed_rows / 32
    assert totals[1] > totals[0] + 1e-3


@pytest.fixture
def fp16(monkeypatch):
    monkeypatch.setattr("semiseg.engine.loop.compute_dtype", lambda _: torch.float16)


@pytest.mark.parametrize("name", ["EMASM2C", "MPLSM2C"])
def test_fp16_can_be_captured_and_recovers_from_an_overflow(stacks, fp16, name):
    capture_on_meta(Setup.small(stacks, name))
    trainer, labeled, unlabeled = make_trainer(stacks, name, width=2, max_width=4, patch=16)
    optimisers = [part for part in vars(trainer).values() if isinstance(part, Optimiser)]
    for optimiser in optimisers:
        optimiser.loss_scale.fill_(2**40)
    weight = next(trainer.student.parameters())
    before = weight.clone()
    trainer.update(labeled, unlabeled)
    assert weight.equal(before) and getattr(trainer, "baseline", 0) == 0
    for _ in range(10):
        trainer.update(labeled, unlabeled)
    assert not weight.equal(before) and all(tensor.isfinite().all() for tensor in trainer.state().values())
