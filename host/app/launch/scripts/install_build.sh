#!/bin/sh
# Receives a build on standard input and installs it in ~/FOLDER/BUILD. installer.c sends this
# script over ssh, and is the other side of the dialogue.
#
# Usage: install_build.sh MARKER FOLDER BUILD
#
# Every reply starts with MARKER, which tells it apart from the output of login scripts.
#   script:    ready
#   installer: SHA256 BYTES NAME     (once for each file)
#   script:    have, or want         (after "want", the installer sends the file's bytes)
#   installer: end
#   script:    done
#
# Files are stored by hash in files/ and hard-linked into each build, so a large library such as
# NCCL is sent only once.
set -eu

marker=$1 folder=$HOME/$2 build=$3
builds_to_keep=3

reply() {
    echo "$marker$1"
}

# has_hash FILE SHA256
has_hash() {
    [ "$(sha256sum "$1" 2>/dev/null | cut -c-64)" = "$2" ]
}

mkdir -p "$folder/files"
cd "$folder"
# Hosts that share a home folder take turns.
exec 9>lock
flock 9
rm -rf new
mkdir -p new/lib
trap 'rm -rf new' EXIT

reply ready
while read -r hash bytes name && [ "$hash" != end ]; do
    if has_hash "files/$hash" "$hash"; then
        reply have
    else
        reply want
        head -c "$bytes" >new/part
        if ! has_hash new/part "$hash"; then
            echo "$name was damaged in transit" >&2
            exit 4
        fi
        chmod 755 new/part
        mv new/part "files/$hash"
    fi
    ln -f "files/$hash" "new/$name"
done
[ "$hash" = end ] || exit 1

# The build gets its final name only after it has run on this host and is on disk.
LD_LIBRARY_PATH=$PWD/new/lib new/thorring --version >/dev/null
sync -f .
rm -rf "$build"
mv new "$build"
touch "$build"

# Remove the older builds, and then the files that no build links to.
# shellcheck disable=SC2012 # A build is named by its version and hash, with no special characters.
ls -dt [0-9]*/ | tail -n +$((builds_to_keep + 1)) | xargs rm -rf
find files -type f -links 1 -delete
reply 'done'
