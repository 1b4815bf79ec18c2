# Tests new nodes and repairs faulty ones. GitHub may start a scheduled run late; `gpuyard watch` on a server does not.
# requirements.txt must name gpuyard by a git URL. In a fork of gpuyard itself, add `--editable .` to `pip install`.
name: gpu watch

on:
  schedule:
    - cron: "*/15 * * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

concurrency: gpu-watch

jobs:
  watch:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install --requirement requirements.txt
      # The role must be in cluster.adminRoles.
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 7200
      - run: aws eks update-kubeconfig --name "$CLUSTER" --kubeconfig "$RUNNER_TEMP/kubeconfig"
        env:
          CLUSTER: ${{ vars.CLUSTER_NAME }}
      # 3 means that the pool is too busy to be measured whole, which is no fault.
      - run: .venv/bin/gpuyard watch --once --repair --kubeconfig "$RUNNER_TEMP/kubeconfig" || [ $? = 3 ]
        env:
          GPUYARD_WEBHOOK: ${{ secrets.GPUYARD_WEBHOOK }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: evidence
          path: .gpuyard/logs
          include-hidden-files: true
          if-no-files-found: ignore
