# Racks with Slurm. The stack adds their blocks, and IMEX.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-any-training-slurm
spec:
  base: gb200-any-training
  criteria: {service: any, accelerator: gb200, intent: training, platform: slurm}
  mixins: [cert-manager, platform-slurm]
