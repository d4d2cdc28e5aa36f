#!/bin/sh
# Runs a rank under Nsight Systems, for supervise.c, and exits with the status of nsys.
#
# Usage: profile_rank.sh FOLDER RANK USER COMMAND...
#
# If USER is not empty, nsys runs as root through sudo, and runs COMMAND as USER. The script leaves
# these files in FOLDER:
#   capture.nsys-rep   the report
#   kernels            a line for each CUDA kernel in the report; absent if nsys cannot list them
folder=$1 rank=$2 user=$3
shift 3
exit_unavailable=4

# JetPack installs nsys beside the CUDA toolkit, which is not on the PATH under ssh or sudo.
PATH=$PATH:/usr/local/bin:/usr/local/cuda/bin
if ! nsys=$(command -v nsys); then
    echo "nsys is not installed there; install Nsight Systems, or replace --nsys with --html for a timeline" >&2
    exit $exit_unavailable
fi

if [ -n "$user" ]; then
    sudo -n true || exit $exit_unavailable
else
    # In a user namespace nsys believes that it is root, but cannot use root's temporary folder.
    export TMPDIR="$folder/tmp"
    mkdir "$TMPDIR"
fi
trap 'rm -rf "$folder/tmp"' EXIT

set -- "$nsys" profile ${user:+"--run-as=$user"} --output "$folder/capture" \
    --trace=cuda,nvtx --sample=none --cpuctxsw=none --kill=none --wait=primary \
    --capture-range=nvtx --nvtx-capture='timed steps@thorring' --capture-range-end=stop "$@"

# sudo clears the environment, so env sets the variables that the rank needs.
for name in HOME SSH_CONNECTION LD_LIBRARY_PATH CUDA_VISIBLE_DEVICES THORRING_DEPLOYED; do
    value=$(printenv $name) && set -- "$name=$value" "$@"
done
set -- env "NSYS_HW_ID=rank$rank" "$@"
[ -z "$user" ] || set -- sudo -n "$@"

"$@"
status=$?

report=$folder/capture.nsys-rep
if [ -f "$report" ] && table=$("$nsys" stats -q --report cuda_gpu_kern_sum --format csv "$report"); then
    echo "$table" | grep '^[0-9]' >"$folder/kernels"
fi
exit $status
