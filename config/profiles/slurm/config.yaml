# For a Slurm cluster. WEIGHTSMITH_CACHE and the working folder must be on a file system that all nodes share.
executor: slurm
jobs: 100
max-threads: 8
local-cores: 4
keep-going: true
# Each retry asks for twice the memory, disk and time.
retries: 2
latency-wait: 60
# So that `images --executor local`, on a host that can't submit jobs, still plans for the cluster.
set-resource-scopes:
  cluster: global
