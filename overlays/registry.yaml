# Where each chart comes from, and its pinned version.
# `images` feeds the bill of materials: {version} is the chart's version, any other {path} a Helm value.
# `mirrorPaths` lists each Helm value that names a registry, with its default. A chart without it cannot be mirrored.
# `installsLast` makes a chart wait for all the others.
# `startsWorkloads` marks a chart whose operator starts pods after Helm has finished. The GPU pools wait for those too.
# `uninstallDeletes` says what of the users' goes with a chart. Dropping such a chart needs consent.
kind: ComponentRegistry
apiVersion: aicr.nvidia.com/v1alpha1
components:
  - name: gpu-operator
    helm:
      defaultRepository: https://helm.ngc.nvidia.com/nvidia
      defaultChart: gpu-operator
      defaultVersion: v26.7.0
      defaultNamespace: gpu-operator
    mirrorPaths:
      operator.repository: nvcr.io/nvidia
      validator.repository: nvcr.io/nvidia
      driver.repository: nvcr.io/nvidia
      devicePlugin.repository: nvcr.io/nvidia
      gfd.repository: nvcr.io/nvidia
      nodeStatusExporter.repository: nvcr.io/nvidia
      sandboxDevicePlugin.repository: nvcr.io/nvidia
      draDriver.repository: nvcr.io/nvidia
      toolkit.repository: nvcr.io/nvidia/k8s
      dcgmExporter.repository: nvcr.io/nvidia/k8s
      driver.manager.repository: nvcr.io/nvidia/cloud-native
      dcgm.repository: nvcr.io/nvidia/cloud-native
      migManager.repository: nvcr.io/nvidia/cloud-native
      gds.repository: nvcr.io/nvidia/cloud-native
      gdrcopy.repository: nvcr.io/nvidia/cloud-native
      vgpuManager.driverManager.repository: nvcr.io/nvidia/cloud-native
      vgpuDeviceManager.repository: nvcr.io/nvidia/cloud-native
      vfioManager.repository: nvcr.io/nvidia/cloud-native
      vfioManager.driverManager.repository: nvcr.io/nvidia/cloud-native
      kataSandboxDevicePlugin.repository: nvcr.io/nvidia/cloud-native
      ccManager.repository: nvcr.io/nvidia/cloud-native
      node-feature-discovery.image.repository: registry.k8s.io/nfd/node-feature-discovery
    nodeScheduling:
      system:
        nodeSelectorPaths:
          - operator.nodeSelector
          - node-feature-discovery.master.nodeSelector
          - node-feature-discovery.gc.nodeSelector
        tolerationPaths:
          - operator.tolerations
          - node-feature-discovery.master.tolerations
          - node-feature-discovery.gc.tolerations
      # No selector path: the chart has none for operands, which follow the operator's own node labels.
      accelerated:
        tolerationPaths: [daemonsets.tolerations, node-feature-discovery.worker.tolerations]
    images:
      - nvcr.io/nvidia/gpu-operator:{version}
      - nvcr.io/nvidia/driver:{driver.version}-ubuntu24.04
      - nvcr.io/nvidia/cloud-native/k8s-driver-manager:v0.12.0
      - nvcr.io/nvidia/k8s/container-toolkit:v1.20.0
      - nvcr.io/nvidia/k8s-device-plugin:v0.20.0
      - nvcr.io/nvidia/k8s/dcgm-exporter:4.6.0-4.8.3-distroless
      - registry.k8s.io/nfd/node-feature-discovery:v0.19.0

  - name: dra-driver
    helm:
      defaultRepository: oci://registry.k8s.io/dra-driver-nvidia/charts
      defaultChart: dra-driver-nvidia-gpu
      defaultVersion: 0.4.1
      defaultNamespace: dra-driver
    uninstallDeletes: every IMEX channel that a job on a rack uses
    mirrorPaths:
      image.repository: registry.k8s.io/dra-driver-nvidia/dra-driver-nvidia-gpu
    nodeScheduling:
      accelerated:
        tolerationPaths: [kubeletPlugin.tolerations]
    images:
      - registry.k8s.io/dra-driver-nvidia/dra-driver-nvidia-gpu:v{version}

  - name: aws-efa
    helm:
      defaultRepository: https://aws.github.io/eks-charts
      defaultChart: aws-efa-k8s-device-plugin
      defaultVersion: v0.5.30
      defaultNamespace: kube-system
    mirrorPaths:
      image.repository: 602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/aws-efa-k8s-device-plugin
    nodeScheduling:
      accelerated:
        tolerationPaths: [tolerations]
    images:
      - 602401143452.dkr.ecr.us-west-2.amazonaws.com/eks/aws-efa-k8s-device-plugin:v0.5.20

  - name: network-operator
    helm:
      defaultRepository: https://helm.ngc.nvidia.com/nvidia
      defaultChart: network-operator
      defaultVersion: 26.4.1
      defaultNamespace: network-operator
    mirrorPaths:
      operator.repository: nvcr.io/nvidia/cloud-native
      operator.ofedDriver.initContainer.repository: nvcr.io/nvidia/mellanox
      node-feature-discovery.image.repository: nvcr.io/nvidia/mellanox/node-feature-discovery
    images:
      - nvcr.io/nvidia/cloud-native/network-operator:v{version}
      - nvcr.io/nvidia/mellanox/network-operator-init-container:network-operator-v{version}
      - nvcr.io/nvidia/mellanox/node-feature-discovery:network-operator-v{version}

  - name: cert-manager
    helm:
      defaultRepository: https://charts.jetstack.io
      defaultChart: cert-manager
      defaultVersion: v1.20.3
      defaultNamespace: cert-manager
    mirrorPaths:
      imageRegistry: quay.io
    images:
      - quay.io/jetstack/cert-manager-controller:{version}
      - quay.io/jetstack/cert-manager-cainjector:{version}
      - quay.io/jetstack/cert-manager-webhook:{version}
      - quay.io/jetstack/cert-manager-startupapicheck:{version}

  - name: kube-prometheus-stack
    helm:
      defaultRepository: https://prometheus-community.github.io/helm-charts
      defaultChart: kube-prometheus-stack
      defaultVersion: 88.5.3
      defaultNamespace: monitoring
    startsWorkloads: true
    mirrorPaths:
      global.imageRegistry: quay.io
    images:
      - docker.io/grafana/grafana:13.2.0
      - ghcr.io/jkroepke/kube-webhook-certgen:1.8.7
      - quay.io/kiwigrid/k8s-sidecar:2.10.1
      - quay.io/prometheus-operator/prometheus-config-reloader:v0.93.1
      - quay.io/prometheus-operator/prometheus-operator:v0.93.1
      - quay.io/prometheus/alertmanager:v0.34.0
      - quay.io/prometheus/node-exporter:v1.12.1-distroless
      - quay.io/prometheus/prometheus:v3.14.0-distroless
      - registry.k8s.io/kube-state-metrics/kube-state-metrics:v2.20.0

  - name: kai-scheduler
    helm:
      defaultRepository: oci://ghcr.io/nvidia/kai-scheduler
      defaultChart: kai-scheduler
      defaultVersion: v0.13.0
      defaultNamespace: kai-scheduler
    startsWorkloads: true
    mirrorPaths:
      global.registry: ghcr.io/nvidia/kai-scheduler
    images:
      - ghcr.io/nvidia/kai-scheduler/admission:{version}
      - ghcr.io/nvidia/kai-scheduler/binder:{version}
      - ghcr.io/nvidia/kai-scheduler/crd-upgrader:{version}
      - ghcr.io/nvidia/kai-scheduler/nodescaleadjuster:{version}
      - ghcr.io/nvidia/kai-scheduler/operator:{version}
      - ghcr.io/nvidia/kai-scheduler/podgroupcontroller:{version}
      - ghcr.io/nvidia/kai-scheduler/podgrouper:{version}
      - ghcr.io/nvidia/kai-scheduler/queuecontroller:{version}
      - ghcr.io/nvidia/kai-scheduler/resourcereservation:{version}
      - ghcr.io/nvidia/kai-scheduler/scalingpod:{version}
      - ghcr.io/nvidia/kai-scheduler/scheduler:{version}

  - name: kubeflow-trainer
    helm:
      defaultRepository: oci://ghcr.io/kubeflow/charts
      defaultChart: kubeflow-trainer
      defaultVersion: 2.3.0
      defaultNamespace: kubeflow
    uninstallDeletes: every TrainJob and training runtime
    mirrorPaths:
      image.registry: ghcr.io
      jobset.image.repository: registry.k8s.io/jobset/jobset
    images:
      - ghcr.io/kubeflow/trainer/trainer-controller-manager:v{version}
      - public.ecr.aws/deep-learning-containers/pytorch:2.13-cu133-amzn2023
      - registry.k8s.io/jobset/jobset:v0.12.0

  - name: dynamo-crds
    helm:
      defaultRepository: https://helm.ngc.nvidia.com/nvidia/ai-dynamo
      defaultChart: dynamo-crds
      defaultVersion: 0.9.1
      defaultNamespace: dynamo-system
    mirrorPaths: {}

  - name: dynamo-platform
    helm:
      defaultRepository: https://helm.ngc.nvidia.com/nvidia/ai-dynamo
      defaultChart: dynamo-platform
      defaultVersion: 0.9.1
      defaultNamespace: dynamo-system
    images:
      - nvcr.io/nvidia/ai-dynamo/kubernetes-operator:{dynamo-operator.controllerManager.manager.image.tag}
      - registry.k8s.io/kubebuilder/kube-rbac-proxy:{dynamo-operator.controllerManager.kubeRbacProxy.image.tag}
      - docker.io/{etcd.image.repository}:{etcd.image.tag}
      - docker.io/library/nats:2.10.21-alpine
      - docker.io/natsio/nats-server-config-reloader:0.16.0
      - ghcr.io/nvidia/grove/grove-operator:v0.1.0-alpha.3
      - ghcr.io/nvidia/grove/grove-initc:v0.1.0-alpha.3
      # Helm hooks. No value names the last two, which is why this chart has no mirrorPaths.
      - docker.io/bitnami/kubectl:latest
      - docker.io/bitnamisecure/git:latest
      - docker.io/alpine/k8s:1.34.1

  - name: kueue
    helm:
      defaultRepository: oci://registry.k8s.io/kueue/charts
      defaultChart: kueue
      defaultVersion: 0.19.2
      defaultNamespace: kueue-system
    # Its webhooks refuse every pod, Job and Deployment while it starts.
    installsLast: true
    uninstallDeletes: every queue and Workload
    mirrorPaths:
      controllerManager.manager.image.repository: registry.k8s.io/kueue/kueue
    images:
      - registry.k8s.io/kueue/kueue:v{version}

  - name: slurm-operator-crds
    helm:
      defaultRepository: oci://ghcr.io/slinkyproject/charts
      defaultChart: slurm-operator-crds
      defaultVersion: 1.2.1
      defaultNamespace: slinky
    uninstallDeletes: every Slurm controller and NodeSet, with their jobs
    mirrorPaths: {}

  - name: slurm-operator
    helm:
      defaultRepository: oci://ghcr.io/slinkyproject/charts
      defaultChart: slurm-operator
      defaultVersion: 1.2.1
      defaultNamespace: slinky
    mirrorPaths:
      operator.image.repository: ghcr.io/slinkyproject/slurm-operator
      webhook.image.repository: ghcr.io/slinkyproject/slurm-operator-webhook
    images:
      - ghcr.io/slinkyproject/slurm-operator:{version}
      - ghcr.io/slinkyproject/slurm-operator-webhook:{version}

  - name: slurm
    helm:
      defaultRepository: oci://ghcr.io/slinkyproject/charts
      defaultChart: slurm
      defaultVersion: 1.2.1
      defaultNamespace: slurm
    startsWorkloads: true
    mirrorPaths:
      controller.slurmctld.image.repository: ghcr.io/slinkyproject/slurmctld
      controller.reconfigure.image.repository: ghcr.io/slinkyproject/slurmctld
      controller.logfile.image.repository: docker.io/library/alpine
      restapi.slurmrestd.image.repository: ghcr.io/slinkyproject/slurmrestd
      accounting.slurmdbd.image.repository: ghcr.io/slinkyproject/slurmdbd
      loginsetDefaults.login.image.repository: ghcr.io/slinkyproject/login
      loginsetDefaults.initconf.image.repository: docker.io/library/alpine
      nodesetDefaults.slurmd.image.repository: ghcr.io/slinkyproject/slurmd
      nodesetDefaults.logfile.image.repository: docker.io/library/alpine
    images:
      - ghcr.io/slinkyproject/slurmctld:26.05-ubuntu26.04
      - ghcr.io/slinkyproject/slurmrestd:26.05-ubuntu26.04
      - ghcr.io/slinkyproject/slurmdbd:26.05-ubuntu26.04
      - ghcr.io/slinkyproject/login:26.05-ubuntu26.04
      - ghcr.io/slinkyproject/login-pyxis:26.05-ubuntu26.04
      - ghcr.io/slinkyproject/slurmd-pyxis:26.05-ubuntu26.04
      - "{nodesetDefaults.slurmd.image.repository}:{nodesetDefaults.slurmd.image.tag}"
      - "{controller.logfile.image.repository}:{controller.logfile.image.tag}"
