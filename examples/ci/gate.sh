#!/bin/sh
# Usage: gate.sh OUTPUT REFERENCES BASELINE [OPTION...]
# Exits 1 if OUTPUT is significantly worse than BASELINE, and 2 if they cannot be compared.
# The options go to `s2s score`, and its reports to $REPORTS (default: reports).
# With ACCEPT=1 it writes BASELINE instead, for you to commit.
set -eu

if [ $# -lt 3 ]; then
    echo "usage: $0 OUTPUT REFERENCES BASELINE [OPTION...]" >&2
    exit 2
fi
output=$1 references=$2 baseline=$3 reports=${REPORTS:-reports}
shift 3

if [ "${ACCEPT:-}" = 1 ]; then
    exec s2s score "$output" --ref "$references" --save-baseline "$baseline" "$@"
fi

# An earlier run's reports must not be published as this one's.
rm -f "$reports/score.xml" "$reports/score.md" "$reports/score.html"
exec s2s score "$output" --ref "$references" --baseline "$baseline" \
    --junit "$reports/score.xml" --markdown "$reports/score.md" --html "$reports/score.html" "$@"
