from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_nodes.so"))
soft_cap = torch.ops.fastops.soft_cap
