# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 1
export PATH="$PATH:/usr/sbin"
# shellcheck disable=SC2034  # for the scripts that source this
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
checkout=$PWD

# need PROGRAM:PACKAGE...  Installs the Debian package of each program, or file, that is not there.
need() {
    local pair missing=() as_root=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || [[ $pair == /* && -e ${pair%%:*} ]] || missing+=("${pair#*:}")
    done
    ((${#missing[@]} > 0)) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install these, or their equals on this system: ${missing[*]}" >&2
        return 1
    fi
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    # The lock makes scripts that run at once take turns.
    flock "$checkout/scripts" "${as_root[@]}" apt-get update -qq
    flock "$checkout/scripts" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# The Debian mirror that this host uses.
debian_mirror() {
    # shellcheck disable=SC2016  # apt's own placeholder
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p
}

# Installs the packages that package-lock.json names, unless they are there.
need_web_packages() {
    need node:nodejs npm:npm
    (($(node --print 'parseInt(process.versions.node)') >= 20)) ||
        { echo "The TypeScript needs Node.js 20 or later, and this is $(node --version)." >&2; return 1; }
    # Run in one package's folder, `npm ci` leaves out the tools that all share.
    [[ -d node_modules/eslint && node_modules/.package-lock.json -nt package-lock.json ]] ||
        npm ci --no-audit --no-fund
}

# need_from_pypi REQUIREMENTS_FILE  Installs those tools unless they are there, and puts them on PATH.
need_from_pypi() {
    local tools
    tools=$target/pypi/$(basename "${1%/*}")
    if [[ ! $tools/installed -nt $1 ]]; then
        need python3:python3
        python3 -c 'import ensurepip' 2>/dev/null || need python3-venv:python3-venv
        python3 -m venv --clear "$tools"
        "$tools/bin/pip" install --quiet --disable-pip-version-check -r "$1"
        touch "$tools/installed"
    fi
    export PATH="$tools/bin:$PATH"
}

# need_from_conda FOLDER ARGUMENT...  Installs those packages of conda-forge there, unless that is done.
need_from_conda() {
    [[ ! -e $1/installed ]] || return 0
    command -v micromamba >/dev/null || { echo "This needs micromamba, for conda-forge's ${*:2}" >&2; return 1; }
    micromamba create --yes --quiet -c conda-forge --prefix "$@"
    touch "$1/installed"
}

# can_use_conda WHAT_FOR  Only CI must have micromamba.
can_use_conda() {
    [[ -n ${CI:-} ]] || command -v micromamba >/dev/null || { echo "SKIPPED: $1, which takes micromamba." >&2; false; }
}

# Puts on PATH a Rust that has aarch64's standard library, and the source that a sanitizer needs.
use_full_toolchain() {
    scripts/build toolchain
    export PATH=$target/toolchain/bin:$PATH
}

# emulate FOLDER PROGRAM...  Gives each aarch64 program a namesake there, which runs it under qemu-user.
emulate() {
    local program
    need qemu-aarch64:qemu-user /usr/aarch64-linux-gnu/lib/libgcc_s.so.1:libgcc-s1-arm64-cross
    for program in "${@:2}"; do
        printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu "%s" "$@"\n' "$program" |
            install -D /dev/stdin "$1/${program##*/}"
    done
}

# manual_block PAGE HEADING LANGUAGE [NUMBER]  Prints a block of code from a section of the manual.
manual_block() {
    awk -v heading="$2" -v fence="\`\`\`$3" -v number="${4:-1}" '
        /^```$/ { is_in_block = 0 }
        is_in_block { print; found = 1; next }
        /^#+ / { sub(/^#+ /, ""); is_in_section = ($0 == heading) }
        is_in_section && $0 == fence && ++seen == number { is_in_block = 1 }
        END { if (!found) { print "No such block under: " heading >"/dev/stderr"; print "false"; exit 1 } }' \
        "$checkout/$1"
}

# Any narrower selection would change the dependencies' features, and compile them again.
build_debug() {
    cargo build --locked --workspace --all-targets
}

# unoptimised COMMAND...  Runs it with cargo set to compile as fast as it can.
unoptimised() {
    CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 "$@"
}
