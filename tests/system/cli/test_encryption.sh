#!/bin/bash
# --encrypt between two hosts, and what stat, doctor and cp say of it.
# shellcheck source=tests/support/encryption.sh
source "$(dirname "$0")/../../support/encryption.sh"

# protected_by NAME OPTION...: at both ends.
protected_by() {
	yonder stat --json "${@:2}" "$url/" |
		json ".protection == \"$1\" and .clients[-1].protection == \"$1\""
}

automatic_server() {
	echo text >file
	serve_far
	protected_by tls
	protected_by tls --encrypt require
	protected_by crc --encrypt off
	YONDER_ENCRYPT=off protected_by crc --encrypt auto
	YONDER_ENCRYPT=off protected_by tls --encrypt require
	matches "$(yonder cp file "$url/")" 'over tcp, encrypted$'
	matches "$(yonder cp --encrypt off file "$url/")" 'over tcp, in clear text with CRC$'
	matches "$(yonder stat "$url/file")" '^protection: tls$'
	matches "$(yonder stat "$url/")" '^  client .*:[0-9]+  tls$'
	yonder stat --json "$url/file" | json '.protection == "tls"'
	misused 'require' ls --encrypt on "$url/"
}

server_that_requires() {
	serve_far --encrypt require
	protected_by tls
	refused 'encryption' ls --encrypt off "$url/"
	diagnose 0 --encrypt require "$address"
	found '^ok +encryption +required' '^ok +protection +tls'
	diagnose 1 --encrypt off "$address"
	found '^warn +encryption +off, as --encrypt' '^FAIL +protection +the server requires'
}

server_without() {
	YONDER_CRC=off serve_far --encrypt off
	protected_by crc
	YONDER_CRC=off protected_by none
	refused 'encryption off' ls --encrypt require "$url/"
	diagnose 0 "$address"
	found '^warn +protection +crc: clear text between hosts'
	YONDER_ENCRYPT=require diagnose 1 "$address"
	found '^FAIL +protection +the server has encryption off.*YONDER_ENCRYPT requires'
}

remote_shell() {
	local far_yonder=$PWD/a=b

	ln -s "$YONDER" "$far_yonder"
	copies_both_ways '.protection == "tls"'
	FAR_SETTING=YONDER_ENCRYPT=off copies_both_ways '.protection == "crc"'
	FAR_SETTING=YONDER_ENCRYPT=off YONDER_ENCRYPT=require copies_both_ways '.protection == "tls"'
	FAR_SETTING=YONDER_ENCRYPT=require copies_both_ways '.protection == "crc"' --encrypt off
}

openssl_without_algorithms() {
	printf '%s\n' 'openssl_conf = init' '[init]' 'providers = providers' '[providers]' \
		'null = null' '[null]' 'activate = 1' >openssl.cnf
	OPENSSL_CONF=$PWD/openssl.cnf diagnose 1
	found '^FAIL +encryption +auto, but OpenSSL'
}

# bench starts its own peer or server.
loopback() {
	local op

	start "$YONDER" serve dir --listen 127.0.0.1:0 --link tcp
	url=yonder://$address
	protected_by none
	protected_by tls --encrypt require
	for op in write flush; do
		quietly yonder bench --op $op --link tcp --encrypt require --seconds 0.01
	done
}

once automatic_server server_that_requires server_without remote_shell \
	openssl_without_algorithms loopback
