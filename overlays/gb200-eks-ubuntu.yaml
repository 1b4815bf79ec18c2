# p6e-gb200 on Ubuntu, where gpu-operator runs the driver.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-eks-ubuntu
spec:
  base: eks-ubuntu
  criteria: {service: eks, accelerator: gb200, os: ubuntu}
  componentRefs:
    - name: dra-driver
      overrides: {nvidiaDriverRoot: /run/nvidia/driver}
