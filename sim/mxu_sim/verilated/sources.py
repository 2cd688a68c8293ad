"""The C++ and Verilog files of this package: harnesses, and models of the chips around a design."""

from importlib import resources


def read_source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def read_sources(*names: str) -> dict[str, str]:
    """Each file's text by its name, as `verilator.build` takes them."""
    return {name: read_source(name) for name in names}
