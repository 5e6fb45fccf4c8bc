"""Short programs that use jcomp on real tasks. Run each as `python -m examples.NAME`."""
