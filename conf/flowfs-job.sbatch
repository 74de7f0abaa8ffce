#!/bin/bash
# Traces a job on all of its nodes, and reports on it. See docs/cluster.md.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --time=00:30:00
set -u

usage() {
	echo "usage: sbatch flowfs-job.sbatch [OPTION...] DIR... -- COMMAND..." >&2
	echo "       sbatch flowfs-job.sbatch DIR COMMAND..." >&2
	exit 2
}

# "ours" is what flowfs run takes before "--". In the short form, any "--" is COMMAND's own.
ours=()
while (($#)) && [[ $1 != -- ]]; do
	ours+=("$1")
	shift
done
((${#ours[@]})) || usage
if [[ ${ours[0]} != -* && ${ours[1]:--} != -* ]] &&
	{ (($# == 0)) || { [[ ! -d ${ours[1]} ]] && type -P "${ours[1]}" >/dev/null; }; }; then
	set -- -- "${ours[@]:1}" "$@"
	ours=("${ours[0]}")
fi
(($# >= 2)) || usage

# A directory for each job, which every node must be able to reach.
traces=$PWD/traces-$SLURM_JOB_ID/
for i in "${!ours[@]}"; do
	case ${ours[i]} in
	--trace) traces=${ours[i + 1]:-} ;;
	--trace=*) traces=${ours[i]#*=} ;;
	--no-trace) traces= ;;
	esac
done
defaults=(--namespace "${FLOWFS_NAMESPACE:-prefer-private}" ${traces:+--trace "$traces"})

# The traces of a job that failed are the ones most worth reading.
report() {
	[[ $traces ]] || return 0
	local pattern=${traces//%[hp]/*} IFS=
	# shellcheck disable=SC2206 # %h and %p stand for each node's own
	local files=($pattern)

	echo "== flowfs: job $SLURM_JOB_ID $1"
	# The heading has said how the command ended. Without empty lines the rest fits a screen.
	flowfs report "${files[@]}" |
		sed '/^Operation  /,$d; /^$/d; /^Failed: /,/^[^ ]/{/^Failed: /d; /^ /d}'
	echo "For the tables: flowfs report $pattern"
}

# Slurm itself tells every step when it ends a job, and kills this shell KillWait later.
# A signal to a running job's shell, as from --signal=B:USR1, would go no further.
# shellcheck disable=SC2317 # the traps call it
on_signal() {
	local state kill_wait

	interrupted=true
	state=$(squeue --noheader --states=all --jobs="$SLURM_JOB_ID" --format=%T)
	if [[ $1 != TERM || $state == RUNNING || $state == SIGNALING ]]; then
		scancel --signal="$1" "$SLURM_JOB_ID"
	elif [[ ! $last_call ]]; then
		kill_wait=$(scontrol show config | awk '$1 == "KillWait" { print $3 }')
		last_call=$((SECONDS + ${kill_wait:-30} * 3 / 4))
	fi
}

last_call=
for signal in HUP INT QUIT USR1 USR2 ALRM TERM URG XCPU; do
	# shellcheck disable=SC2064 # each trap has its own signal
	trap "on_signal $signal" $signal
done

# In the background, since bash runs no trap while it waits for a command in the foreground.
srun flowfs run "${defaults[@]}" "${ours[@]}" "$@" <&0 &
srun=$!
interrupted=true
while $interrupted; do
	interrupted=false
	while [[ $last_call ]] && kill -0 $srun 2>/dev/null; do
		if ((SECONDS >= last_call)); then
			report "is about to be killed, and its command has not ended"
			traces=
			break
		fi
		sleep 0.2
	done
	wait $srun
	status=$?
done
report "ended with status $status"
exit "$status"
