//go:build linux

package userns

import (
	"errors"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestExplainNamespaceFailure(t *testing.T) {
	const apparmor = "kernel/apparmor_restrict_unprivileged_userns"
	tests := []struct {
		name, sysctl, value string
		isRoot              bool
		cause               error
		advice              string // empty: not a refusal of namespaces
	}{
		{"none allowed", "user/max_user_namespaces", "0\n", true, unix.ENOSPC, "user.max_user_namespaces is 0"},
		{"all in use", "user/max_user_namespaces", "8\n", false, unix.ENOSPC, "limit is reached"},
		{"Debian's switch", "kernel/unprivileged_userns_clone", "0\n", false, unix.EPERM, "unprivileged_userns_clone=1"},
		{"Ubuntu's AppArmor", apparmor, "1\n", false, unix.EACCES, "apparmor_restrict_unprivileged_userns=0"},
		{"AppArmor spares root", apparmor, "1\n", true, unix.ENOENT, ""},
		{"in a container", apparmor, "0\n", true, unix.EPERM, "--privileged"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			err := explainNamespaceFailure(tt.cause, fstest.MapFS{tt.sysctl: {Data: []byte(tt.value)}}, tt.isRoot)
			if !errors.Is(err, tt.cause) || errors.Is(err, ErrNamespaces) != (tt.advice != "") || !strings.Contains(err.Error(), tt.advice) {
				t.Errorf("got %q, want the cause and %q", err, tt.advice)
			}
		})
	}
}
