# Collects the samples of a section, for table.awk or plot.awk. Each line has these fields:
# title, size, unit, target, contender, microseconds for each operation.
# The first contender of a row is ours.

BEGIN {
	FS = "\t"
}

!(($1, $2) in row_of) {
	row_of[$1, $2] = ++rows
	title[rows] = $1
	size[rows] = $2
	unit[rows] = $3
	target[rows] = $4
}

{
	add_sample(row_of[$1, $2], $5, $6 + 0)
}

# Keeps each contender's samples in order.
function add_sample(row, who, us,    at)
{
	if (!((row, who) in taken))
		name[row, ++contenders[row]] = who
	for (at = ++taken[row, who]; at > 1 && sample[row, who, at - 1] > us; at--)
		sample[row, who, at] = sample[row, who, at - 1]
	sample[row, who, at] = us
}

function median(row, rank,    who, n)
{
	who = name[row, rank]
	n = taken[row, who]
	return (sample[row, who, int((n + 1) / 2)] + sample[row, who, int(n / 2) + 1]) / 2
}

function in_unit(row, us)
{
	if (unit[row] == "GB/s")
		return size[row] / us / 1000
	if (unit[row] == "M/s")
		return 1 / us
	if (unit[row] == "ms")
		return us / 1000
	return unit[row] == "k/s" ? 1000 / us : us
}
