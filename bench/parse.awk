# Reads one program's output, and prints the mean time of an operation in microseconds.
# Variables: program, a function of programs.sh; size, the bytes in an operation.

function per_operation(per_second)
{
	return per_second > 0 ? 1e6 / per_second : 0
}

program ~ /^(yonder|limit|vector)$/ && sub(/.*"ops_per_s": /, "") {
	us = per_operation($0 + 0)
}

program ~ /^(stream|copy)$/ && $1 == "microseconds" {
	us = $2
}

# The overall message rate has the most digits, and counts each leg of a ping-pong.
program == "ucx" && /^ *[0-9]+,/ && split($0, field, ",") == 8 {
	us = per_operation(field[8] + 0)
}

program == "libfabric" && header ~ /usec\/xfer/ && NF == 8 {
	us = $7
}

program == "perftest" && header ~ /t_avg\[usec\]/ && $1 == size {
	us = $6
}

# Whether it calls them MB or MiB, perftest counts in units of 2^20.
program == "perftest" && header ~ /BW average\[Mi?B\/sec\]/ && $1 == size {
	us = per_operation($4 * 1048576 / size)
}

program == "plain_tcp" && $1 == "latency" && $4 == "ns" {
	us = $3 / 1000
}

program == "plain_tcp" && $1 == "bw" && $4 == "bytes/sec" {
	us = per_operation($3 / size)
}

/usec\/xfer|#bytes/ {
	header = $0
}

END {
	if (us + 0 <= 0)
		exit 1
	printf "%.6g\n", us
}
