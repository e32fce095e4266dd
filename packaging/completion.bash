# shellcheck shell=bash
# Completion for unspool. Commands and options are taken from its own help.

_unspool_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_unspool() {
	local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]} i
	if ((COMP_CWORD == 1)); then
		_unspool_offer "$("$1" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')
			--help --version" "$word"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$word")
		return
	done
	# Bash makes a word of the "=" in --hold=ptrace.
	[[ $word != = ]] || word=
	[[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}
	case $option in
	-p | --pid) _unspool_offer "$(cd /proc && echo [0-9]*)" "$word" ;;
	--hold) _unspool_offer 'auto preempt ptrace none' "$word" ;;
	--by) _unspool_offer 'function line' "$word" ;;
	--sort) _unspool_offer 'self total' "$word" ;;
	--format) _unspool_offer 'pprof folded svg html speedscope firefox' "$word" ;;
	--language) _unspool_offer 'native kernel jit python ruby lua beam' "$word" ;;
	--unwind) _unspool_offer 'auto dwarf fp' "$word" ;;
	*)
		[[ $word != -* ]] || _unspool_offer "--help $("$1" "${COMP_WORDS[1]}" --help 2>/dev/null |
			sed -n 's/^  \(-., \|    \)\(--[a-z-]*\).*/\2/p')" "$word"
		;;
	esac
}

complete -o default -F _unspool unspool
