import gpuyard

gpuyard.run()
