from pathlib import Path

import torch

torch.ops.load_library(next(Path(__file__).parent.glob("_nodes.*")))
reverse_cumsum = torch.ops.fastops.reverse_cumsum
