# shellcheck shell=bash
# Functions that install-dependencies and install-nvidia share.

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif [[ -t 0 ]]; then
        sudo "$@"
    else
        sudo -n "$@"
    fi
}

# The update fails if any source is unreachable, but the other sources may have all that we need.
apt_update() { as_root apt-get update -qq >&2 || true; }

apt_install() {
    echo "Installing $*" >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@" >&2
}

# Prints those of the given packages that are not installed.
missing_of() {
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            echo "$package"
    done
}
