# After samples.awk: prints a Markdown table, and with mean=1 the geometric mean of its ratios.
# A target is ">=N" for our speed over theirs, "<=N" for our time over theirs, or "-".

function figure(row, us,    value)
{
	value = in_unit(row, us)
	return sprintf(value < 999.5 ? "%.3g %s" : "%.0f %s", value, unit[row])
}

function fastest_peer(row,    rank, best)
{
	best = 2
	for (rank = 3; rank <= contenders[row]; rank++)
		if (median(row, rank) < median(row, best))
			best = rank
	return best
}

function verdict(ratio, goal,    bound)
{
	bound = substr(goal, 3)
	if (goal ~ /^>=/)
		return "at least " bound (ratio >= bound + 0 ? "" : ", **missed**")
	if (goal ~ /^<=/)
		return "at most " bound (ratio <= bound + 0 ? "" : ", **missed**")
	return "none"
}

function print_row(row,    peer, ours, theirs, ratio)
{
	peer = fastest_peer(row)
	ours = median(row, 1)
	theirs = median(row, peer)
	ratio = target[row] ~ /^<=/ ? ours / theirs : theirs / ours
	printf "| %s | %s | %s | %s | %.3g%s | %s |\n", title[row], figure(row, ours),
	       figure(row, theirs), name[row, peer], ratio,
	       target[row] ~ /^<=/ ? " of the time" : "", verdict(ratio, target[row])
	return ratio
}

END {
	print "| Row | yonder | Other | Which | Ratio | Target |"
	print "|---|--:|--:|---|--:|---|"
	for (row = 1; row <= rows; row++) {
		ratio = print_row(row)
		if (row == 1 || ratio < lowest)
			lowest = ratio
		log_ratios += log(ratio)
		if (mean)
			log_targets += log(substr(target[row], 3))
	}
	if (mean && rows)
		printf "\nGeometric mean of %d ratios: **%.2f** (of their targets: %.2f). Lowest: %.2f.\n",
		       rows, exp(log_ratios / rows), exp(log_targets / rows), lowest
}
