"""The `gpuenv` command: one file for each of its subcommands."""
