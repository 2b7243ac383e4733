# shellcheck shell=bash
# The release whose programs must keep working.
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly release=be13896
readonly released=$target/released-$release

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

# Builds what the benchmarks compare with into $released/target/release.
optimise_release() {
    unpack_release
    cargo build --locked --release --manifest-path "$released/source/Cargo.toml" \
        --target-dir "$released/target" -p fims-broker -p libfims -p fims-python
}
