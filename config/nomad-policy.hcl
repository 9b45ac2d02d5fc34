# All that alloclog needs from Nomad. It only reads.
#
#   nomad acl policy apply alloclog config/nomad-policy.hcl
#   nomad acl token create -name alloclog -policy alloclog
#
# To record only some namespaces, name each here in place of "*", and in `namespaces` in alloclog's configuration:
# Nomad refuses a stream of all namespaces to a token that lacks one.
namespace "*" {
  capabilities = [
    "read-job",  # The event stream, and allocations, evaluations, deployments and job specifications.
    "list-jobs", # The list of jobs.
    "read-logs", # The last lines of failed tasks. Everything else works without it.
  ]
}

node {
  policy = "read"
}
