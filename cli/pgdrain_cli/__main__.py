"""Starts the command. Its imports are most of a short command's time."""

import gc
import sys


def launch() -> None:
    gc.disable()  # Imports make no garbage, and looking for some takes a fifth of their time.
    try:
        from pgdrain_cli.main import main
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    gc.freeze()
    gc.enable()
    try:
        main()
    finally:
        gc.freeze()  # Otherwise Python looks through every object again as it exits.


if __name__ == "__main__":
    launch()
