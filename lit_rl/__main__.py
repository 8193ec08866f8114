import os
import sys

if __name__ == "__main__":
    # `python -m` searches the current folder first, and a received run may have a torch.py there.
    if sys.path[0] == os.getcwd() and not sys.flags.safe_path:
        del sys.path[0]

    from lit_rl.cli import main

    sys.exit(main())
