# shellcheck shell=sh
# Starts and upgrades nothing: the operator picks the moment for systemctl reload fims.
for user in fims fims-gateway; do
    getent group "$user" >/dev/null || groupadd --system "$user"
    getent passwd "$user" >/dev/null ||
        useradd --system --gid "$user" --home-dir /nonexistent --shell /sbin/nologin "$user"
done
ldconfig

# Version 0.1.0 called its unit fims.service. That file has gone, and the name must lead to the new one.
wanted=/etc/systemd/system/multi-user.target.wants/fims.service
if [ -L "$wanted" ] && [ ! -e "$wanted" ]; then
    rm "$wanted"
    systemctl enable fims-uring.service
elif [ -S /run/fims/takeover ] && [ ! -e /usr/lib/systemd/system/fims.service ] && [ ! -e /etc/systemd/system/fims.service ]; then
    ln -sf /usr/lib/systemd/system/fims-uring.service /run/systemd/system/fims.service
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    /lib/systemd/systemd-sysctl --prefix=/net/core/wmem_max || true
fi
