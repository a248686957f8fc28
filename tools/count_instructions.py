"""Count the instructions that the CUDA row kernels' inner loops spend on each bfloat16 element.

    python tools/count_instructions.py OBJECT... [--arch sm_90]

It needs cuobjdump and nvdisasm (the packages nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm), and
lists each innermost loop that reads the row from shared memory, in the order of the code. An
op's total is the sum of its `max`, `sum` and `write` loops over packets. A row that starts between
packets takes the misaligned `sum`, but the aligned `write` if its output starts as it does. Each
`write` has a slightly shorter twin for a float32 output. In cross-entropy, the second `sum` is
label smoothing's, and the last `write` is the gradient's.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator

Code = list[tuple[int, str]]  # addresses and instructions

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?([^;]+);")


def kernels(path: str, arch: str) -> Iterator[tuple[str, Code]]:
    command = ["cuobjdump", "-sass", "-arch", arch, path]
    listing = subprocess.check_output(command, text=True)
    listing = subprocess.check_output(["c++filt", "--no-params"], input=listing, text=True)
    for function in listing.split("Function : ")[1:]:
        name = function.partition("\n")[0].rpartition("::")[2]
        if "bfloat16" in name:
            yield name, [(int(at, 16), text) for at, text in INSTRUCTION.findall(function)]


def innermost_loops(code: Code) -> Iterator[list[str]]:
    """A loop is the code between a branch and its earlier target."""
    branches = [(int(text.split()[-1], 16), at) for at, text in code if text.startswith("BRA")]
    loops = [(start, end) for start, end in branches if start < end]
    for start, end in loops:
        if not any(start <= first and last < end for first, last in loops):
            yield [text.split()[0] for at, text in code if start <= at <= end]


def describe(loop: list[str], inputs: int) -> str | None:
    def count(prefix: str) -> int:
        return sum(opcode.startswith(prefix) for opcode in loop)

    packets, singles = count("LDS.128"), count("LDS.U16")
    # Reading a misaligned packet takes two loads, and four funnel shifts.
    shifted = packets > 0 and count("SHF.R.W") > 0
    elements = packets * (4 if shifted else 8) + singles
    if count("STG") or count("FMUL"):  # the loops that multiply read every input
        elements = max(elements // inputs, 1)
    if singles == 0 and (packets == 0 or count("LDS") > packets):
        return None
    job = "write" if count("STG") else "sum" if count("FADD") else "max"
    reads = "misaligned packets" if shifted else "packets" if packets else "elements"
    return f"{job:6}{reads:19}{len(loop):4} / {elements:2} = {len(loop) / elements:5.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", nargs="+")
    parser.add_argument("--arch", default="sm_90")
    arguments = parser.parse_args()
    for path in arguments.objects:
        for name, code in kernels(path, arguments.arch):
            print(name)
            # The gradients that start from a softmax's output read it and the upstream gradient.
            inputs = 2 if name.startswith("differentiate") else 1
            for loop in innermost_loops(code):
                if line := describe(loop, inputs):
                    print("   ", line)


if __name__ == "__main__":
    main()
