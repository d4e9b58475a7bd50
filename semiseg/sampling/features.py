"""The pretrained features of a run's scans. The backbone's tokens are kept with the dataset, for every later run."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from semiseg.datasets.cases import Case
from semiseg.files import digest
from semiseg.networks.backbone import Backbone, as_pictures, has_backbone, pretrained
from semiseg.planners.prepared import open_array, save_array
from semiseg.planners.preprocessor import Preprocessor
from semiseg.planners.training_set import TrainingSet
from semiseg.progress import tracked
from semiseg.records.plans import Plans

_FITTED_SCANS = 32


class Features:
    def __init__(
        self, cases: TrainingSet, plans: Plans, device: torch.device, earlier: Mapping[str, Tensor] | None
    ) -> None:
        """`earlier` are the weights of the model that the run starts from, whose features it keeps."""
        earlier = earlier if has_backbone(earlier or {}) else None
        self.cases, self.preprocessor = cases, Preprocessor(plans.stock, plans.configuration)
        self.name = plans.info.settings.backbone
        self.backbone = Backbone(plans, earlier or pretrained(self.name), device)
        if not earlier:
            sample = list(dict.fromkeys([*cases.labeled[: _FITTED_SCANS // 2], *cases.unlabeled]))[:_FITTED_SCANS]
            self.compute(sample)
            self.backbone.fit(map(self.tokens, sample))

    def compute(self, cases: list[Case]) -> None:
        """Before training: the thread that loads scans has one core, and must not disturb a graph's capture."""
        missing = [case for case in dict.fromkeys(cases) if not self._path(case).exists()]
        for case in tracked(missing, "Computing pretrained features", len(missing)):
            image = self.preprocessor.window(self.cases.stored_image(case))
            save_array(self._path(case), self.backbone.tokens(as_pictures(image, self.cases.stored_spacing(case))))

    def tokens(self, case: Case) -> np.ndarray:
        return open_array(self._path(case))[:]

    def _path(self, case: Case) -> Path:
        """A CT's window comes from the run's labels."""
        path, window = self.cases.prepared.tokens_path(case, self.name), self.preprocessor.ct_window
        return path.with_stem(f"{path.stem}_{digest(window)[:8]}") if any(window.values()) else path
