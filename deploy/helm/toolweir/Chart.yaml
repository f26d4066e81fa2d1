apiVersion: v2
name: toolweir
description: An MCP gateway with namespaced tools, per-key grants, an audit log and live faults
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
