# Writes a page for each call, and yonder(7), from what headers.awk has collected.

function refer(name) {
	if (name != this_call && !index(references " ", " " name "(3) "))
		references = references " " name "(3)"
}

# A comment's words: @argument is italic; calls, constants and errors are bold.
function mark_up(text,    roff, word, name) {
	while (match(text, /@[a-z_]+|yd_[a-z0-9_]+\(\)|YD_[A-Z0-9_]+|-E[A-Z][A-Z0-9]+|docs\/[a-z-]+\.md/)) {
		word = substr(text, RSTART, RLENGTH)
		roff = roff escape(substr(text, 1, RSTART - 1))
		text = substr(text, RSTART + RLENGTH)
		name = substr(word, 1, length(word) - 2)
		if (word ~ /^@/) {
			roff = roff italic(substr(word, 2))
		} else if (word ~ /^docs/) {
			roff = roff italic("share/doc/yonder" substr(word, 5))
		} else if (word !~ /^yd_/) {
			roff = roff bold(literal(word))
		} else if (name in prototype) {
			roff = roff bold(name) "()"
			refer(name)
		} else {
			die("a comment names " word ", which no header declares")
		}
	}
	return roff escape(text)
}

function end_block() {
	if (block_tag != "")
		item(mark_up(block_tag), mark_up(block_text))
	else if (block_text != "")
		paragraph(mark_up(block_text))
	block_tag = block_text = ""
}

# A comment has paragraphs; lists, whose lines begin with an error or a constant and follow a colon,
# a comma or "or"; and headings, which stand over indented lines.
function prose(text,    lines, count, i, line, may_list) {
	count = split(text, lines, "\n")
	for (i = 1; i <= count; i++) {
		line = lines[i]
		may_list = block_tag != "" || block_text ~ /([:,]| or)$/
		if (line == "") {
			end_block()
		} else if (may_list && line ~ /^(-E[A-Z0-9]+|YD_[A-Z_]+) /) {
			end_block()
			block_tag = substr(line, 1, index(line, " ") - 1)
			block_text = substr(line, index(line, " "))
		} else if (block_text == "" && line !~ /^ / && lines[i + 1] ~ /^  /) {
			request(".SS " escape(line))
		} else {
			if (block_tag != "" && line !~ /^ /)
				end_block()
			block_text = block_text " " line
		}
	}
	end_block()
}

function library_of(header) {
	return header ~ /forward/ ? "yonder-forward" : "yonder"
}

