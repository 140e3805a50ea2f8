# Copy this to .github/workflows/quality.yml. It expects in your repository:
#   third_party/s2s        s2s, as a submodule or a copy
#   translate.sh           your system: a line in, a line out
#   eval/test.en, test.de  the test set
#   eval/baseline.jsonl    written by `s2s score --save-baseline`
name: quality

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  score:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      - name: Install scoring alone, without PyTorch
        run: |
          python -m pip install -r third_party/s2s/requirements-score.txt
          python -m pip install --no-deps ./third_party/s2s
      - name: Run the system
        run: ./translate.sh <eval/test.en >output.de
      - name: Compare with the baseline
        run: >-
          s2s score output.de --ref eval/test.de --baseline eval/baseline.jsonl
          --junit reports/score.xml --markdown reports/score.md --html reports/score.html
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('reports/score.md') != '' }}
        run: cat reports/score.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && hashFiles('reports/score.md') != '' }}
        with:
          name: score
          path: reports
