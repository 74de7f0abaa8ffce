#!/bin/bash
# Traces a job on all of its nodes, and reports on it. See docs/cluster.md.
# Usage: sbatch flowfs-job.sbatch DIR COMMAND...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --time=00:30:00
set -u

if (($# < 2)); then
	echo "usage: sbatch flowfs-job.sbatch DIR COMMAND..." >&2
	exit 2
fi
directory=$1
shift

# A directory for each job, which every node must be able to reach.
traces=$PWD/traces-$SLURM_JOB_ID/

srun flowfs run --trace "$traces" "$directory" -- "$@"
status=$?

# The traces of a job that failed are the ones most worth reading.
flowfs check "$traces"
flowfs report "$traces"
exit "$status"
