# shellcheck shell=bash disable=SC2154,SC2034 # the variables are those of compare
# The copy section of compare: yonder cp beside rsync and scp, and the memory that it needs.

copy_folder=
copy_daemons=()

stop_copy_daemons() {
	((${#copy_daemons[@]})) || return 0
	kill "${copy_daemons[@]}" 2>/dev/null || true
	wait "${copy_daemons[@]}" || true
	copy_daemons=()
}

end_copies() {
	stop_copy_daemons
	[[ ! $copy_folder ]] || rm -rf "$copy_folder"
	copy_folder=
}

# begin_copies PARENT: sources are made in from/, and copied into to/.
begin_copies() {
	copy_folder=$(mktemp -d "$1/yonder-copy.XXXXXX")
	mkdir "$copy_folder"/{from,to}
	(umask 077 && head -c 32 /dev/urandom | od -An -tx1 | tr -d ' \n' >"$copy_folder/key")
}

# start_copy_daemon COMMAND...: it listens on $port, and has both CPUs, as the client does.
start_copy_daemon() {
	"$@" </dev/null >>"$out/server.log" 2>&1 &
	copy_daemons+=($!)
	until [[ $(ss -Hltn "sport = :$port") ]]; do
		kill -0 $! || die "'$*' did not start; see $out/server.log"
		sleep 0.01
	done
}

start_yonder() {
	yonder_port=$((++port))
	start_copy_daemon "$build/yonder" serve "$copy_folder/to" --listen "127.0.0.1:$port" \
		--key-file "$copy_folder/key"
}

# rsync and sshd take the root of a user namespace for the real one, so they get the user's own ids.
find_real_user() {
	local uid gid
	read -r _ uid _ </proc/self/uid_map
	read -r _ gid _ </proc/self/gid_map
	real_user=$(id -nu "$uid") as_real_user=()
	((uid == 0)) || as_real_user=(unshare --map-user="$uid" --map-group="$gid")
}

start_rsync() {
	local settings=('reverse lookup = no' '[to]' "path = $copy_folder/to" 'read only = no'
		'use chroot = no')
	((${#as_real_user[@]})) || settings+=('uid = 0' 'gid = 0')
	printf '%s\n' "${settings[@]}" >"$copy_folder/rsyncd.conf"
	rsync_port=$((++port))
	start_copy_daemon "${as_real_user[@]}" rsync --daemon --no-detach --address 127.0.0.1 \
		--port "$port" --config "$copy_folder/rsyncd.conf" --log-file /dev/stderr
}

start_sshd() {
	local key=$copy_folder/ssh_key
	ssh-keygen -q -t ed25519 -N '' -f "$key"
	((${#as_real_user[@]})) || mkdir -p /run/sshd
	ssh_port=$((++port))
	echo "[127.0.0.1]:$port $(<"$key.pub")" >"$copy_folder/known_hosts"
	start_copy_daemon "${as_real_user[@]}" "$(command -v sshd)" -D -e -f /dev/null -h "$key" \
		-o "ListenAddress 127.0.0.1:$port" -o "AuthorizedKeysFile $key.pub" \
		-o 'StrictModes no' -o 'PidFile none' -o 'Subsystem sftp internal-sftp'
}

# make_file NAME BYTES
make_file() {
	head -c "$2" /dev/urandom >"$copy_folder/from/$1"
}

# make_tree NAME FILES: of 4 KiB, a thousand to a directory.
make_tree() {
	local index
	for ((index = 0; index < $2 / 1000; index++)); do
		mkdir -p "$copy_folder/from/$1/$index"
		head -c $((1000 * 4096)) /dev/urandom |
			split -b 4096 -d -a 3 - "$copy_folder/from/$1/$index/"
	done
}

# copy_command yonder|rsync|scp NAME: sets command.
copy_command() {
	local from=$copy_folder/from/$2
	case $1 in
	yonder)
		command=("$build/yonder" cp -a --link tcp --key-file "$copy_folder/key" "$from"
			"yonder://127.0.0.1:$yonder_port/")
		;;
	rsync) command=(rsync -aW --fsync "$from" "rsync://127.0.0.1:$rsync_port/to/") ;;
	scp)
		command=("${as_real_user[@]}" scp -Bqpr -F none -P "$ssh_port" -i "$copy_folder/ssh_key"
			-o "UserKnownHostsFile $copy_folder/known_hosts" "$from"
			"$real_user@127.0.0.1:$copy_folder/to/")
		;;
	esac
}

# check_copy NAME: and removes it, so that the next copy starts with nothing left to write back.
check_copy() {
	diff -rq "$copy_folder"/{from,to}/"$1" && rm -r "$copy_folder/to/$1" && sync -f "$copy_folder"
}

# copy yonder|rsync|scp NAME: one copy, timed from the command's start to its end.
copy() {
	local command start end
	copy_command "$@"
	start=${EPOCHREALTIME/./}
	"${bounded[@]}" "${command[@]}" || return
	end=${EPOCHREALTIME/./}
	check_copy "$2" && echo "microseconds $((end - start))"
}

# copy_rows TITLE TARGET MAKER AMOUNT
copy_rows() {
	begin_row "$1" tcp "$4" || return 0
	"$3" data "$4"
	sync -f "$copy_folder"
	race ms "$2" 'yonder=copy yonder data' 'rsync -aW --fsync=copy rsync data'
	if begin_row "$1, beside scp" tcp "$4"; then
		race ms - 'yonder=copy yonder data' 'scp -pr=copy scp data'
	fi
	rm -r "$copy_folder/from/data"
}

# copy_speeds PLACE PARENT TARGET
copy_speeds() {
	begin_copies "$2"
	start_yonder
	start_rsync
	start_sshd
	copy_rows "one file of 1 GiB, $1" "$3" make_file $((1024 * MiB))
	copy_rows "20,000 files of 4 KiB, $1" "$3" make_tree 20000
	end_copies
}

# copy_memory TITLE MAKER AMOUNT: each has a server of its own, since a peak is never forgotten.
copy_memory() {
	local command sender receiver verdict='under 128 MiB'
	begin_row "memory, $1" tcp "$3" || return 0
	begin_copies "${TMPDIR:-/var/tmp}"
	"$2" data "$3"
	start_yonder
	copy_command yonder data
	command time -f %M -o "$copy_folder/peak" "${command[@]}" >"$out/client.log" 2>&1 ||
		failed 'yonder cp'
	sender=$(($(<"$copy_folder/peak") / 1024))
	receiver=$(awk '/^VmHWM/ { print int($2 / 1024) }' "/proc/${copy_daemons[0]}/status")
	check_copy data >"$out/client.log" || failed 'yonder cp'
	((sender < 128 && receiver < 128)) || verdict+=', **missed**'
	echo "| $1 | $sender MiB | $receiver MiB | $verdict |"
	end_copies
}

section_copy() {
	printf '### Copying files\n\n'
	find_real_user
	copy_speeds tmpfs /dev/shm '>=1.5'
	copy_speeds disk "${TMPDIR:-/var/tmp}" -
	table
	printf '\n| Peak resident memory | Sender | Receiver | Target |\n|---|--:|--:|---|\n'
	copy_memory 'one file of 1 GiB' make_file $((1024 * MiB))
	copy_memory 'one file of 10 GiB' make_file $((10240 * MiB))
	copy_memory '200,000 files of 4 KiB' make_tree 200000
}
