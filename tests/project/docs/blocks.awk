# Extracts a page's fenced blocks into the current directory; see docs/internals/testing.md.
#
#   run.sh      the blocks that are run, in order, for run-page
#   parse.sh    the other shell blocks
#   NAME.c      a block that begins with /* NAME.c */
#   LINE.part   any other C, as the body of a function
#   LINE.py     a Python block, which is a whole program
#   LINE.shown  the output in a console block
#   commands    every line of shell, after its place and a tab

function complain(why) {
	print FILENAME ":" start ": " why
}

function add_command(line,    words) {
	words = (continues ? "" : FILENAME ":" FNR "\t") line
	continues = sub(/\\$/, " ", words)
	printf "%s%s", words, (continues ? "" : "\n") >"commands"
	if (excused)
		print line >"parse.sh"
	else if (line ~ /[^&]&( +#.*)?$/)
		script = script "note_listeners\n" line "\nawait_listener\n"
	else
		script = script line "\n"
}

function end_shell() {
	printf "block=%s\n%s", start, given >"run.sh"
	if (language == "sh") {
		printf "%s", script >"run.sh"
		return
	}
	printf "%s", shown >(start ".shown")
	printf "set +e\n{\n%s} >%s.printed 2>&1\nset -e\n", script, start >"run.sh"
	print "compare " start, numbers_vary >"run.sh"
}

function end_python() {
	printf "%s", script >(start ".py")
	if (excused)
		printf "block=%s\npython3 -m py_compile %s.py\n", start, start >"run.sh"
	else
		printf "block=%s\n%spython3 -W error %s.py\n", start, given, start >"run.sh"
}

function end_c(    words, name) {
	split(script, words, " ")
	if (script ~ /^\/\* [a-z_]+\.c \*\/\n/) {
		name = words[2]
		programs[name] = start
		printf "%s", script >name
	} else if (excused) {
		printf "void part(void)\n{\n%s#line %d \"%s\"\n%s}\n", given, start + 1, FILENAME,
		       script >(start ".part")
	} else {
		complain("C that is neither a named program nor marked 'not run'")
	}
}

!start && /^<!-- .* -->$/ {
	mark = substr($0, 6, length($0) - 9)
	if (mark ~ /^not run: [^ ]/)
		excused = 1
	else if (sub(/^given: /, "", mark))
		given = given mark "\n"
	else if (mark == "numbers vary")
		numbers_vary = 1
	else
		print FILENAME ":" FNR ": unknown mark"
	next
}

!start && /^ *```/ {
	start = FNR
	language = substr($1, 4)
	if (language !~ /^(sh|console|c|python|text|yaml|cmake|ini|json)$/)
		complain("a block must name a known language")
	next
}

start && /^ *```$/ {
	if (language == "c") {
		end_c()
	} else if (language == "python") {
		end_python()
	} else if (language ~ /^(sh|console)$/ && !excused) {
		end_shell()
		all_run = all_run script
	}
	start = 0
}

!start {
	excused = numbers_vary = 0
	given = script = shown = ""
	next
}

language == "c" || language == "python" {
	script = script $0 "\n"
}

language == "sh" || (language == "console" && (continues || sub(/^\$ /, ""))) {
	add_command($0)
	next
}

language == "console" {
	shown = shown $0 "\n"
}

END {
	if (start)
		complain("the block has no end")
	for (name in programs)
		if (!index(all_run, " " name))
			print FILENAME ":" programs[name] ": no command that is run compiles " name
}
