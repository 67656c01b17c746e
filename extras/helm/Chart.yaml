apiVersion: v2
name: csoai-min
description: A Llama Stack server that verifies signed AI evidence offline, through the remote::csoai eval provider.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
