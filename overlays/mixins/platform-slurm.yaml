# Slurm through Slinky. The stack adds each pool's workers after its gate. List cert-manager beside it.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: platform-slurm
spec:
  componentRefs:
    - name: slurm-operator-crds
    - name: slurm-operator
      dependencyRefs: [cert-manager, slurm-operator-crds]
    - name: slurm
      valuesFile: components/slurm/values.yaml
      dependencyRefs: [slurm-operator]
