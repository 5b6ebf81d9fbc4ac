# Reads the public headers. library.awk makes pages of what this collects:
#
#   headers[1..header_count]     their names; intro[HEADER] is the comment that opens one,
#                                and limits[HEADER] names its YD_*_MAX
#   groups                       a comment "---- Title ----" opens one: group_title[], group_text[]
#   calls[1..call_count]         their names; prototype[], summary[], manual[], header_of[] and
#                                group_of[] are by name
#   types                        by "struct NAME", "enum NAME" or a macro's name: type_text[],
#                                member_count[], member[, N] and member_text[, N]
#
# Texts keep their line ends, without the comment's own marks.

function take_comment(text,    lines, first) {
	sub(/^\n+/, "", text)
	split(text, lines, "\n")
	first = trim(lines[1])
	if (!(header in intro)) {
		intro[header] = text
	} else if (first ~ /^---- .* ----$/) {
		group = ++group_count
		group_header[group] = header
		group_title[group] = substr(first, 6, length(first) - 10)
		group_text[group] = substr(text, length(lines[1]) + 2)
	} else {
		pending = text
	}
}

function take_call(declaration,    name, end) {
	gsub(/[ \t]+/, " ", declaration)
	sub(/^YD_API /, "", declaration)
	match(declaration, /yd_[a-z0-9_]+\(/)
	name = substr(declaration, RSTART, RLENGTH - 1)
	if (index(pending, name "() - ") != 1)
		die("the comment on " name "() must begin with '" name "() - '")
	end = index(pending "\n\n", "\n\n")
	calls[++call_count] = name
	prototype[name] = declaration
	summary[name] = trim(replace(substr(pending, length(name) + 6, end - length(name) - 6), "\n", " "))
	manual[name] = substr(pending, end + 2)
	header_of[name] = header
	group_of[name] = group
	pending = ""
}

function add_type(name) {
	type_text[name] = pending
	pending = ""
}

function add_member(type, code, text,    n) {
	n = ++member_count[type]
	member[type, n] = code
	member_text[type, n] = pending text
	pending = ""
}

function take_members(type, code, text,    parts, count, i) {
	count = type ~ /^enum/ ? split(code, parts, ",") : split(code, parts, "\n")
	for (i = 1; i <= count; i++)
		if (trim(parts[i]) != "")
			add_member(type, trim(parts[i]), text)
}

FNR == 1 {
	header = FILENAME
	sub(/^(.*\/)?include\//, "", header)
	headers[++header_count] = header
	group = 0
}

# The pages show the definitions for C.
in_cplusplus || /^#ifdef __cplusplus$/ {
	in_cplusplus = !/^#(else|endif)/
	next
}

in_comment || /^[ \t]*\/\*/ {
	line = $0
	in_comment = !sub(/ *\*\/$/, "", line)
	sub(/^[ \t]*(\/\*\*?|\*) ?/, "", line)
	comment = comment line "\n"
	if (!in_comment) {
		take_comment(comment)
		comment = ""
	}
	next
}

declaration != "" || /^YD_API / {
	declaration = declaration (declaration == "" ? "" : " ") $0
	if (/;$/) {
		take_call(declaration)
		declaration = ""
	}
	next
}

{
	code = $0
	remark = ""
	if (match(code, /\/\*.*\*\//)) {
		remark = trim(substr(code, RSTART + 2, RLENGTH - 4))
		code = substr(code, 1, RSTART - 1)
	}
	code = trim(code)
}

/^#define YD_/ && $2 != "YD_API" {
	name = $2
	sub(/\(.*/, "", name)
	add_type(name)
	add_member(name, code, remark)
	if (name ~ /_MAX$/)
		limits[header] = limits[header] " " name
}

/^(struct|enum) yd_[a-z0-9_]+ \{/ {
	open_type = $1 " " $2
	add_type(open_type)
	code = substr(code, index(code, "{") + 1)
	if (sub(/\};$/, "", code)) {
		take_members(open_type, code, remark)
		open_type = ""
	}
	next
}

/^\};/ {
	open_type = ""
}

open_type != "" {
	take_members(open_type, code, remark)
}

/^$/ {
	pending = ""
}
