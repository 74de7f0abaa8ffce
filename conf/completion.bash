# Bash completion for flowfs. Commands and options come from --help, so they suit the binary in use.

_flowfs_words() {
	local program=${1/#\~/$HOME} current=$2 previous=$3 command=${COMP_WORDS[1]}

	if ((COMP_CWORD == 1)); then
		"$program" --help | sed -n 's/^  flowfs \([a-z]*\).*/\1/p'
		echo --help --version
		return
	fi
	case $previous in
	--cache) echo none paths kernel writeback ;;
	--libraries) echo all none mpiio hdf5 pnetcdf ;;
	--engine) echo auto uring sync ;;
	--transport) echo auto device ring ;;
	--namespace) echo auto private host prefer-private ;;
	--on-timeout) echo fail warn abort ;;
	--sort)
		echo time bytes requests
		[[ $command != runs ]] || echo started label job status hosts ranks length_ns \
			bytes_written bytes_read write_bytes_per_s read_bytes_per_s meta_per_s timeout_count
		;;
	--format) echo perfetto dftracer csv fio anonymous aliases ;;
	--categories) echo default all data sync file meta dir xattr lock app cpu sched vm store ;;
	*)
		if [[ $current == -* ]]; then
			"$program" help "$command" | sed -n 's/^  \(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p'
			echo --help
		elif [[ $command == trace ]] && ((COMP_CWORD == 2)); then
			echo start stop
		fi
		;;
	esac
}

# With no reply, bash completes file names.
_flowfs() {
	local i previous=$3

	COMPREPLY=()
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if [[ ${COMP_WORDS[1]} =~ ^(run|span)$ ]] && ((i + 1 == COMP_CWORD)); then
			mapfile -t COMPREPLY < <(compgen -c -- "$2")
		fi
		return 0
	done
	# Bash makes three words of --cache=none.
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
	mapfile -t COMPREPLY < <(compgen -W "$(_flowfs_words "$1" "$2" "$previous" 2>/dev/null)" -- "$2")
}

complete -o default -F _flowfs flowfs
