"""For each method, the test that catches a wrong implementation of it."""

import copy
import itertools
import math

import pytest
import torch
from helpers.runs import make_trainer
from torch import nn

from semiseg.engine.objective import Objective
from semiseg.engine.optimiser import Optimiser
from semiseg.errors import SemisegError
from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations import features
from semiseg.perturbations.patches import Patches
from semiseg.trainers.mpl import feedback_term, teach
from semiseg.trainers.urpc import pyramid_consistency


def one_hot(classes, count=4):
    return nn.functional.one_hot(classes, count).movedim(-1, 1).float()


def constant_head(network, winner):
    """Make a U-Net predict one class everywhere."""
    head = network.heads()[0]
    head.weight.data.zero_()
    head.bias.data = 3 * torch.eye(4)[winner]
    return head


def test_supervised_overfits_two_slices(stacks):
    trainer, labeled, unlabeled = make_trainer(stacks, "Supervised", "paper", network="plain", optimizer="muon")
    assert unlabeled is None and trainer.batches.unlabeled is None
    two = labeled.map(lambda tensor: tensor[:2])
    two = two._replace(target=trainer.heads.hard(two.target)[0])
    for _ in range(200):
        trainer.update(two, None)
    assert sum(trainer.monitor.dice(trainer.network, two)) / 3 > 0.95


class TwoPixels:
    """MPL on 2 pixels and 3 classes, small enough to enumerate every labelling."""

    def __init__(self, rate):
        torch.manual_seed(0)
        self.teacher, self.student = (nn.Conv2d(2, 3, 1).double() for _ in range(2))
        self.unlabeled, image = torch.randn(2, 1, 2, 1, 2, dtype=torch.float64)
        self.objective, self.rate = Objective(LabelSpace(2, [], [])), torch.tensor(rate, dtype=torch.float64)
        self.labeled = self.patches(image, (0, 2))
        self.pseudo_batches = [self.patches(self.unlabeled, labels) for labels in itertools.product(range(3), repeat=2)]

    def patches(self, image, labels):
        return Patches(image, one_hot(torch.tensor([[labels]]), 3).double(), torch.ones(1, 1, 1, 2).double())

    def loss(self, network, patches):
        return self.objective.cross_entropy(network(patches.image), patches)

    def taught(self, pseudo_batch):
        student = copy.deepcopy(self.student)
        optimiser = Optimiser([student], "sgd", self.rate)  # its first step is plain SGD
        gain = teach(student, optimiser, self.objective, lambda network, x: network(x), pseudo_batch, self.labeled)
        return gain, self.loss(student, self.labeled).detach()

    def probability(self, pseudo_batch):
        return (-2 * self.loss(self.teacher, pseudo_batch)).exp().detach()


def test_mpl_feedback_matches_finite_differences():
    toy = TwoPixels(rate=0.5)
    gains, afters = zip(*map(toy.taught, toy.pseudo_batches))
    baseline = torch.zeros((), dtype=torch.float64)
    terms = [
        feedback_term(toy.objective, h, baseline, toy.teacher(toy.unlabeled), q)
        for h, q in zip(gains, toy.pseudo_batches)
    ]
    estimate = 2 * sum(toy.probability(pseudo_batch) * term for pseudo_batch, term in zip(toy.pseudo_batches, terms))
    (gradient,) = torch.autograd.grad(estimate, toy.teacher.weight)
    weights = toy.teacher.weight.data.view(-1)
    for index, analytic in enumerate(gradient.flatten()):
        ends = []
        for step in (1e-5, -1e-5):
            weights[index] += step
            ends.append(
                sum(toy.probability(pseudo_batch) * after for pseudo_batch, after in zip(toy.pseudo_batches, afters))
            )
            weights[index] -= step
        assert abs((ends[0] - ends[1]) / 2e-5 - analytic) < 1e-8
    assert gradient.abs().max() > 1e-3


def test_mpl_gain_is_the_gradients_inner_product_for_small_steps():
    toy = TwoPixels(rate=1e-5)
    pseudo_batch, parameters = toy.pseudo_batches[1], list(toy.student.parameters())
    labeled, pseudo = (
        torch.autograd.grad(toy.loss(toy.student, each), parameters) for each in (toy.labeled, pseudo_batch)
    )
    inner = sum((first * second).sum() for first, second in zip(labeled, pseudo))
    assert (toy.taught(pseudo_batch)[0] / (1e-5 * inner)).item() == pytest.approx(1, abs=0.01)


