import re
import struct

from broker.view import wire
from tests.support.installs import call


def test_layouts_and_constants_are_those_of_the_kernels_header(tmp_path):
    facts = {f"FUSE_{opcode.name}": opcode.value for opcode in wire.Opcode} | {"FUSE_ROOT_ID": wire.ROOT_ID}
    facts |= {name: value for name, value in vars(wire).items() if name.startswith(("FUSE_", "FOPEN_", "FATTR_"))}
    for name, (layout, fields) in wire.LAYOUTS.items():
        facts[f"sizeof(struct {name})"] = layout.size
        codes = re.findall(r"\d*\w", layout.format[1:])
        places = [(struct.calcsize("=" + "".join(codes[:n])), code) for n, code in enumerate(codes) if code[-1] != "x"]
        for field, (offset, code) in zip(fields, places, strict=True):
            facts[f"offsetof(struct {name}, {field})"] = offset
            facts[f"sizeof(((struct {name} *)0)->{field})"] = struct.calcsize("=" + code)
    prints = "".join(f'printf("%lu\\n", (unsigned long)({expression}));' for expression in facts)
    source = f"#include <linux/fuse.h>\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {prints} }}"
    call("cc", "-x", "c", "-", "-o", tmp_path / "facts", input=source)
    assert dict(zip(facts, map(int, call(tmp_path / "facts").split()), strict=True)) == facts
