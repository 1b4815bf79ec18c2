# The one place for the B200 bandwidth floor. Healthy p6-b200 pools are reported at 377 GB/s on four nodes.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-any-training
spec:
  criteria: {service: any, accelerator: b200, intent: training}
  validation:
    performance:
      checks: [nccl-all-reduce-bw]
      constraints:
        - name: nccl-all-reduce-bw
          value: ">= 350"
          unit: GB/s
