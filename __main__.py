from gpuyard.stacks.program import run

run()
