//go:build linux && cluster

// Package cluster installs the Helm chart on a real Kubernetes cluster, and then breaks its nodes. `make test-cluster` runs it.
//
// A machine is a tree of processes with namespaces and cgroups of its own. The test runs on one, the hub, beside the
// control plane, PostgreSQL and S3. The two nodes are machines inside the hub, so they cannot outlive it.
// No machine has a route out, and nothing is mounted, linked or routed on the host.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

const (
	// hubVariable is set on the hub, to the directory of the cluster's files.
	hubVariable       = "SANDPIT_TEST_HUB"
	imageVariable     = "SANDPIT_TEST_IMAGE"
	imageFileVariable = "SANDPIT_TEST_IMAGE_FILE"
)

var programs = []string{
	"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl", "coredns", "helm",
	"containerd", "ctr", "runc", "/usr/lib/cni/bridge", "ip", "iptables", "busybox", "nsenter", "unshare", "weed",
}

func TestMain(m *testing.M) {
	if os.Getenv(hubVariable) != "" {
		os.Exit(m.Run())
	}
	if err := runOnHub(); err != nil {
		fmt.Fprintln(os.Stderr, "the cluster's test:", err)
		os.Exit(1)
	}
}

func checkHost() error {
	if os.Getuid() != 0 || os.Getenv(imageFileVariable) == "" {
		return errors.New("run it as root, with `make test-cluster`")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w\nRun .ci/cluster, which installs all that it needs", err)
		}
	}
	if _, err := os.Stat("/sys/fs/cgroup/memory/memory.limit_in_bytes"); err != nil {
		return errors.New("its nodes need cgroup v1; boot a machine with systemd.unified_cgroup_hierarchy=0")
	}
	return nil
}

// runOnHub runs this program again, and cleans up however that ends.
func runOnHub() (err error) {
	if err := checkHost(); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	dir, err := os.MkdirTemp("", "sandpit-cluster-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	groups, err := makeCgroups(filepath.Base(dir))
	defer func() { err = errors.Join(err, groups.remove()) }()
	if err != nil {
		return err
	}

	hub := bootCommand("hub", dir, groups, append([]string{self}, os.Args[1:]...)...)
	hub.Env = append(os.Environ(), hubVariable+"="+dir, "TMPDIR="+dir, "NO_PROXY=*", "no_proxy=*")
	hub.Stdout, hub.Stderr = os.Stdout, os.Stderr
	hub.SysProcAttr.Pdeathsig = syscall.SIGKILL
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err := hub.Start(); err != nil {
		return err
	}
	go func() {
		<-interrupts
		_ = hub.Process.Signal(syscall.SIGTERM) // it may have ended
	}()
	return hub.Wait()
}
