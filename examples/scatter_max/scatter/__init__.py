from pathlib import Path

import torch

torch.ops.load_library(next(Path(__file__).parent.glob("_ops.*")))
scatter_max = torch.ops.scatter.scatter_max
