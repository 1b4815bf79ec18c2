name: gpuyard
runtime: python
