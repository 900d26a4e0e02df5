#!/bin/sh
# Boots a fresh Debian under real systemd, and runs inside.sh in it. Needs root, mmdebstrap and systemd-nspawn.
set -eu
# Mounts of its own, which end with this script.
[ "${1:-}" = unshared ] || exec unshare -m "$0" unshared
checkout=$(cd "$(dirname "$0")/../.." && pwd)
place=$(mktemp -d /var/tmp/observer-machine-XXXXXX)
trap 'wait; umount -l "$place"; rmdir "$place"' EXIT
# In memory, since dpkg syncs each file.
mount -t tmpfs machine "$place"
machine=$place/machine

mkdir "$place/source" "$place/wheels"
tar -C "$checkout" --exclude='./.*' --exclude=__pycache__ -c . | tar -C "$place/source" --no-same-owner -x
"$checkout/.venv/bin/python" -m pip --python /usr/bin/python3 --quiet \
    wheel -w "$place/wheels" -c "$checkout/constraints.txt" "$place/source" hatchling &
# The same release as the host's, so that wheels which fit its Python fit inside, where there is no network.
. /etc/os-release
packages=systemd,dbus,python3-venv,bubblewrap,git,openssl,procps,mawk,passwd
mmdebstrap --quiet --variant=apt --include=$packages "$VERSION_CODENAME" "$machine" >/dev/null
wait $!
mv "$place/source" "$place/wheels" "$machine"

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
mount -t tmpfs run /run
systemd-nspawn -b --register=no --keep-unit --private-network --console=passive --quiet -D "$machine" </dev/null
cat "$machine/trial.log"
[ -e "$machine/trial.passed" ]
