#!/bin/sh
# Finds thorring on a remote host and runs it. process.c sends this script over ssh.
#
# Usage: start_remote.sh BUILD_FOLDER PROGRAM ARGUMENT...
#
# The first of these that exists is run:
#   1. the launcher's own build, which `thorring deploy` puts in ~/BUILD_FOLDER;
#   2. PROGRAM, the path of the program on the launcher's machine;
#   3. thorring on the PATH.
deployed=$HOME/$1 program=$2
shift 2

if [ -x "$deployed/thorring" ]; then
    program=$deployed/thorring
    export THORRING_DEPLOYED=1
    export LD_LIBRARY_PATH="$deployed/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
elif [ ! -x "$program" ]; then
    program=thorring
fi
exec "$program" "$@"
