#!/bin/sh
# Boots a fresh Debian under real systemd, and runs inside.sh in it. Needs root, debootstrap and systemd-nspawn.
set -eu
checkout=$(cd "$(dirname "$0")/../.." && pwd)
machine=$(mktemp -d /var/tmp/observer-machine-XXXXXX)
trap 'rm -rf --one-file-system "$machine"' EXIT
chmod 755 "$machine"

# The same release as the host's, so that wheels which fit its Python fit inside, where there is no network.
. /etc/os-release
packages=systemd,dbus,python3-venv,bubblewrap,git,openssl,procps
debootstrap --variant=minbase --include=$packages "$VERSION_CODENAME" "$machine" >/dev/null
mkdir "$machine/source" "$machine/wheels"
tar -C "$checkout" --exclude='./.*' --exclude=__pycache__ -c . | tar -C "$machine/source" --no-same-owner -x
"$checkout/.venv/bin/python" -m pip --python /usr/bin/python3 --quiet \
    wheel -w "$machine/wheels" -c "$checkout/constraints.txt" "$machine/source" hatchling

cat >"$machine/etc/systemd/system/trial.service" <<UNIT
[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff

[Service]
Type=oneshot
ExecStart=/bin/sh /source/tests/system/inside.sh
StandardOutput=file:/trial.log
TimeoutStartSec=400
UNIT
mkdir -p "$machine/etc/systemd/system/graphical.target.wants"
ln -s ../trial.service "$machine/etc/systemd/system/graphical.target.wants/"

# A private /run keeps nspawn's own files off the host.
unshare -m sh -ec 'mount -t tmpfs run /run; exec "$@"' sh \
    systemd-nspawn -b --register=no --keep-unit --private-network --console=passive --quiet -D "$machine" </dev/null
cat "$machine/trial.log"
[ -e "$machine/trial.passed" ]
