"""Help for testing programs and clouds that are built on gpuyard."""

from gpuyard.kube.survey import Survey
from gpuyard.testing.contract import CloudContract
from gpuyard.testing.mocks import Declared, Program, declare, declare_stack

__all__ = ["CloudContract", "Declared", "Program", "Survey", "declare", "declare_stack"]