def test_mpl_baseline_lags_and_the_control_has_no_feedback(stacks):
    trainer, labeled, unlabeled = make_trainer(stacks, "MPLSM2C")
    trainer.losses(labeled, unlabeled)
    gain = trainer.logged.take_means()["h"][0]
    assert gain != 0 and trainer.baseline.item() == pytest.approx(0.01 * gain)
    trainer.settings = trainer.settings.changed({"feedback": False})
    assert set(trainer.losses(labeled, unlabeled)) == {"labelled loss", "mixed loss"}
    assert trainer.baseline.item() == pytest.approx(0.01 * gain)


def test_mpl_student_never_learns_from_real_labels(stacks):
    students = []
    for shift in (0, 1):
        trainer, labeled, unlabeled = make_trainer(stacks, "MPL")
        trainer.losses(labeled._replace(target=labeled.target.roll(shift, 1)), unlabeled)
        students.append(next(trainer.student.parameters()))
    assert students[0].equal(students[1])


def test_mosaic_or_larger_batch(stacks):
    for mosaic, shape in ((True, (1, 1, 64, 64)), (False, (4, 1, 32, 32))):
        trainer, labeled, _ = make_trainer(stacks, "MPLSM2C", mosaic=mosaic)
        assert trainer.mixed(labeled).image.shape == shape


def test_unimatch_learns_a_confident_donor_inside_the_box_only(stacks):
    trainer, labeled, _ = make_trainer(stacks, "UniMatch", cutmix=1)
    classes = torch.zeros(4, 32, 32, dtype=torch.long)
    own = Patches(labeled.image, one_hot(classes + 1), torch.zeros_like(labeled.weight))
    donor = Patches(labeled.image, one_hot(classes + 2), torch.ones_like(labeled.weight))
    first, second = trainer.strong_view(own, donor), trainer.strong_view(own, donor)
    assert not first.image.equal(second.image) and not first.weight.equal(second.weight)
    logits = torch.zeros_like(own.target, requires_grad=True)
    trainer.objective.dice(logits, first).backward()
    box = first.weight[:, 0] > 0
    assert 0 < box.float().mean() < 0.45
    assert not logits.grad.movedim(1, -1)[~box].any()
    assert (logits.grad[:, 2][box] < 0).all()


def test_unimatch_drops_whole_channels(stacks):
    trainer, labeled, _ = make_trainer(stacks, "UniMatch", no_dropout_stage=2)
    skips = [torch.ones(4, 16, 8, 8) for _ in range(3)]
    first, second, third = trainer.perturb(skips, labeled.image)
    assert second.equal(skips[1])
    for dropped in (first, third):
        assert set(dropped.mean((2, 3)).flatten().tolist()) == {0, 2} and not dropped.std((2, 3)).any()


def test_aaafpm_noise_spares_a_discs_edge():
    torch.manual_seed(0)
    line = torch.arange(24) - 11.5
    radius = line[:, None].hypot(line)
    disc = torch.stack([radius < 5, radius >= 5]).float()[None]
    distinct = features.distinctiveness([disc], (24, 24))
    measured = features.adaptive_noise(torch.zeros(1, 4000, 24, 24), distinct, 0.2).std(1)
    torch.testing.assert_close(measured, 0.2 * (1 - distinct[:, 0]), atol=0.012, rtol=0)
    assert 3.5 < radius.flatten()[measured.argmin()] < 5
    in_batch = features.distinctiveness([torch.cat([disc, torch.randn_like(disc)])], (24, 24))
    torch.testing.assert_close(in_batch[:1], distinct)
    assert not features.distinctiveness([torch.ones(1, 2, 4, 8, 8)], (4, 8, 8)).any()


def test_aaafpf_without_noise_is_bwod(stacks):
    results = []
    for name, settings in (("AAAFPF", {"sigma_max": 0}), ("UniMatch", {"no_dropout_stage": 2})):
        trainer, labeled, _ = make_trainer(stacks, name, **settings)
        torch.manual_seed(1)
        results.append(trainer.perturb(trainer.student.skips(labeled.image), labeled.image))
    assert all(first.equal(second) for first, second in zip(*results))


