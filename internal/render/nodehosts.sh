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

# Sets $old to the file and $new to what it should be. Lines after a BEGIN with no
# END stay, unless they are our entries. The block goes before an unterminated
# last line, so that removing it restores the file byte for byte.
compose() {
	old='' new='' held='' inside='' todo=$block
	while IFS= read -r line || [ "${line%"$cr"}" = "$end" ]; do
		old=$old$line$nl
		case ${line%"$cr"} in
		"$begin") new=$new$held held='' inside=yes ;;
		"$end") [ -z "$inside" ] || new=$new$todo todo='' held='' inside='' ;;
		*) if [ -z "$inside" ]; then new=$new$line$nl; else
			case $block in *"$nl$line$nl"*) ;; *) held=$held$line$nl ;; esac
		fi ;;
		esac
	done <"$hosts" || return 1
	old=$old$line new=$new$held$todo$line
	[ -n "$new" ] || new=$nl
}

# The file is a bind mount, so it is written in place. It is never truncated
# first, and blank lines cover the old tail until it is cut off.
rewrite() {
	size=$(printf %s "$new" | wc -c)
	spare=$(($(wc -c <"$hosts") - size))
	[ "$spare" -gt 0 ] || { printf %s "$new" 1<>"$hosts"; return; }
	while [ "$spare" -gt 0 ]; do
		new=$new$nl spare=$((spare - 1))
	done
	printf %s "$new" 1<>"$hosts" && truncate -s "$size" "$hosts"
}

update() {
	# Other NodeHosts write the same file. Some builds of busybox lack flock.
	if command -v flock >/dev/null; then flock 9 || return 1; fi
	block=$(cat "$entries") || return 1
	[ -z "$block" ] || block=$begin$nl$block$nl$end$nl
	compose || return 1
	[ "$new" != "$old" ] || return 0
	if [ "$new" = "$old$block" ]; then printf %s "$block" >>"$hosts"; else rewrite; fi && echo "updated the block in $hosts"
}

stop='' seen=never
trap 'stop=yes' TERM INT
while [ -z "$stop" ]; do
	# After a rename on the node this mount is of the old file. A restart mounts the new one.
	if [ "$(stat -c %h "$hosts")" = 0 ]; then
		echo "$hosts was replaced; restarting to mount it again"
		exit 1
	fi
	now=$(md5sum "$hosts" "$entries")
	if [ "$now" != "$seen" ]; then
		update 9<"$hosts" || exit 1
		# What it was before the update may come back, and must then be updated again.
		if [ "$new" = "$old" ]; then seen=$now; else seen=never; fi
	fi
	[ "${4:-}" != once ] || exit 0
	sleep 5 &
	wait $!
done
exit 0
