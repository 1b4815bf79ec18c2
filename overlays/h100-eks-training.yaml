# p5 for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: h100-eks-training
spec:
  base: h100-eks
  criteria: {service: eks, accelerator: h100, intent: training}
  validation:
    performance:
      checks: [nccl-all-reduce-bw]
      constraints:
        # The floor that NVIDIA's AICR sets for H100 on EKS. AWS reports about 487 GB/s on two nodes.
        - {name: nccl-all-reduce-bw, value: ">= 300", unit: GB/s}
