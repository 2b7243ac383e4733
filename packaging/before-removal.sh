# shellcheck shell=sh
if [ -d /run/systemd/system ]; then
    systemctl stop fims-gateway.service fims.socket fims-uring.service
    [ ! -L /run/systemd/system/fims.service ] || rm /run/systemd/system/fims.service
fi
if command -v systemctl >/dev/null; then
    systemctl disable fims-gateway.service fims-uring.service
fi
