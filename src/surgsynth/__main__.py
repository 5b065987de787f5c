"""The entry point of `python -m surgsynth`, which torchrun needs."""

from surgsynth.cli import main

main()
