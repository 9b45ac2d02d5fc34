apiVersion: v2
name: alloclog
description: A flight recorder for Kubernetes, which keeps the history of every pod in PostgreSQL
type: application
version: 0.3.0
appVersion: 0.3.0
