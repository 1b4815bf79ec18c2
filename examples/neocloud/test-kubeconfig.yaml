# The contract tests read this and never connect to it.
current-context: test
contexts: [{name: test, context: {cluster: test}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:1"}}]
