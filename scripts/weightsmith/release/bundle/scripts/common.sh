# What a bundle's scripts share. Each sets $here to the bundle's folder first.

set -eu
# Tests name a folder that stands for the machine's /proc and /etc.
system=${WEIGHTSMITH_SYSTEM_ROOT:-}
export LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/cuda/lib64"

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Takes a flag, and the number of words that are left with it.
need_value() {
    [ "$2" -ge 2 ] || die "$1 needs a value."
}

matches() {
    [ "$(printf '%s\n' "$1" | wc -l)" -eq 1 ] && printf '%s\n' "$1" | LC_ALL=C grep -Eqx -- "$2"
}

# Takes a host, a port and a key, which may be empty.
require_safe_address() {
    matches "$1" '[A-Za-z0-9:][A-Za-z0-9:.-]*' || die "--host takes one address, such as 127.0.0.1 or 0.0.0.0."
    if ! matches "$2" '[1-9][0-9]{0,4}' || [ "$2" -gt 65535 ]; then
        die "--port takes a number from 1 to 65535."
    fi
    if [ -n "$3" ]; then
        # llama-server reads its keys as a row of CSV, and would take a lone comma for no key at all.
        matches "$3" '[!#-&(-+.-[^-~-]+(,[!#-&(-+.-[^-~-]+)*' ||
            die "An API key is one word of ASCII, with no quote, backslash or ]. Commas separate several."
    elif ! matches "$1" '127(\.[0-9]{1,3}){3}|::1|localhost'; then
        die "Other machines can reach $1, so the server needs a key. Give --key-file FILE, or set WEIGHTSMITH_API_KEY."
    fi
}

# Prints the keys in a file, with commas between. Windows adds a mark, carriage returns and often zero bytes.
read_keys() {
    [ -r "$1" ] && [ ! -d "$1" ] || die "$1 can't be read. Give a file that holds the key."
    keys=$(LC_ALL=C tr -d '\000\r\357\273\277\376\377' <"$1" | sed 's/^[[:space:]]*//; s/[[:space:]]*$//; /^$/d' | paste -sd, -)
    [ -n "$keys" ] || die "$1 is empty. Write a key into it."
    printf '%s' "$keys"
}

# Succeeds if every file of the bundle in this folder has its digest, and else says which have not.
has_its_digests() {
    (cd "$1" && sha256sum --check --strict --quiet SHA256SUMS >&2) || return 1
    # A list that was cut off is right as far as it goes.
    grep -qx "listed_files=$(wc -l <"$1/SHA256SUMS")" "$1/settings.sh"
}

bundle_digest() {
    sha256sum <"$1/SHA256SUMS" | cut -c1-64
}

# A download or a FAT disk drops the mode.
make_runnable() {
    for program in "$1/bin/llama-server" "$1/bin/llama-probe"; do
        [ -x "$program" ] || chmod +x "$program" 2>/dev/null || true
        [ -x "$program" ] || die "$program can't be made executable. Copy the bundle to this machine's own disk."
    done
}

has_gpu() {
    "$here/bin/llama-server" --list-devices 2>/dev/null | grep -q '^ *CUDA0:'
}

NO_GPU="llama.cpp finds no NVIDIA GPU, and this bundle is meant for one. On a Jetson, its user must be in the groups video and render."
