# Changes the job in ../kubernetes so that it trains, and restarts after a failure.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
patches:
  - path: job.yaml
