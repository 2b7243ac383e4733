# shellcheck shell=bash
# A virtual machine with Debian's Linux 5.10, which runs nothing but the files in $root.
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly package=linux-image-5.10.0-32-cloud-amd64-unsigned
readonly work=$target/linux-5.10
readonly root=$work/root

[[ $(uname -m) == x86_64 ]] || { echo "This needs an x86_64 Debian host." >&2; exit 1; }
need qemu-system-x86_64:qemu-system-x86 busybox:busybox-static cpio:cpio jq:jq

# Takes the kernel from the bullseye suite of the mirror that this host already uses, and leaves
# the host's own package lists alone.
fetch_kernel() {
    local apt=$work/apt
    mkdir -p "$apt/lists/partial" "$apt/cache"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) bullseye main" \
        >"$apt/sources.list"
    local options=(-qq -o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update
    (cd "$apt" && apt-get "${options[@]}" download "$package")
    dpkg-deb --fsys-tarfile "$apt/$package"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$apt/vmlinuz"
    mv "$apt/vmlinuz" "$work/vmlinuz"
    rm -rf "$apt"
}

# add PROGRAM PLACE  Copies a program into the machine, with its libraries.
add() {
    local library
    install -D "$1" "$root/$2"
    for library in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
        install -D "$library" "$root/$library"
    done
}

# boot SECONDS LAST_LINE  Runs $root/init, which must print that line in time.
boot() {
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
    # What is turned off is slow to emulate: byte-wise copies, a fifth level of page tables, zeroing
    # each allocation, and translating a program anew for each random address.
    timeout "$1" qemu-system-x86_64 -accel tcg -cpu max,erms=off,fsrm=off,la57=off -smp 2 -m 2048 \
        -nic none -nographic -no-reboot \
        -kernel "$work/vmlinuz" -initrd "$work/initramfs" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 norandmaps" </dev/null |
        tr -d '\r\033' | tee "$work/console"
    grep -qx "$2" "$work/console"
}

[[ -e $work/vmlinuz ]] || fetch_kernel
rm -rf "$root"
umask 022
add "$(command -v busybox)" bin/busybox
