"""Checks that other compilers and CPUs give the kernel's bytes."""
