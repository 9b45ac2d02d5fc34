# Records the Nomad cluster that it runs on. A client needs a host volume `alloclog` that belongs to the user 10001.
#
#   nomad var put nomad/jobs/alloclog NOMAD_TOKEN=...    # A token with nomad-policy.hcl, if ACLs are on.
#   nomad job run -var image=registry.example.com/alloclog -var address=https://nomad.example.com:4646 \
#       config/alloclog.nomad.hcl
#
# As it stands, the history is in a private PostgreSQL on the volume. The variable can also hold ALLOCLOG_DATABASE_URL,
# ALLOCLOG_MASK_KEY, ALLOCLOG_WEB_TOKEN and ALLOCLOG_WEBHOOK_URL. With the first two, add -var count=2, and an update
# leaves no gap.

variable "image" {
  type = string
}

variable "address" {
  type        = string
  description = "Nomad's URL as a container reaches it, or several with commas between."
}

variable "count" {
  type    = number
  default = 1
}

job "alloclog" {
  group "alloclog" {
    count = var.count

    constraint {
      distinct_hosts = true
    }

    network {
      port "http" {
        to = 9464
      }
    }

    volume "data" {
      type   = "host"
      source = "alloclog"
    }

    # A first start fails for as long as the database is away.
    restart {
      mode = "delay"
    }

    service {
      name     = "alloclog"
      provider = "nomad"
      port     = "http"

      check {
        name     = "ready"
        type     = "http"
        path     = "/readyz"
        interval = "10s"
        timeout  = "5s"
      }
    }

    task "alloclog" {
      driver       = "docker"
      kill_timeout = "30s"

      config {
        image           = var.image
        args            = ["run", "--nomad", var.address, "--log-format", "json"]
        ports           = ["http"]
        cap_drop        = ["all"]
        readonly_rootfs = true

        mount {
          type   = "tmpfs"
          target = "/tmp"
        }
      }

      volume_mount {
        volume      = "data"
        destination = "/var/lib/alloclog"
      }

      template {
        destination = "secrets/environment"
        env         = true
        data        = <<-END
          {{ if nomadVarExists "nomad/jobs/alloclog" }}{{ with nomadVar "nomad/jobs/alloclog" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toUnescapedJSON }}
          {{ end }}{{ end }}{{ end }}
        END
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
