# p6e-gb200 on Amazon Linux, whose image has the driver.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-eks
spec:
  base: eks
  criteria: {service: eks, accelerator: gb200}
  componentRefs:
    - name: dra-driver
      overrides: {nvidiaDriverRoot: /}
