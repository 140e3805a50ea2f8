#!/bin/bash
# Usage: sbatch [SLURM'S OPTIONS] train.sbatch DATASET RUN [TRAIN'S OPTIONS]
# Trains on every GPU of every node. Near the time limit it saves, and queues itself again.
# Tested on one node without GPUs; README.md says how.

#SBATCH --job-name=s2s
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

set -u
if [ $# -lt 2 ]; then
    echo "usage: sbatch train.sbatch DATASET RUN [OPTION...]" >&2
    exit 2
fi
dataset=$1 run=$2
shift 2

# Slurm's warning comes to this script alone. A cancelled job gets none, and so stays cancelled.
warned=
trap 'warned=yes; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# In the background, since bash runs no trap until a command in the foreground ends.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${S2S:-s2s}" train "$dataset" -o "$run" "$@" &
step=$!
wait "$step"
status=$?
if [ -n "$warned" ]; then # The signal cut the first wait short.
    wait "$step"
    status=$?
    [ "$status" = 143 ] && scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
