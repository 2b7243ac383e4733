# shellcheck shell=sh
# Starts and upgrades nothing: the operator picks the moment for systemctl reload fims.
for user in fims fims-gateway fims-black-box; do
    getent group "$user" >/dev/null || groupadd --system "$user"
    getent passwd "$user" >/dev/null ||
        useradd --system --gid "$user" --home-dir /nonexistent --shell /sbin/nologin "$user"
done
[ -e /var/lib/fims-black-box ] ||
    { mkdir -m 700 /var/lib/fims-black-box && chown fims-black-box:fims-black-box /var/lib/fims-black-box; }
ldconfig

# A running broker of release 0.1.1 cannot start its successor. Under systemd 219, the one that a
# reload starts is killed unless it may join the service's own control group.
members=/sys/fs/cgroup/systemd/system.slice/fims-uring.service/cgroup.procs
[ ! -w "$members" ] || chown fims "$members"

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    /lib/systemd/systemd-sysctl --prefix=/net/core/wmem_max || true
fi
