"""ACDC's metrics as the papers' code computes them: python medpy_scores.py MASKS REFERENCES"""

import sys
from pathlib import Path

import SimpleITK as sitk
from medpy.metric import binary

for path in Path(sys.argv[1]).glob("*.nii.gz"):
    images = [sitk.ReadImage(file) for file in (path, Path(sys.argv[2], path.name))]
    for label in (1, 2, 3):
        masks, spacing = [sitk.GetArrayFromImage(image) == label for image in images], images[0].GetSpacing()[::-1]
        distances = [measure(*masks, spacing) for measure in (binary.hd95, binary.assd) if masks[0].any()]
        print(path.name, label, binary.dc(*masks), binary.jc(*masks), *distances)
