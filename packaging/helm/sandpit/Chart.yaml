apiVersion: v2
name: sandpit
description: Run untrusted code behind the AWS Lambda MicroVMs API, on a fleet of machines
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
