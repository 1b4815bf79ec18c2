# AKS pools made with the driver set to None. The operators own OFED and the GPU driver.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: aks
spec:
  criteria: {service: aks}
  componentRefs:
    - name: network-operator
      valuesFile: components/network-operator/values.yaml
      manifestFiles: [components/network-operator/manifests/infiniband.yaml]
    - name: gpu-operator
      valuesFile: components/gpu-operator/values-aks.yaml
      dependencyRefs: [network-operator]
