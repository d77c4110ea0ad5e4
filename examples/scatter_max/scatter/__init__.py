from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_ops.so"))
scatter_max = torch.ops.scatter.scatter_max
