#!/bin/sh
# Usage: job.sh SECONDS BATCH COMMAND...
# Slurm could open the log itself, but it expands % in the path, and does not wait for it.
left=$1 batch=$2
shift 2
while [ ! -d "$batch" ] && [ "$left" -gt 0 ]; do
    sleep 1
    left=$((left - 1))
done
exec "$@" >>"$batch/$SLURM_ARRAY_TASK_ID.log" 2>&1
