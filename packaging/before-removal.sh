# shellcheck shell=sh
if [ -d /run/systemd/system ]; then
    systemctl stop fims-black-box.service fims-gateway.service fims.socket fims-uring.service
fi
if command -v systemctl >/dev/null; then
    systemctl disable fims-black-box.service fims-gateway.service fims-uring.service
fi
