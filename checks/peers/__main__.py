"""`python -m checks.peers [PEER...]` builds these peers, or all, and prints where they are."""

import sys

from checks import peers
from checks.node.commands import RigError

if __name__ == "__main__":
    known = peers.names()
    if unknown := sorted(set(sys.argv[1:]) - set(known)):
        sys.exit(f"there is no peer {unknown[0]}; choose from {', '.join(known)}")
    try:
        for name in sys.argv[1:] or known:
            print(peers.program(name))
            peers.files(name)
    except RigError as error:
        sys.exit(str(error))
