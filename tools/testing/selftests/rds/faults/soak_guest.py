# SPDX-License-Identifier: GPL-2.0
"""The guests' half of run_soak, which passes its plan as JSON."""

import json
import os
import sys
from functools import partial

from faults import soak
from lib.case import Case
from lib.node import Node
from lib.runner import Runner
from paths import soak as path_soak

# The soak watches each fault for a hang, so the whole of it needs no deadline.
FOREVER = 10**7


def main() -> int:
    plan = soak.Plan(**json.loads(sys.argv[1]))
    # The runner holds a case's output back until the end.
    with open(os.dup(sys.stdout.fileno()), "w", buffering=1) as live:

        def body(node: Node) -> None:
            say = partial(print, "#", file=live)
            if node.config.links > 1:
                path_soak.run(node, plan, path_soak.deck_of(node), say)
            else:
                soak.run(node, plan, soak.full_deck(node), say)

        whole = Case("soak", body, needs=(), local=False, debug=True, seconds=FOREVER)
        return 0 if Runner().run([whole]) else 1


if __name__ == "__main__":
    sys.exit(main())
