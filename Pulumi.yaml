name: gpuyard
description: GPU clusters that come up only when their fabric measures healthy
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
