# shellcheck shell=sh
# Starts and upgrades nothing: the operator picks the moment for systemctl reload fims.
for user in fims fims-gateway; do
    getent group "$user" >/dev/null || groupadd --system "$user"
    getent passwd "$user" >/dev/null ||
        useradd --system --gid "$user" --home-dir /nonexistent --shell /sbin/nologin "$user"
done
ldconfig

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    /lib/systemd/systemd-sysctl --prefix=/net/core/wmem_max || true
fi
