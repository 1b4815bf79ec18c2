config:
  aws:region: us-east-2
  pool-and-gate:cluster: shared
  pool-and-gate:subnet: subnet-0123456789abcdef0
  pool-and-gate:nodeRole: arn:aws:iam::123456789012:role/nodes