def test_aaafpf_perturbs_training_and_not_prediction(stacks):
    trainer, labeled, unlabeled = make_trainer(stacks, "AAAFPF", sigma_max=50, threshold=0)
    trainer.dropped, seen = lambda skips, *_: list(skips), []
    trainer.student.eval().train = lambda *_: trainer.student  # so that it stays as its exported copy is
    trainer.student.heads()[0].register_forward_hook(lambda *arguments: seen.append(arguments[-1]))
    trainer.losses(labeled, unlabeled)
    _, on_weak, on_features = seen[1].chunk(3)  # after the donors' pass
    assert (on_features - on_weak).abs().max() > 0.01
    torch.testing.assert_close(on_weak.float(), trainer.logits(trainer.network, unlabeled[:4]), atol=0.02, rtol=0)


def test_aaafpf_stage_and_fixed_noise(stacks):
    trainer, labeled, _ = make_trainer(stacks, "AAAFPF", stage=3, fixed_noise=True, sigma_max=0.5)
    perturbed = trainer.perturb([torch.zeros(4, 32, 8, 8) for _ in range(4)], labeled.image)
    assert [round(skip.std().item(), 1) for skip in perturbed] == [0, 0, 0.5, 0]
    assert "reconstruction" in trainer.title(trainer.settings)
    with pytest.raises(SemisegError, match="4 stages"):
        make_trainer(stacks, "AAAFPF", stage=5)


@pytest.mark.parametrize("model", ["resnet18", "convnextv2_atto"])
def test_aaafpf_takes_a_timm_extractor(stacks, monkeypatch, model):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))  # no download
    trainer, labeled, unlabeled = make_trainer(stacks, "AAAFPF", extractor=model)
    seen = []
    trainer.extractor.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    assert trainer.losses(labeled, unlabeled)["feature loss"].isfinite()
    assert seen == [(4, 3, 32, 32)]
    assert all(stage.ndim == 5 and stage.shape[2] == 3 for stage in trainer.extractor(torch.rand(2, 1, 3, 32, 32)))


def test_fixmatch_gradient_only_above_threshold(stacks):
    trainer, labeled, _ = make_trainer(stacks, "FixMatch")
    teacher = 6 * torch.randn(4, 4, 32, 32)
    logits = torch.randn_like(teacher, requires_grad=True)
    trainer.objective.dice(logits, trainer.label(labeled.image, teacher)).backward()
    assert logits.grad.any(1).equal(teacher.softmax(1).amax(1) >= 0.95)


def test_mean_teacher_term_comes_from_noise(stacks):
    trainer, labeled, unlabeled = make_trainer(stacks, "MeanTeacher", "paper", network="plain", input_noise=0)
    trainer.student.eval(), trainer.teacher.eval()
    assert trainer.losses(labeled, unlabeled)["consistency"].item() == pytest.approx(0, abs=1e-9)
    trainer.settings = trainer.settings.changed({"input_noise": 0.1})
    assert trainer.losses(labeled, unlabeled)["consistency"] > 1e-6
    trainer.progress.fill_(0.03)
    assert trainer.losses(labeled, unlabeled)["consistency"] == 0


def test_uamt_uncertainty(stacks):
    trainer, _, unlabeled = make_trainer(stacks, "UAMT", input_noise=0)
    assert not trainer.noisy_teacher(unlabeled).equal(trainer.noisy_teacher(unlabeled))
    assert not trainer.certain(torch.full((1, 4, 2, 2), 0.25)).any()
    assert trainer.certain(one_hot(torch.tensor([[[0, 1], [2, 3]]]))).all()


def test_ict_term_vanishes_at_the_ends(stacks):
    trainer, labeled, unlabeled = make_trainer(stacks, "ICT", "paper", network="plain")
    trainer.student.eval(), trainer.teacher.eval()
    shares = trainer.draw_shares(torch.empty(4000, 1))
    assert shares.mean().item() == pytest.approx(0.5, abs=0.03) and shares.var().item() == pytest.approx(
        0.179, abs=0.01
    )
    terms = []
    for share in (0.0, 1.0, 0.5):
        trainer.draw_shares = lambda like, share=share: torch.tensor(share)
        terms.append(trainer.losses(labeled, unlabeled)["consistency"].item())
    assert max(terms[:2]) < 1e-9 and terms[2] > 1e-6


