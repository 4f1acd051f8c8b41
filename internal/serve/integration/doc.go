// Package integration has only tests. They run the API, the catalog, the
// ingress and the engine together in one process, over the fake runtime, a real
// records file and a controlled clock, and make guests and the disk fail.
package integration
