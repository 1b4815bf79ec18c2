# p5en for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: h200-eks-training
spec:
  base: h200-eks
  criteria: {service: eks, accelerator: h200, intent: training}
  validation:
    performance:
      checks: [nccl-all-reduce-bw]
      constraints:
        # No figure is published. It has the same 3,200 Gbps as p5, so it takes that floor, uncalibrated.
        - {name: nccl-all-reduce-bw, value: ">= 300", unit: GB/s}
