"""The modelled energy of whole networks, for a chip with the ECPIX-5 85F's core and DDR3.

usage: python benchmarks/energy.py [--energy-table FILE] [--plot FILE]
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import mxu
from mxu.runtime.energy import KINDS, joules
from tests.support.language import SMOL, TEXT
from tests.support.minilm import minilm_model_and_inputs
from tests.support.resnet import logits_on, resnet_and_input

DEVICE = "model:ecpix5-85f"
CONTEXT = 128
SHOWN = [kind for kind in KINDS if kind != "link"]  # A first call also sends the weights.


def resnet18(device, report):
    logits_on(device, *resnet_and_input(), report)


def minilm(device, report):
    path, inputs = minilm_model_and_inputs()
    report(mxu.load_onnx(path, device).profile(inputs))


@torch.no_grad()
def smollm2(device, report):
    """PyTorch fills the cache, so that only the one step is compiled."""
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    text = AutoTokenizer.from_pretrained(SMOL)(TEXT, return_tensors="pt").input_ids
    cache = model(text[:, :CONTEXT], logits_to_keep=1).cache
    options = {"device": device, "report": report}
    step = torch.compile(model.forward, backend="mxu", fullgraph=True, options=options)
    step(text[:, CONTEXT : CONTEXT + 1], cache=cache)


NETWORKS = {
    "ResNet-18, one image": resnet18,
    "MiniLM, one sentence of 128 tokens": minilm,
    f"SmolLM2-135M, one token after {CONTEXT}": smollm2,
}


def report_of(network):
    reports = []
    with mxu.open(DEVICE) as device:
        network(device, reports.append)
    (report,) = reports
    return report


def row(name, report):
    parts = [getattr(report.energy, kind) for kind in SHOWN]
    figures = [*map(joules, [*parts, sum(parts)]), f"{1e12 * sum(parts) / report.macs:,.0f}"]
    return f"| {name} | {' | '.join(figures)} | {', '.join(report.on_host) or 'nothing'} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--energy-table", type=Path)
    parser.add_argument("--plot", type=Path, help="of ResNet-18's layers")
    args = parser.parse_args()
    print(
        "| Network |", *(f"{KINDS[kind]} |" for kind in SHOWN), "Total | pJ a MAC | On the host |"
    )
    print("|---|" + "--:|" * (len(SHOWN) + 2) + "---|")
    for name, network in NETWORKS.items():
        report = report_of(network).priced(args.energy_table)
        print(row(name, report), flush=True)
        if args.plot and network is resnet18:
            report.plot_energy(args.plot)


if __name__ == "__main__":
    main()
