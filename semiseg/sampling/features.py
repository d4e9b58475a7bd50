"""The pretrained features of a run's scans. The backbone's tokens are kept with the dataset, for every later run."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from semiseg.datasets.cases import Case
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
        self.backbone = Backbone(plans.feature_channels, earlier or pretrained(), device)
        if not earlier:
            sample = list(dict.fromkeys([*cases.labeled[: _FITTED_SCANS // 2], *cases.unlabeled]))[:_FITTED_SCANS]
            self.backbone.fit(map(self.tokens, tracked(sample, "Computing pretrained features", len(sample))))

    def tokens(self, case: Case) -> np.ndarray:
        path = self.cases.prepared.tokens_path(case, self.cases.configuration)
        if path.exists():
            return open_array(path)[:]
        image = self.preprocessor.window(self.cases.stored_image(case))
        tokens = self.backbone.tokens(as_pictures(image, self.cases.stored_spacing(case)))
        if not self.preprocessor.has_window:  # which differs from run to run
            save_array(path, tokens)
        return tokens
