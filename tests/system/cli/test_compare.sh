#!/bin/bash
# bench/compare reads each program's figure and does its sums right. No test here checks a speed.
# shellcheck source=tests/support/cli.sh
source "$(dirname "$0")/../../support/cli.sh"

bench=$top/bench

# with_compare CODE ARGUMENT...: runs Python code that sees the names in bench/compare.
with_compare() {
	/usr/bin/python3 -c "import runpy, sys
globals().update(runpy.run_path(sys.argv.pop(1)))
try:
    $1
except Failure as failure:
    sys.exit(str(failure))" "$bench/compare" "${@:2}"
}

# parse PROGRAM SIZE LINE...
parse() {
	printf '%s\n' "${@:3}" | with_compare "print('%g' % parse_$1(sys.stdin.read(), $2))"
}

each_program_is_read() {
	local ucx=iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
	local fabric='bytes #sent #ack total time MB/sec usec/xfer Mxfers/sec'
	local lat=' #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec]'
	local bw=' #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]'

	equal "$(parse yonder 8 '{"p50_us": 0.2, "ops_per_s": 4000000.0, "bytes_per_s": 3.0}')" 0.25
	equal "$(parse ucx 1048576 $ucx ' 200,99.0,111.1,125.0,9000.00,8000.00,9000,8000')" 125
	equal "$(parse libfabric 8 "$fabric" '8 1k =1k 15k 0.00s 9.25 0.86 1.16')" 0.86
	equal "$(parse perftest 8 "$lat" ' 8 1000 1.46 20.36 1.50 1.57 0.78' ---)" 1.57
	equal "$(parse perftest 1048576 "$bw" ' 1048576 100 9000.00 8000.00 0.008' ---)" 125
	equal "$(parse qperf 8 tcp_lat: '    latency  =  14090 ns' quit:)" 14.09
	equal "$(parse qperf 1000000 tcp_bw: '    bw  =  4000000000 bytes/sec')" 250
	equal "$(parse yonder 8 '{"ops_per_s": 200.0}')" 5000
	complains 1 'no figure' parse ucx 8 $ucx 'UCX ERROR no route'
	complains 1 'no figure' parse yonder 8 '{"ops_per_s": 0.0}'
	complains 1 'no figure' parse qperf 8 '    latency  =  14 us'
}

# samples TITLE SIZE UNIT SUBJECT MICROSECONDS...
samples() {
	local us
	for us in "${@:5}"; do
		echo "$1 $2 $3 $4 $us"
	done
}

# report FUNCTION [ARGUMENT]: prints what that function makes of samples.txt.
report() {
	with_compare "print($1([Sample(row, who, in_unit(float(us), int(size), unit), unit, '', int(size))
		for row, size, unit, who, us in map(str.split, sys.stdin)], ${2-}))" <samples.txt
}

ratios_are_of_medians_and_the_fastest_peer() {
	{
		samples a 8 us yonder 100 2 1
		samples a 8 us old 1 30 20
		samples a 8 us new 16 9 17
		samples b 1000000 GB/s yonder 900 100 300 50
		samples b 1000000 GB/s old 100
		samples b 1000000 GB/s new 400
	} >samples.txt
	equal "$(report table summary=True | tail -n +3)" '| a | 2 us | 16 us | new | 8 |
| b | 5 GB/s | 10 GB/s | old | 0.5 |

Geometric mean of 2 ratios: **2.00**. Lowest: 0.50.'
}

other_units_and_several_peers() {
	{
		samples a 8 us yonder 1 && samples a 8 us tcp 10 && samples a 8 us udp 5
		samples b 8 us yonder 3000 && samples b 8 us disk 2000
		samples c 8 M/s yonder 0.02 && samples c 8 M/s peer 5
		samples d 8 k/s yonder 8 && samples d 8 k/s disk 80
		samples e 8 ms yonder 81234
	} >samples.txt
	equal "$(report table | tail -n +3)" '| a | 1 us | 10 us | tcp | 10 |
| a | 1 us | 5 us | udp | 5 |
| b | 3000 us | 2000 us | disk | 0.667 |
| c | 50 M/s | 0.2 M/s | peer | 250 |
| d | 125 k/s | 12.5 k/s | disk | 10 |
| e | 81.2 ms | | | |'
}

a_cliff_is_scaled_by_length() {
	{
		samples a 100 us yonder 1 && samples b 400 us yonder 3
		samples c 500 us yonder 7.5 && samples d 1000 us yonder 16
	} >samples.txt
	matches "$(report largest_cliff)" ': 2.00, at c.$'
}

the_plot_has_each_line() {
	{
		samples a 8 GB/s yonder 0.004 && samples a 8 GB/s peer 0.008
		samples a 1000 GB/s yonder 0.1 && samples a 1000 GB/s peer 0.2
	} >samples.txt
	equal "$(report plot_script | grep -E '^([0-9]|e$)' | xargs)" '8 2 1000 10 e 8 1 1000 5 e'
	matches "$(report plot_script | gnuplot)" '>peer<'
}

compare() {
	BENCH_OUT=$PWD BENCH_UCX=${BENCH_UCX-} BENCH_ROUNDS=${BENCH_ROUNDS-2} \
		BENCH_SECONDS=${BENCH_SECONDS-0.01} "$bench/compare" "$@"
}

a_short_run() {
	complains 1 'not one of: own' compare fast
	BENCH_ROUNDS=0 complains 1 BENCH_ROUNDS compare limits
	BENCH_SECONDS=0.0 complains 1 BENCH_SECONDS compare limits
	if (($(nproc) < 2)); then
		complains 1 'two CPUs' compare limits
		return
	fi
	BENCH_UCX=missing complains 1 'not a program' compare ucx
	YONDER_BENCH_PYTHON=missing complains 1 'not a program' compare python
	BENCH_ROWS='^write, 1 MiB, shm' compare ucx limits >report
	matches "$(<report)" '^\| write, 1 MiB, shm \| [0-9.]+ GB/s \| [0-9.]+ GB/s \| UCX [0-9]'
	equal "$(jq -r .subject limits.jsonl | xargs)" 'yonder memcpy yonder memcpy'
	BENCH_ROUNDS=1 BENCH_ROWS='^(write, 4 KiB x 64|echo, 64 B), shm' compare own >report
	matches "$(<report)" '^\| write, 4 KiB x 64, shm \| [0-9.e+]+ us \| [0-9.e+]+ us \| UCX [0-9]'
	equal "$(jq -r .row own.jsonl | sort | uniq -c | xargs)" '2 echo, 64 B 2 write, 4 KiB x 64'
	YONDER_BUILD=$PWD complains 1 "no figure from 'yonder' in the row 'write latency" quietly_compare
}

vectors_are_written_and_verified() {
	yonder_vector --size 1M --scattered | json '.op == "writev" and .operations > 0'
	yonder_vector --size 1M | json '.op == "write" and .size == 1048576'
	complains 2 'multiple of 16K' yonder_vector --size 1K
}

yonder_vector() {
	"$YONDER_BUILD/yonder-benchmarks" vector --seconds 0.01 "$@"
}

quietly_compare() {
	compare limits >/dev/null
}

once each_program_is_read ratios_are_of_medians_and_the_fastest_peer other_units_and_several_peers \
	a_cliff_is_scaled_by_length the_plot_has_each_line a_short_run
on_both_links vectors_are_written_and_verified