@pytest.mark.parametrize("name", ["CPS", "CrossTeaching"])
def test_each_network_is_pulled_towards_the_other(stacks, name):
    trainer, labeled, unlabeled = make_trainer(stacks, name)
    if name == "CPS":
        assert not next(trainer.student.parameters()).equal(next(trainer.partner.parameters()))
        constant_head(trainer.partner, 2)
    else:
        trainer.partner.head[-1].weight.data.zero_()
        trainer.partner.head[-1].bias.data = 3 * torch.eye(4)[2]
    head = constant_head(trainer.student, 1)
    loss = trainer.losses(labeled, unlabeled)["cross loss"]
    loss.backward()
    assert head.bias.grad[2] < 0 < head.bias.grad[1]
    assert all(parameter.grad is None for parameter in trainer.partner.parameters())
    twos = Patches(unlabeled, one_hot(torch.full((4, 32, 32), 2)), torch.ones_like(unlabeled))
    term = trainer.objective.cross_entropy if name == "CPS" else trainer.objective.dice
    torch.testing.assert_close(loss, trainer.weight() * term(trainer.logits(trainer.student, unlabeled), twos))


def test_swin_unet_aligns_at_any_size():
    from semiseg.networks.swin import SwinUNet

    network = SwinUNet(2, 3, [40, 72], 32, False).eval()
    image = torch.randn(1, 2, 40, 72, requires_grad=True)
    logits = network(image)
    assert logits.shape == (1, 3, 40, 72)
    logits[0, 0, 30, 61].backward()
    assert [index // 4 for index in divmod(image.grad.abs().sum(1).argmax().item(), 72)] == [30 // 4, 61 // 4]


def test_s4cvnet_weights_and_teacher(stacks):
    trainer, labeled, _ = make_trainer(stacks, "S4CVnet")
    logits = torch.randn_like(labeled.target)
    assert trainer.weight().item() == pytest.approx(0.05)
    assert (trainer.cross_loss(logits, labeled) / trainer.objective.dice(logits, labeled)).item() == pytest.approx(0.35)
    next(trainer.student.parameters()).data.add_(1)
    trainer.after_update()
    assert all(own.equal(other) for own, other in zip(trainer.teacher.parameters(), trainer.partner.parameters()))


def test_cct_term_comes_from_each_perturbation(stacks):
    trainer, labeled, unlabeled = make_trainer(stacks, "CCT", "paper", network="plain")
    for decoder in trainer.auxiliaries:
        decoder.load_state_dict(trainer.student.decoder.state_dict(), strict=False)
    own, unchanged = trainer.perturbations, [torch.clone] * 3
    for perturbations in (unchanged, *([perturb, *unchanged[1:]] for perturb in own)):
        trainer.perturbations = perturbations
        assert (trainer.losses(labeled, unlabeled)["consistency"] > 0) == (perturbations is not unchanged)
    # Only the main decoder is exported: the auxiliary ones learn, and change nothing in the model.
    for parameter in trainer.auxiliaries.parameters():
        parameter.data.add_(1)
    trainer.done.zero_()  # so that the average takes the weights as they are
    trainer.update(labeled, unlabeled)
    main = trainer.student.eval()
    torch.testing.assert_close(trainer.network(labeled.image), main(labeled.image))
    assert not trainer.network(labeled.image).allclose(trainer.auxiliaries.eval()[0](main.skips(labeled.image)))


def test_urpc_by_hand():
    def head(disputed):
        return torch.tensor([[0.5, disputed], [0.5, 1 - disputed]]).view(1, 2, 1, 2)

    assert pyramid_consistency([head(0.9)] * 4, head(0.9)).item() == pytest.approx(0, abs=1e-7)
    expected = 0
    for value, count in ((0.9, 3), (0.1, 1)):  # their mean is 0.7
        divergence = 0.7 * math.log(0.7 / value) + 0.3 * math.log(0.3 / (1 - value))
        trust = math.exp(-divergence)
        expected += count / 4 * ((value - 0.7) ** 2 * trust / (1 + trust) + divergence / 2)
    assert pyramid_consistency([head(0.9)] * 3 + [head(0.1)], head(0.7)).item() == pytest.approx(expected, rel=1e-5)
    logits = (1000 * torch.randn(4, 1, 3, 2, 2)).requires_grad_()
    pyramid_consistency(list(logits.softmax(2)), logits.softmax(2).mean(0)).backward()
    assert logits.grad.isfinite().all()


def test_bcp_targets_and_weights_follow_their_source(stacks, monkeypatch):
    trainer, labeled, unlabeled = make_trainer(stacks, "BCP", "paper", network="plain")
    constant_head(trainer.teacher, 2)
    labeled = Patches(torch.ones_like(labeled.image), one_hot(torch.ones(4, 32, 32, dtype=torch.long)), labeled.weight)
    regions = []
    monkeypatch.setattr(Objective, "__call__", lambda _, logits, patches: regions.append(patches) or torch.ones(()))
    losses = trainer.losses(labeled, torch.full_like(unlabeled, 2))
    assert (losses["labelled loss"], losses["pseudo-label loss"]) == (2, 1)
    box = 21**2 / 32**2
    for patches, source, area in zip(regions, (2, 2, 1, 1), (1 - box, box, box, 1 - box)):
        assert patches.image[:, 0].equal(patches.target.argmax(1).float())
        assert (patches.image[patches.weight > 0] == source).all()
        assert patches.weight.mean().item() == pytest.approx(area)


def test_bcp_drops_a_stray_island(stacks):
    trainer, labeled, _ = make_trainer(stacks, "BCP", largest_component="on")
    classes = torch.zeros(4, 32, 32, dtype=torch.long)
    classes[:, 4:14, 4:14] = 1
    clean = one_hot(classes)
    classes[:, 25:27, 25:27] = 1
    assert trainer.cleaned(labeled._replace(target=one_hot(classes))).target.equal(clean)


@pytest.mark.parametrize(
    "name, settings, message",
    [
        ("EMASM2C", {"sigma": "0"}, "from 1 to 16"),
        ("EMASM2C", {"mix": "blend"}, "cutmix"),
        ("EMASM2C", {"paste": "false"}, "jitter=false"),
        ("MPLSM2C", {"unlabeled_batch": 6}, "divisible by 4"),
        ("Supervised", {"sigma": 2}, "no option sigma"),
        ("UniMatch", {"threshold": "nan"}, "not valid"),
        ("CrossTeaching", {"pretrained": "true"}, "96"),
        ("Supervised", {"unlabeled_batch": 4}, "no effect, because Supervised uses no unlabelled"),
        ("EMASM2C", {"mix": "cutmix", "sigma": 3}, "sigma would have no effect, because mix is cutmix"),
        ("EMASM2C", {"confine": False, "look_alikes": 0.2}, "look_alikes would have no effect"),
        ("MPL", {"threshold": 0.5}, "no effect, because mix is none"),
        ("AAAFPF", {"fixed_noise": True, "extractor": "resnet18"}, "extractor would have no effect"),
    ],
)
def test_options_are_validated(stacks, name, settings, message):
    with pytest.raises(SemisegError, match=message):
        make_trainer(stacks, name, **settings)


def test_augmentation_switches_nothing_else(stacks):
    trainer, *_ = make_trainer(stacks, "MPL", augmentation="paper")
    assert not trainer.objective.squared_dice and trainer._exported[0] is trainer.teacher
    assert trainer.teacher.heads()[0].bias[1] == -2
    trainer, labeled, unlabeled = make_trainer(stacks, "MPL", head_init="random", export="student", teacher_loss="ce")
    assert trainer._exported[0] is trainer.student and trainer.teacher.heads()[0].bias[1] == 0
    trainer.teacher.eval()
    expected = trainer.objective.cross_entropy(trainer.logits(trainer.teacher, labeled.image), labeled)
    torch.testing.assert_close(trainer.losses(labeled, unlabeled)["labelled loss"], expected, atol=1e-3, rtol=0)
