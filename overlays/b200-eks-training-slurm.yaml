# p6-b200 with Slurm, on Amazon Linux.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-training-slurm
spec:
  base: b200-eks-training
  criteria: {service: eks, accelerator: b200, intent: training, platform: slurm}
  mixins: [cert-manager, platform-slurm]
