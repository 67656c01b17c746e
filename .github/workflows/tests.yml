name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Install micromamba with the runner's conda
        run: |
          "$CONDA/bin/conda" create --quiet --yes --override-channels -c conda-forge -p "$RUNNER_TEMP/mamba" micromamba
          echo "$RUNNER_TEMP/mamba/bin" >> "$GITHUB_PATH"
      - run: .ci/run
