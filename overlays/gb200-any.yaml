# GB200 NVL72 racks in any cluster. The stack installs the DRA driver only where the cluster has none.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-any
spec:
  criteria: {service: any, accelerator: gb200}
  constraints:
    - name: K8s.server.version
      value: ">= 1.34.2"
      remediation: NVIDIA's DRA driver needs Kubernetes 1.34.2 or later.
  componentRefs:
    - name: dra-driver
      valuesFile: components/dra-driver/values.yaml
      dependencyRefs: [gpu-operator]
      expectedResources:
        - {kind: Deployment, name: dra-driver-nvidia-gpu-controller, namespace: dra-driver}
  validation:
    deployment:
      checks: [operator-health, expected-resources, gpu-operator-version, check-nvidia-smi]
      constraints:
        - name: Deployment.gpu-operator.version
          value: ">= v25.10.0"
          remediation: Blackwell needs gpu-operator v25.10.0 or later.
    # For each rack, over NVLink. It is AWS's floor for two nodes. A full rack is reported at 835 GB/s.
    performance:
      checks: [nccl-all-reduce-bw]
      constraints:
        - name: nccl-all-reduce-bw
          value: ">= 650"
          unit: GB/s
