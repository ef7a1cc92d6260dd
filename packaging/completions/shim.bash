# bash completion for shim(1)

_shim() {
	local cur=${COMP_WORDS[COMP_CWORD]} flags flag='' i word
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		mapfile -t COMPREPLY < <(compgen -W 'run env wrap doctor version help' -- "$cur")
		return
	fi

	local shared='--policy --offline --tmpfs --dir --shared-tmp --transport --keep-logs --keep-orphans --log'
	case ${COMP_WORDS[1]} in
	run) flags="--wrapper --host --follow --no-wrap --report --report-file --audit $shared" ;;
	wrap) flags=$shared ;;
	env)
		mapfile -t COMPREPLY < <(compgen -W '--fish --github' -- "$cur")
		return
		;;
	doctor)
		[[ $cur == -* ]] && mapfile -t COMPREPLY < <(compgen -W '--json --policy --offline' -- "$cur")
		return
		;;
	*) return ;;
	esac

	# Find the flag that awaits a value, or the word where the command begins.
	# Bash has split "--log=debug" into three words.
	for ((i = 2; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		if [[ -n $flag ]]; then
			[[ $word == = ]] || flag=''
			continue
		fi
		case $word in
		--wrapper | --host | --transport | --dir | --offline | --log | --policy | --report-file | --audit) flag=$word ;;
		--)
			_shim_command $((i + 1))
			return
			;;
		-*) ;;
		*)
			_shim_command "$i"
			return
			;;
		esac
	done

	[[ $cur == = ]] && cur=''
	case $flag in
	--transport) mapfile -t COMPREPLY < <(compgen -W 'abstract path direct' -- "$cur") ;;
	--log) mapfile -t COMPREPLY < <(compgen -W 'trace debug info warn error off' -- "$cur") ;;
	--wrapper) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
	--dir) compopt +o default -o dirnames 2>/dev/null ;;
	'')
		if [[ $cur == -* ]]; then
			mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$cur")
		else
			_shim_command "$COMP_CWORD"
		fi
		;;
	esac
}

# Completes the command line that begins at word $1.
_shim_command() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif (($1 == COMP_CWORD)); then
		mapfile -t COMPREPLY < <(compgen -c -- "${COMP_WORDS[COMP_CWORD]}")
	fi
}

complete -o default -F _shim shim
