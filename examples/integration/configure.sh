cmake -S . -B build \
  -Dderivgen_DIR="$(derivgen --cmake-dir)" \
  -DCMAKE_PREFIX_PATH="$(python -c 'import torch; print(torch.utils.cmake_prefix_path)')"
