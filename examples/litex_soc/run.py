"""A RISC-V CPU runs a compiled model on the core, in a simulated LiteX SoC.

    python examples/litex_soc/run.py
    python examples/litex_soc/run.py --without clean    # What goes wrong with no cache hooks
    python examples/litex_soc/run.py --measure          # The driver's cycles for each value

It exports a core, compiles a small classifier into a C header, builds the SoC and the firmware, and
compares what the firmware prints with the model device, bit for bit. The first run compiles the
simulator, which takes a minute or two. docs/use/integration.md says how to move it to a board.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from simulated_soc import HERE, SimulatedSoc, missing

import mxu

CONFIG = mxu.Config(2, 2)
IMAGES, SIDE, HIDDEN, CLASSES = 3, 8, 40, 10  # A model a little larger than the L2 cache


def mxu_command(*arguments):
    subprocess.run([Path(sys.executable).with_name("mxu"), *map(str, arguments)], check=True)


def write_classifier(path):
    """Two dense layers and a softmax, over an image of bytes. The weights are random."""
    import onnx.parser

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        classifier (uint8[1, {SIDE}, {SIDE}] image) => (float[1, {CLASSES}] scores) {{
            row = Flatten(image)
            pixels = Cast<to = 1>(row)
            sums = Gemm(pixels, w1, b1)
            hidden = Relu(sums)
            logits = MatMul(hidden, w2)
            scores = Softmax(logits)
        }}""")
    rng = np.random.default_rng(0)
    for name, shape in {"w1": (SIDE**2, HIDDEN), "b1": (HIDDEN,), "w2": (HIDDEN, CLASSES)}.items():
        weights = rng.normal(0, 0.02, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def prepare(folder):
    """Write the core, and the firmware's two headers. Returns the SoC and the right scores."""
    folder.mkdir(parents=True, exist_ok=True)
    core = f"--rows={CONFIG.rows}", f"--cols={CONFIG.cols}"
    write_classifier(folder / "classifier.onnx")
    mxu_command("verilog", "--block=core", *core, "-o", folder / "rtl")
    mxu_command("compile", folder / "classifier.onnx", *core, "-o", folder / "classifier.mxu")
    mxu_command("embed", folder / "classifier.mxu", "-o", folder / "classifier.h")

    images = np.random.default_rng(1).integers(0, 256, (IMAGES, 1, SIDE, SIDE), np.uint8)
    rows = "".join(f"  {{{', '.join(map(str, image.ravel()))}}},\n" for image in images)
    declaration = f"static const MXU_WORD_ALIGNED uint8_t images[{IMAGES}][{SIDE**2}]"
    (folder / "images.h").write_text(f"{declaration} = {{\n{rows}}};\n")
    with mxu.open("model", CONFIG) as device:
        model = mxu.load(folder / "classifier.mxu", device)
        expected = np.vstack([model.run({"image": image})[0] for image in images])
    return SimulatedSoc(folder / "rtl", folder), expected


def scores_in(printed):
    """The bits of each image's scores."""
    lines = re.findall(r"scores(.*)", printed)
    return [[int(word, 16) for word in line.split()] for line in lines]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, default=Path("build/litex_soc"), metavar="DIR")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--without", choices=["clean", "invalidate"], help="leave out a cache hook")
    choice.add_argument("--measure", action="store_true", help="time the driver's copies")
    args = parser.parse_args()
    if advice := missing():
        sys.exit(advice)

    soc, expected = prepare(args.output.resolve())
    if args.measure:
        print(soc.run(HERE / "firmware/measure.c"), end="")
        return
    flags = [f"-DWITHOUT_{args.without.upper()}"] if args.without else []
    printed = soc.run(HERE / "firmware/main.c", *flags)
    print(printed, end="")
    if scores_in(printed) != expected.view(np.uint32).tolist():
        sys.exit("the simulated SoC does NOT give the model device's scores")
    print(f"the simulated SoC gives all {expected.size} of the model device's scores, bit for bit")


if __name__ == "__main__":
    try:
        main()
    except (mxu.ToolError, OSError, subprocess.SubprocessError) as error:
        sys.exit(str(error))
