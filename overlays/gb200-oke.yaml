# BM.GPU.GB200 on Oracle's image, which has the driver.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-oke
spec:
  base: oke
  criteria: {service: oke, accelerator: gb200}
  componentRefs:
    - name: dra-driver
      overrides: {nvidiaDriverRoot: /}
