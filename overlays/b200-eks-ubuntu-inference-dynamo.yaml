# p6-b200 with NVIDIA Dynamo. KAI gang-schedules its multi-node deployments.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-ubuntu-inference-dynamo
spec:
  base: b200-eks-ubuntu-inference
  criteria: {service: eks, accelerator: b200, os: ubuntu, intent: inference, platform: dynamo}
  mixins: [scheduler-kai, platform-dynamo]
