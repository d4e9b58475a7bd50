"""Stock nnU-Net's default 2D training, stopped after a time: python stock_training.py DEVICE SECONDS"""

import json
import math
import os
import sys
import time
from pathlib import Path

import torch
from nnunetv2.run.run_training import get_trainer_from_args

if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True  # as stock's own command sets it
    if sys.argv[1] == "cpu":
        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112 - the cores are the network's
    trainer = get_trainer_from_args("1", "2d", 0, device=torch.device(sys.argv[1]))
    trainer.on_train_start()
    trainer.on_train_epoch_start()
    times = []
    while sum(times) < float(sys.argv[2]) or len(times) < 2:
        started = time.perf_counter()
        trainer.train_step(next(trainer.dataloader_train))
        times.append(time.perf_counter() - started)
    trainer.on_train_end()
    plan = trainer.configuration_manager
    result = {"seconds": min(times), "steps": len(times), "voxels": plan.batch_size * math.prod(plan.patch_size)}
    Path("stock-training.json").write_text(json.dumps(result))
