#!/bin/sh
# Run by boot.sh, as root, in the booted machine.
set -eux
trap '[ -e /trial.passed ] || journalctl --no-pager -n 40 -u "observer*"' EXIT
export LANG=C.UTF-8 HOME=/root PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels

# What a real machine has and a container lacks: a FUSE device for all, and a /proc with nothing masked.
rm -f /dev/fuse
mknod -m 666 /dev/fuse c 10 229
mkdir /run/whole-proc
mount -t proc proc /run/whole-proc

from_the_manual() {
    awk -v wanted="$1" '/^```sh/ { block++; on = block == wanted; next } /^```/ { on = 0 } on' "/source/docs/${2:-deploying}.md" |
        sed 's/"a-user", "@a-group"/"first"/' | (cd /source && sh -eux)
}
as() { runuser -u "$1" -- env -i HOME="/home/$1" PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 sh -euxc "cd; $2"; }
refused() { if as "$@"; then exit 1; fi; }
field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }

from_the_manual 3
from_the_manual 1
[ "$(observer key)" = "$(openssl pkey -pubout -in /etc/credstore/observer.key)" ]
observer trust >/first-trust.json

for user in first second; do
    useradd -m $user
    chmod 755 /home/$user
    as $user '
        observer doctor
        observer admit --init --store ci.db --trust /first-trust.json
        observer declare --store ci.db --scope src >declaration.json
        mkdir -p project/src
        cd project
        git init -q
        observer run --scope src --declaration ../declaration.json --bundle ../run.bundle -- \
            sh -ec "umask 077; echo secret-of-$(id -un) >src/private; if echo no >README; then exit 1; fi"
        [ "$(stat -c %U src/private)" = "$(id -un)" ]
        observer verify ../run.bundle --trust /first-trust.json --json | grep -q "\"custody\": \"separate\""
        observer admit ../run.bundle --store ../ci.db
        if observer admit ../run.bundle --store ../ci.db; then exit 1; fi
        observer fsck
        cd
        observer probe -o probe.bundle
        observer verify probe.bundle --trust /first-trust.json'
done

for pair in first:second second:first; do
    user=${pair%:*} other=${pair#*:}
    interval=$(as "$other" 'observer -C project show --json' | field id)
    digest=$(echo "secret-of-$other" | sha256sum | cut -d' ' -f1)
    as "$other" "observer -C project cat $digest"
    for attempt in "cat /etc/credstore/observer.key" "cat /run/credentials/observer.service/observer.key" \
        "ls /var/lib/observer" "cat /proc/$(observer broker status --json | field pid)/maps" \
        "observer show $interval" "observer export $interval -o -" "observer -C project cat $digest" \
        "observer -C /home/$other/project cat $digest" "observer -C /home/$other/project run -- cat src/private" \
        "observer -C project run --read /home/$other -- cat /home/$other/project/src/private" "observer broker stop"; do
        refused "$user" "$attempt"
    done
done
if journalctl --no-pager -u observer -u 'observer-worker@*' | grep -e secret-of -e Traceback; then exit 1; fi

mkdir /srv/project
from_the_manual 2
until as first 'observer -C /srv/project log'; do sleep 0.1; done
as first 'observer -C /srv/project run -- sh -c "echo 1 >f"'
[ "$(stat -c %U /srv/project/f)" = observer ]
refused first 'touch /srv/project/g'
refused second 'observer -C /srv/project run -- true'
# The worker for guarded workspaces has the keeper's uid, and still no way to its files.
worker=$(pgrep -u observer -f broker.privilege.spawner)
for path in /var/lib/observer/log /run/observer/spawner.sock /run/credentials/observer.service/observer.key; do
    nsenter -m -t "$(observer broker status --json | field pid)" test -e $path
    if nsenter -m -t "$worker" runuser -u observer -- test -e $path; then exit 1; fi
done
for pid in $(pgrep -f 'broker serve|broker.privilege.spawner'); do
    grep -q '^CapPrm:.0*$' "/proc/$pid/status"
done

# A witness under a user of its own, set up as its page says.
from_the_manual 1 witnessing
observer trust >/witnessed-trust.json
as second 'cd project; observer run --witnessed --bundle ../witnessed.bundle -- touch seen
    observer verify ../witnessed.bundle --trust /witnessed-trust.json | grep "cosigned"'
until [ "$(sed -n 2p /var/lib/observer-log/checkpoint)" = "$(observer broker status --json | field log_size)" ]; do sleep 0.1; done
as second 'observer audit /var/lib/observer-log --trust /witnessed-trust.json || [ $? = 1 ]' | grep "never shown"
refused second 'ls /var/lib/observer-witness'
[ -z "$(nsenter -n -t "$(observer broker status --json | field pid)" tail -n +2 /proc/net/tcp)" ]

# The manual gives each unit's score.
worker=$(systemctl list-units --plain --no-legend --state=running 'observer-worker@*' | awk 'NR == 1 { print $1 }')
for unit in observer.service observer-courier.service observer-witness.service "$worker"; do
    score=$(systemd-analyze security --no-pager "$unit" | sed -n 's/.*Overall exposure level.*: \([0-9.]*\) .*/\1/p')
    [ "$(systemctl --version | awk 'NR == 1 { print $2 }')" != 252 ] ||
        grep "^| .${unit%%[@.]*}[@.].* | $score |$" /source/docs/deploying.md
done

# A restart keeps the socket, seals the run, and takes the next key.
as first 'cd project; exec observer run -- sh -c "echo 1 >src/early; sync src/early; sleep 600"' &
until [ -e /home/first/project/src/early ]; do sleep 0.1; done
openssl genpkey -algorithm ed25519 -out /etc/credstore/observer.next-key
systemctl restart observer
as first 'observer -C project show --json' | grep -q '"reason": "run-lost"'
pkill -u first -f 'observer run'
mv /etc/credstore/observer.next-key /etc/credstore/observer.key
[ "$(observer key)" = "$(openssl pkey -pubout -in /etc/credstore/observer.key)" ]

# The socket starts a broker that was stopped, and the watchdog replaces one that stands still.
mkdir -p /run/systemd/system/observer.service.d
printf '[Service]\nWatchdogSec=3\nWatchdogSignal=SIGKILL\n' >/run/systemd/system/observer.service.d/quick.conf
systemctl daemon-reload
systemctl stop observer.service
as second 'cd project; observer run --bundle ../later.bundle -- touch later; observer verify ../later.bundle --trust /first-trust.json'
pid=$(observer broker status --json | field pid)
sleep 4
[ "$(observer broker status --json | field pid)" = "$pid" ]
kill -STOP "$pid"
[ "$(observer broker status --json | field pid)" != "$pid" ]
observer fsck --all
touch /trial.passed