function show_prototype(declaration,    at, parameters, count, i, line, width, roff) {
	at = index(declaration, "(")
	count = split(substr(declaration, at + 1, length(declaration) - at - 2), parameters, ", ")
	line = bold(substr(declaration, 1, at))
	width = at
	for (i = 1; i <= count; i++) {
		if (i > 1 && width + length(parameters[i]) > 66) {
			text_line(line)
			line = "       "
			width = 7
		}
		roff = bold(parameters[i])
		if (match(parameters[i], /[ *][a-z0-9_]+(\[|$)/)) {
			at = index(parameters[i] "[", "[")
			roff = bold(substr(parameters[i], 1, RSTART)) \
			       italic(substr(parameters[i], RSTART + 1, at - RSTART - 1)) \
			       substr(parameters[i], at)
		}
		line = line (i > 1 ? " " : "") roff bold(i < count ? "," : ");")
		width += length(parameters[i]) + 2
	}
	text_line(line)
}

function need(type,    i) {
	if (!(type in type_text) || type in needed)
		return
	needed[type] = 1
	needed_in_order[++needed_count] = type
	for (i = 1; i <= member_count[type]; i++)
		need_types_of(type, member[type, i] " " member_text[type, i])
	if (type ~ /_options$/) {
		need("YD_OPTIONS")
		need("YD_INIT")
	}
}

# C does not say which enum a set of bits is made of, so the names do: "unsigned access" is an
# enum yd_access, and the "unsigned flags" of yd_post_read() an enum yd_post_flags.
function need_types_of(owner, code,    word, parts, count, i) {
	while (match(code, /(struct|enum|unsigned) [a-z0-9_]+|YD_[A-Z0-9_]+/)) {
		word = substr(code, RSTART, RLENGTH)
		code = substr(code, RSTART + RLENGTH)
		if (!sub(/^unsigned /, "", word)) {
			need(word)
			continue
		}
		need("enum yd_" word)
		count = split(owner, parts, "_")
		for (i = 2; i <= count; i++)
			need("enum yd_" parts[i] "_" word)
	}
}

function show_type(type,    i) {
	request(".SS " type)
	prose(type_text[type])
	for (i = 1; i <= member_count[type]; i++) {
		if (i == 2)
			request(".PD 0")
		request(".TP 4")
		text_line(bold(literal(member[type, i])))
		fill(mark_up(replace(member_text[type, i], "\n", " ")))
	}
	if (i > 2)
		request(".PD")
}

# The macros that a text names, if they have a comment of their own.
function need_macros_of(text,    word) {
	while (match(text, /YD_[A-Z0-9_]+/)) {
		word = substr(text, RSTART, RLENGTH)
		text = substr(text, RSTART + RLENGTH)
		if (word in type_text && type_text[word] != "")
			need(word)
	}
}

function show_types(name,    i) {
	split("", needed)
	needed_count = 0
	need_types_of(name, prototype[name])
	need_macros_of(manual[name])
	if (needed_count)
		request(".SH TYPES")
	for (i = 1; i <= needed_count; i++)
		show_type(needed_in_order[i])
}

function lists_errors(group) {
	return group_text[group] ~ /\n-E[A-Z0-9]+ /
}

# The errors that a group lists hold for the rest of its header.
function show_shared_errors(name,    group, shown) {
	for (group = 1; group <= group_of[name]; group++) {
		if (group_header[group] != header_of[name] || !lists_errors(group))
			continue
		if (!shown++)
			request(".SH ERRORS")
		prose(group_text[group])
	}
}

function show_result(name, text,    explainer) {
	explainer = library_of(header_of[name]) == "yonder" ? "yd_last_error()" : "yd_forward_last_error()"
	if (text == "" && prototype[name] !~ /^int /)
		return
	request(".SH RETURN VALUE")
	prose(text)
	if (prototype[name] ~ /^int /)
		prose((text == "" ? "0, or a negative errno." : "Any failure is a negative errno.") \
		      " " explainer " gives its cause.")
}

function show_notes(name,    group, text) {
	group = group_of[name]
	if (header_of[name] != headers[1])
		text = intro[header_of[name]] "\n"
	if (group_title[group] ~ /;|, which/) # a title that states a rule
		text = text group_title[group] ".\n\n"
	if (!lists_errors(group))
		text = text group_text[group]
	request(".SH NOTES")
	prose(text)
	paragraph(bold("yonder") "(7) has the rules that hold for every call.")
}

function call_page(name,    at, library) {
	this_call = name
	references = ""
	library = library_of(header_of[name])
	at = index("\n" manual[name] "\nReturn: ", "\nReturn: ")
	begin_page(name, 3, replace(summary[name], "@", ""))
	request(".SH SYNOPSIS")
	request(".nf")
	text_line(bold("#include <" (library == "yonder" ? "yonder.h" : header_of[name]) ">"))
	request(".PP")
	show_prototype(prototype[name])
	request(".fi")
	paragraph("Build with " bold(literal("pkg-config --cflags --libs " library)) ".")
	request(".SH DESCRIPTION")
	prose(toupper(substr(summary[name], 1, 1)) substr(summary[name], 2) ".\n\n" \
	      substr(manual[name], 1, at - 1))
	show_types(name)
	show_result(name, substr(manual[name], at + length("Return: ")))
	show_shared_errors(name)
	show_notes(name)
	see_also(references " yonder(7)")
}

function list_calls(header,    i, name, group) {
	group = -1
	for (i = 1; i <= call_count; i++) {
		name = calls[i]
		if (header_of[name] != header)
			continue
		if (group_of[name] != group) {
			group = group_of[name]
			request(".SS " (group ? escape(group_title[group]) : "Functions"))
			prose(group_text[group])
		}
		item(bold(name) "(3)", mark_up(summary[name]))
	}
}

function list_limits(header,    names, count, i) {
	count = split(limits[header], names, " ")
	if (count)
		request(".SS Limits")
	for (i = 1; i <= count; i++)
		item(bold(member[names[i], 1]), mark_up(member_text[names[i], 1]))
}

function overview_page(    i) {
	begin_page("yonder", 7, description)
	request(".SH SYNOPSIS")
	text_line(bold("#include <yonder.h>"))
	paragraph(bold(literal("cc program.c $(pkg-config --cflags --libs yonder)")))
	for (i = 1; i <= header_count; i++) {
		request(i == 1 ? ".SH DESCRIPTION" : ".SH <" headers[i] ">")
		prose(intro[headers[i]])
		list_calls(headers[i])
		list_limits(headers[i])
	}
	see_also("yonder(1)")
}

END {
	if (failed)
		exit 1
	for (call = 1; call <= call_count; call++)
		call_page(calls[call])
	overview_page()
}
