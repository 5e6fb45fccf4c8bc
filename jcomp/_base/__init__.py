"""What every other package builds on: pytrees, checks, messages, loops and compiling."""
