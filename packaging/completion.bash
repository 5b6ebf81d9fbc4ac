# shellcheck shell=bash
# Completion for yonder. Commands, options and their choices are all read from `yonder --help`.

_yonder_offer() {
	mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

# _yonder_options HELP: a line for each option, as in "-l --listen<TAB>PLACEHOLDER<TAB>its text".
_yonder_options() {
	sed -nE '/^Options:/,$ {
		/^  (-., )?--[^ ]+( [^ ]+)?$/ { N; s/\n//; }
		s/^  ((-.), )?(--[a-z0-9-]+)(\[=[^ ]*)?( ([^ ]+))? +(.*)/\2 \3\t\6\t\7/p
	}' <<<"$1"
}

# _yonder_value OPTIONS NAME: the placeholder and text of an option that needs a value.
_yonder_value() {
	local line

	while IFS= read -r line; do
		if [[ " ${line%%$'\t'*} " == *" $2 "* && $line != *$'\t\t'* ]]; then
			echo "${line#*$'\t'}"
			return 0
		fi
	done <<<"$1"
	return 1
}

# _yonder_offer_value WORD VALUE: choices stand as "a|b" or "a, b or c"; else the shell offers files.
_yonder_offer_value() {
	local text list='([a-z]+\|[a-z|]+)|([a-z]+, )+([a-z]+ )?or [a-z]+'

	text=${2// (default)/}
	if [[ $text =~ $list ]]; then
		text=${BASH_REMATCH[0]/ or / }
		_yonder_offer "$1" -W "${text//[,|]/ }"
	fi
}

# _yonder_offer_program WORD PROGRAM: for the command line that run or lock is to start.
_yonder_offer_program() {
	local i

	if [[ -z $2 ]]; then
		_yonder_offer "$1" -c
	elif declare -F _command_offset >/dev/null; then
		for ((i = 2; i < COMP_CWORD; i++)); do
			if [[ ${COMP_WORDS[i]} == "$2" ]]; then
				_command_offset "$i"
				return
			fi
		done
	fi
}

_yonder() {
	local yonder=${1/#\~\//$HOME/} line=${COMP_LINE:0:COMP_POINT}
	local words word commands help usage options value i

	# COMP_WORDS is also split at each = and :, which values and URLs hold.
	read -ra words <<<"$line"
	[[ $line != *[[:space:]] ]] || words+=("")
	word=${words[-1]}
	unset 'words[-1]'
	COMPREPLY=()

	commands=$("$yonder" --help 2>/dev/null | sed -nE '/^Commands:/,/^$/ s/^  ([a-z]+) .*/\1/p')
	if [[ ${#words[@]} == 1 || ${words[*]:1} == help ]]; then
		[[ $word != -* ]] || commands='--help --version'
		_yonder_offer "$word" -W "$commands"
		return 0
	fi
	help=$("$yonder" help "${words[1]}" 2>/dev/null) || return 0
	usage=${help%%$'\n'*}
	options=$(_yonder_options "$help")

	for ((i = 2; i < ${#words[@]}; i++)); do
		if [[ ${words[i]} == -- ]]; then
			[[ $usage != *COMMAND* ]] || _yonder_offer_program "$word" "${words[i + 1]-}"
			return 0
		elif [[ ${words[i]} != -* && $usage == *'[--] COMMAND'* ]]; then
			_yonder_offer_program "$word" "${words[i]}"
			return 0
		elif value=$(_yonder_value "$options" "${words[i]}") && ((++i == ${#words[@]})); then
			_yonder_offer_value "$word" "$value"
			return 0
		fi
	done

	if [[ $word == --*=* ]]; then
		_yonder_offer_value "${word#*=}" "$(_yonder_value "$options" "${word%%=*}")"
	elif [[ $word == -* ]]; then
		_yonder_offer "$word" -W "$(cut -f 1 <<<"$options")"
	elif [[ $usage == *'[--] COMMAND'* ]]; then
		_yonder_offer_program "$word" ""
	fi
	return 0
}

complete -o default -F _yonder yonder
