# p6-b300 for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b300-eks-training
spec:
  base: b300-eks
  criteria: {service: eks, accelerator: b300, intent: training}
  validation:
    performance:
      checks: [nccl-all-reduce-bw]
      constraints:
        # AWS reports 654 GB/s on two nodes and 767 on eight, in awslabs/awsome-distributed-ai.
        - {name: nccl-all-reduce-bw, value: ">= 600", unit: GB/s}
