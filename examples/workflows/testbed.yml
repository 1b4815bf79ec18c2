# A GPU testbed for each pull request that has the label `gpu-test`. docs/testbeds.md lists the variables.
# requirements.txt must name gpuyard by a git URL. In a fork of gpuyard itself, add `--editable .` to `pip install`.
name: gpu testbed

on:
  pull_request:
    types: [labeled, synchronize, reopened, closed]

permissions:
  contents: read
  id-token: write

env:
  STACK: eks-b200-training
  TESTBED: pr-${{ github.event.pull_request.number }}
  GPUYARD_OWNER: ${{ github.repository }}
  PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
  PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}

jobs:
  test:
    # Forks get no credentials.
    if: >-
      github.event.action != 'closed' &&
      (github.event.action != 'labeled' || github.event.label.name == 'gpu-test') &&
      contains(github.event.pull_request.labels.*.name, 'gpu-test') &&
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    # One run for each reservation at a time. Cancelling would kill the runner before it could tear down.
    concurrency:
      group: gpu-reservation-${{ vars.GPU_RESERVATION }}
      cancel-in-progress: false
    steps:
      - uses: actions/checkout@v4
      - uses: pulumi/actions@v6
      - run: python3 -m venv .venv && .venv/bin/pip install --requirement requirements.txt
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          # The default hour would end before the teardown. The role must allow this long.
          role-duration-seconds: 21600
      - name: Clear what a killed run left
        run: .venv/bin/gpuyard testbed down "$STACK" --id "$TESTBED"
      - name: Bring up, test and tear down
        env:
          RESERVATION: ${{ vars.GPU_RESERVATION }}
        # GitHub signals only the step's own process.
        run: >-
          exec .venv/bin/gpuyard testbed up "$STACK" --id "$TESTBED" --ttl 4h --wait 20m
          --set "pools.gpu.reservation=$RESERVATION" --junit gate.xml --html gate.html
          -- make gpu-tests > testbed.json
      - name: Tear down after a cancellation
        if: cancelled()
        run: .venv/bin/gpuyard testbed down "$STACK" --id "$TESTBED"
      - name: Write the job summary
        if: always()
        # Indented, so that text from logs shows as code and never as markup.
        run: jq -r '"### GPU testbed - \(.outcome)\n", (.summary | split("\n")[] | "    " + .)' testbed.json >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-testbed
          include-hidden-files: true
          path: |
            gate.xml
            gate.html
            testbed.json
            .gpuyard/logs

  close:
    if: github.event.action == 'closed' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      # The pull request's branch may be gone already.
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.repository.default_branch }}
      - uses: pulumi/actions@v6
      - run: python3 -m venv .venv && .venv/bin/pip install --requirement requirements.txt
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 7200
      - run: .venv/bin/gpuyard testbed down "$STACK" --id "$TESTBED"
