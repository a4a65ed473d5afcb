"""The `ae` command. Each file holds one group of commands, and no logic of its own."""
