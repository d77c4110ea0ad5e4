from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_nodes.so"))
reverse_cumsum = torch.ops.fastops.reverse_cumsum
