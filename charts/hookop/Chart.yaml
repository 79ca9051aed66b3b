apiVersion: v2
name: hookop
description: Runs an operator that is written with hookop
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [operator, python]
