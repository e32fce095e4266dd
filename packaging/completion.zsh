#compdef unspool
# Commands and options are taken from unspool's own help.

local program=$words[1]
local -a entries
local -i dashes=$words[(i)--]

if (( CURRENT == 2 )); then
	entries=(${(f)"$($program --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\)  */\1:/p')"})
	_describe command entries
elif (( dashes < CURRENT )); then
	shift $dashes words
	(( CURRENT -= dashes ))
	_normal
else
	local option=$words[CURRENT-1]
	[[ $PREFIX == --*=* ]] && option=${PREFIX%%=*} && compset -P '*='
	case $option in
	(-p|--pid) _pids ;;
	(--hold) compadd auto preempt ptrace none ;;
	(--by) compadd function line ;;
	(--sort) compadd self total ;;
	(--format) compadd pprof folded svg html speedscope firefox ;;
	(--language) compadd native kernel jit python ruby lua beam ;;
	(--unwind) compadd auto dwarf fp ;;
	(*)
		if [[ $PREFIX == -* ]]; then
			entries=(${(f)"$($program $words[2] --help 2>/dev/null | sed -n \
				's/^  \(-., \|    \)\(--[a-z-]*\)\( [^ ]\+\)\? */\2:/p')"})
			_describe option entries
		else
			_files
		fi
		;;
	esac
fi
