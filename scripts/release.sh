# shellcheck shell=bash disable=SC2034  # the variables are for the scripts that source this
# The release whose programs must keep working, and the tool that compares interfaces with it.
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly release=be13896
readonly released=$target/released-$release

# It must be able to read the JSON of this toolchain's rustdoc. It takes minutes to build, so it is
# kept outside the checkout.
readonly semver_checks_version=0.51.0
readonly semver_checks=${XDG_CACHE_HOME:-$HOME/.cache}/fims-uring/cargo-semver-checks-$semver_checks_version/bin/cargo-semver-checks

# Puts the release's files in $released/source, unless they are there.
unpack_release() {
    [[ ! -d $released/source ]] || return 0
    git cat-file -e "$release^{commit}" ||
        { echo "This needs commit $release. In a shallow clone, run git fetch --unshallow." >&2; return 1; }
    rm -rf "$released"
    mkdir -p "$released/unpacking"
    git archive "$release" | tar -x -C "$released/unpacking"
    # In a shared target folder, cargo would take crates of the same name and version for the same.
    sed -i "s/^version = \"\(.*\)\"/version = \"\1+$release\"/" "$released/unpacking/Cargo.toml"
    cargo update --quiet --workspace --manifest-path "$released/unpacking/Cargo.toml"
    mv "$released/unpacking" "$released/source"
}
