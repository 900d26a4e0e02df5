import json
import re
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from observer.cli.parser import COMMANDS

CHECKOUT = Path(__file__).parents[1]


def test_writing_from_the_command_line(site):
    interval = site("open", "--name", "script").stdout.strip()
    site("write", "a", "--mode", "0755", "--expect", "absent", stdin=b"1")
    site("mkdir", "-p", "d/e", "gone")
    site("mv", "a", "d/")
    site("ln", "d/a", "l")
    site("chmod", "700", "d")
    site("-C", site.workspace, "rm", "gone", cwd=site.out)
    assert site.json("show")["status"] == "open"
    site("export", "-o", site.out / "bundle", status=1)
    assert not list(site.out.glob("*bundle*"))
    assert site("seal").stdout == f"sealed {interval[:12]} complete: 6 accepted\n"
    assert site.host("cat l; stat -c ' %a' d d/a; ls") == "1 700\n 755\nd\nl\n"
    shown = site.json("show", interval[:6].upper(), cwd=site.out)
    assert {name: shown["changes"][0][name] for name in ("op", "path", "outcome", "agent", "sha256")} == {
        "op": "write",
        "path": "a",
        "outcome": "accepted",
        "agent": "script",
        "sha256": "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b",
    }


def test_the_key_is_the_pinned_one(site):
    public = load_pem_public_key(site("key").stdout.encode())
    assert [public.public_bytes_raw().hex()] == site.json("trust")["keys"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("write f", 1, "`observer open` opens one"),
        ("seal", 1, "no interval"),
        ("show", 1, "no interval yet"),
        ("show ffff", 2, "no interval"),
        ("open -C missing", 2, "not a folder"),
        ("write f --mode 999", 2, "octal"),
        ("verify missing --trust missing", 2, "No such file"),
        ("admit --init --store s", 2, "--trust"),
        ("broker status", 3, "no broker is running"),
        ("run --read-only", 125, "name the agent"),
        ("run --read-only -- no-such-agent", 125, "not on the PATH"),
        ("run --nonsense -- true", 125, "--nonsense"),
        ("nonsense", 2, "invalid choice"),
    ],
)
def test_a_mistake_gets_its_status_and_a_message(site, arguments, status, message):
    assert message in site(*arguments.split(), status=status).stderr


def test_a_denial_in_json_names_its_reason_and_record(site):
    site("open", "--scope", "src")
    denial = json.loads(site("write", "f", "--json", status=1).stdout)
    assert (denial["error"], denial["reason"], denial["record"]) == ("denied", "scope", 0)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_the_manual(site, command):
    manual = (CHECKOUT / "docs/commands.md").read_text()
    options = set(re.findall(r"--[a-z-]+", site(command, "--help").stdout)) - {"--help"}
    assert [word for word in (f"`{command}", *options) if word not in manual] == []


def test_the_demo_tells_the_whole_story(site):
    story = subprocess.run([CHECKOUT / "scripts/demo"], env=site.env, capture_output=True, text=True, check=True).stdout
    for part in ("Permission denied", "sealed", "transient", "denied", "admitted interval", "replay", "refused"):
        assert part in story
