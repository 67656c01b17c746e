name: drift

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency: drift

jobs:
  drift:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: tests/run -e drift -- --summary summary.md
      - if: always()
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: failure()
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: summary
          path: summary.md

  # A job of its own, so that unreviewed upstream releases never run beside a token that can write.
  report:
    needs: drift
    if: always() && needs.drift.result != 'success'
    runs-on: ubuntu-24.04
    permissions:
      actions: read
      issues: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - name: Open the drift issue, or add to the open one
        run: |
          gh run download "$GITHUB_RUN_ID" --name summary || echo "The run ended without a summary." > summary.md
          { head -c 60000 summary.md; echo; echo "$GITHUB_SERVER_URL/$GH_REPO/actions/runs/$GITHUB_RUN_ID"; } > body.md
          gh label create drift --force --description "An upstream release breaks an adapter"
          number=$(gh issue list --label drift --state open --json number --jq '.[0].number // empty')
          if [ -n "$number" ]; then
            gh issue comment "$number" --body-file body.md
          else
            gh issue create --label drift --title "Upstream drift" --body-file body.md
          fi
