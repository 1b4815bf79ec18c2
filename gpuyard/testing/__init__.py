"""Help for testing programs and clouds that are built on gpuyard."""

from gpuyard.testing.mocks import Declared, Program, declare, declare_stack

__all__ = ["Declared", "Program", "declare", "declare_stack"]
