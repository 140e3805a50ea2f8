#!/bin/sh
# Usage: IMAGE=URI FILE_SYSTEM=ID QUEUE=NAME [NODES=2] batch-submit.sh DATASET RUN [model=M] [steps=N]
# Registers the job definition beside this script, submits a job, and prints the job's id.
# DATASET and RUN are paths under /shared.
# This has never been run against AWS. README.md says what was checked.
set -eu
: "${IMAGE:?give the URI of the image}" "${FILE_SYSTEM:?give the id of an EFS file system}"
: "${QUEUE:?give the name of a job queue}"

fail() {
    echo "$0: $1" >&2
    exit 2
}

[ $# -ge 2 ] || fail "give DATASET and RUN"
for path in "$1" "$2"; do
    case $path in
        /shared/?*) ;;
        *) fail "$path: the nodes share only /shared, and anything else is lost with them" ;;
    esac
done
parameters="dataset=$1,run=$2"
shift 2
for setting; do
    case $setting in
        model=?* | steps=?*) parameters="$parameters,$setting" ;;
        *) fail "$setting: give model=NAME or steps=N" ;;
    esac
done

definition=$(sed "s|@IMAGE@|$IMAGE|; s|@FILE_SYSTEM@|$FILE_SYSTEM|" \
    "$(dirname "$0")/batch-job-definition.json")
revision=$(aws batch register-job-definition --cli-input-json "$definition" \
    --query jobDefinitionArn --output text)
aws batch submit-job --job-name s2s-train --job-queue "$QUEUE" --job-definition "$revision" \
    --node-overrides "numNodes=${NODES:-2}" --parameters "$parameters" \
    --query jobId --output text
