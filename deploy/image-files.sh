#!/usr/bin/env bash
# Fills a new folder with all that the image holds: spillway, a shell for --stop-command and
# --start-command, and kubectl to scale with. It takes the rest from the Debian or Ubuntu that it
# runs on, which needs the packages busybox-static, ca-certificates and tzdata.
set -euo pipefail
fail() { echo "image-files.sh: $*" >&2; exit 1; }

[[ $# == 3 ]] || fail "give the binaries and a new folder: image-files.sh SPILLWAY KUBECTL FOLDER"
spillway=$1 kubectl=$2 root=$3
[[ ! -e $root ]] || fail "$root exists. Remove it, or give another folder"
for file in /bin/busybox /etc/ssl/certs/ca-certificates.crt /usr/share/zoneinfo; do
	[[ -e $file ]] || fail "$file is missing. Run: apt-get install busybox-static ca-certificates tzdata"
done
for program in "$spillway" "$kubectl" /bin/busybox; do
	[[ -f $program ]] || fail "$program is no file"
	[[ $(ldd "$program" 2>&1) != *'=>'* ]] || fail "$program needs shared libraries, and the image has none. Give a static build"
done

umask 022
mkdir -p "$root"/{bin,etc/ssl/certs,home/nonroot,usr/local/bin,usr/share}
mkdir -m 1777 "$root/tmp"
install "$spillway" "$root/usr/local/bin/spillway"
install "$kubectl" "$root/usr/local/bin/kubectl"
install /bin/busybox "$root/bin/busybox"
for applet in $(/bin/busybox --list | grep -vx busybox); do
	ln -s busybox "$root/bin/$applet"
done
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
cp -r /usr/share/zoneinfo "$root/usr/share/"
printf '%s\n' root:x:0:0::/:/bin/false nonroot:x:65532:65532::/home/nonroot:/bin/sh >"$root/etc/passwd"
printf '%s\n' root:x:0: nonroot:x:65532: >"$root/etc/group"
