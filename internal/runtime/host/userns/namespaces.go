//go:build linux

package userns

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNamespaces marks a failure that comes from the host's refusal of user namespaces.
var ErrNamespaces = errors.New("this machine does not let sandpit use user namespaces, which isolate every guest")

// namespaceSwitches are the kernel settings that take user namespaces away.
var namespaceSwitches = []struct {
	name, forbids, allows string
	appliesToRoot         bool
}{
	{"user.max_user_namespaces", "0", "15000", true},
	{"kernel.unprivileged_userns_clone", "0", "1", false},
	{"kernel.apparmor_restrict_unprivileged_userns", "1", "0", false},
}

// ExplainNamespaceFailure takes the error from starting a process in new
// namespaces. If the host refused them, it adds why and what to do; any other
// error is returned as it is.
func ExplainNamespaceFailure(err error) error {
	return explainNamespaceFailure(err, os.DirFS("/proc/sys"), os.Geteuid() == 0)
}

func explainNamespaceFailure(err error, sysctls fs.FS, isRoot bool) error {
	if err == nil {
		return nil
	}
	for _, s := range namespaceSwitches {
		value, _ := fs.ReadFile(sysctls, strings.ReplaceAll(s.name, ".", "/"))
		if strings.TrimSpace(string(value)) == s.forbids && (s.appliesToRoot || !isRoot) {
			return fmt.Errorf("%w: %s is %s (%w)\nAllow them with: sudo sysctl -w %s=%s",
				ErrNamespaces, s.name, s.forbids, err, s.name, s.allows)
		}
	}
	switch {
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w: their limit is reached (%w)\nRaise it with: sudo sysctl -w user.max_user_namespaces=15000",
			ErrNamespaces, err)
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w (%w)\nInside a container, start it with --privileged. Elsewhere, look for a seccomp filter, "+
			"a chroot or a kernel built without CONFIG_USER_NS", ErrNamespaces, err)
	}
	return err
}
