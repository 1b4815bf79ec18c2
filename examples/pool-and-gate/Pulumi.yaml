name: pool-and-gate
description: Add one measured GPU pool to an EKS cluster that already runs gpu-operator and the EFA plugin
runtime: python
