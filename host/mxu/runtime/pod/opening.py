"""Finding a pod by its name, or by its boards' addresses."""

from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata

from mxu.runtime.device import open_target
from mxu.runtime.pod.pod import Pod
from mxu.spec.config import Config, require_config, shown
from mxu.spec.memory import Memory
from mxu.spec.pod import Link, Torus
from mxu.support.errors import ConfigError, InputError

_BOARDS = "boards"  # The entry point of a pod that is made of devices which are open.


def open_pod(
    name: str | Sequence[str],
    shape: int | Sequence[int],
    config: Config | None = None,
    *,
    memory: Memory | None = None,
    link: Link | None = None,
) -> Pod:
    """Open a pod: cores in a torus, as in `mxu.open_pod("model", (2, 2))`.

    Args:
        name: "rtl", "model" or "model:BOARD", as for `mxu.open`; "timing" or "timing:BOARD", which
            only predicts cycles, for thousands of cores; or a list of the boards' addresses, in
            the order of the cores.
        shape: The number of cores along each of one to three axes.
        config: Each core. If it leaves out `ports`, it gets two for each axis.
        memory: Each core's own.
        link: The speed of the links between neighbours.
    """
    torus = Torus(shape)  # type: ignore[arg-type]
    if config is not None:
        require_config(config)
    kinds = {entry.name: entry for entry in metadata.entry_points(group="mxu.pods")}
    boards = kinds.pop(_BOARDS)
    if isinstance(name, str) and name.partition(":")[0] in kinds:
        kind, _, address = name.partition(":")
        return Pod(kinds[kind].load()(address, torus, config, memory, link))
    if not isinstance(name, list | tuple):
        raise InputError(
            f"no pod is called {shown(name)}; there is: {', '.join(sorted(kinds))}, "
            "or a list of the boards' addresses"
        )
    if len(name) != torus.cores:
        raise ConfigError(f"a {torus} pod needs {torus.cores} addresses, not {len(name)}")
    with ExitStack() as opened:
        targets = []
        for address in name:
            targets.append(open_target(address, config, memory))
            opened.callback(targets[-1].close)
        pod = Pod(boards.load()(targets, torus, link))
        opened.pop_all()
    return pod
