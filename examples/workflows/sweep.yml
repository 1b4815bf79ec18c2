# Deletes expired testbeds by their tags. It needs no Pulumi and no state.
# requirements.txt must name gpuyard by a git URL. In a fork of gpuyard itself, add `--editable .` to `pip install`.
name: gpu testbed sweep

on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: gpu-testbed-sweep

jobs:
  sweep:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install --requirement requirements.txt
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 7200
      - run: .venv/bin/gpuyard testbed sweep --delete
        env:
          GPUYARD_OWNER: ${{ github.repository }}
