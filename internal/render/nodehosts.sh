#!/bin/sh
# Keeps one marked block in a node's hosts file.
# Usage: sync.sh NAME HOSTS_FILE ENTRIES_FILE [once]
set -u
name=$1 hosts=$2 entries=$3
begin="# BEGIN fleetloop NodeHosts $name"
end="# END fleetloop NodeHosts $name"
cr=$(printf '\r')
nl='
'

# Sets $new to the file as it should be. Lines after a BEGIN with no END are
# someone else's, and stay. The block goes before an unterminated last line, so
# that removing it restores the file byte for byte.
compose() {
	new='' held='' inside=''
	while IFS= read -r line || [ "${line%"$cr"}" = "$end" ]; do
		case ${line%"$cr"} in
		"$begin") new=$new$held held='' inside=yes ;;
		"$end") [ -z "$inside" ] || new=$new$block block='' held='' inside='' ;;
		*) if [ -n "$inside" ]; then held=$held$line$nl; else new=$new$line$nl; fi ;;
		esac
	done <"$hosts" || return 1
	new=$new$held$block$line
	[ -n "$new" ] || new=$nl
}

# The file is a bind mount, so it is written in place. It is never truncated
# first, and blank lines cover the old tail until it is cut off.
write() {
	size=$(printf %s "$new" | wc -c)
	spare=$(($(wc -c <"$hosts") - size))
	while [ "$spare" -gt 0 ]; do
		new=$new$nl spare=$((spare - 1))
	done
	printf %s "$new" 1<>"$hosts" && truncate -s "$size" "$hosts" && echo "updated the block in $hosts"
}

sync() {
	flock 9 || return 1 # other NodeHosts write the same file
	block=$(cat "$entries") || return 1
	[ -z "$block" ] || block=$begin$nl$block$nl$end$nl
	compose || return 1
	printf %s "$new" | cmp -s - "$hosts" || write
}

stop=''
trap 'stop=yes' TERM INT
while [ -z "$stop" ]; do
	# After a rename on the node this mount is of the old file. A restart mounts the new one.
	if [ "$(stat -c %h "$hosts")" = 0 ]; then
		echo "$hosts was replaced; restarting to mount it again"
		exit 1
	fi
	sync 9<"$hosts" || exit 1
	[ "${4:-}" != once ] || exit 0
	sleep 5 &
	wait $!
done
exit 0
