# p6-b200 with Slurm.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-ubuntu-training-slurm
spec:
  base: b200-eks-ubuntu-training
  criteria: {service: eks, accelerator: b200, os: ubuntu, intent: training, platform: slurm}
  mixins: [cert-manager, platform-slurm]
