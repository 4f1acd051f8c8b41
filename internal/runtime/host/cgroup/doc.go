// Package cgroup bounds the memory, CPU and processes of a guest, with Linux's
// control groups of either version.
//
// Groups are made within sandpit's own, or beside it if that has no limits, so
// whatever bounds sandpit bounds its guests too. Under version 2, SANDPIT_CGROUP
// can name another place for them.
package cgroup
