apiVersion: v2
name: pipe
description: How long each container waited for a CPU, why, and who caused it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [cpu, ebpf, prometheus, scheduler, throttling]
