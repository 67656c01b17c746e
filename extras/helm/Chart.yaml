apiVersion: v2
name: csoai-min
description: A Llama Stack server that verifies signed AI evidence offline, through the remote::csoai eval provider.
type: application
version: 0.2.0
appVersion: 0.2.0
# Authentication calls SelfSubjectReview at authentication.k8s.io/v1, which came with 1.28.
kubeVersion: ">=1.28.0-0"
