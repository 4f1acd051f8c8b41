package cgroup

import (
	"strings"
	"testing"
)

func TestCommonAncestor(t *testing.T) {
	for _, test := range []struct{ a, b, want string }{
		{"/c/s.slice/guests", "/c/s.slice/server", "/c/s.slice"},
		{"/c/unit", "/c/unit-guests", "/c"},
		{"/c/unit", "/c/unit/leaf", "/c/unit"},
		{"/c/unit", "/c/unit", "/c/unit"},
		{"/c", "/d", "/"},
	} {
		if got, swapped := commonAncestor(test.a, test.b), commonAncestor(test.b, test.a); got != test.want || swapped != test.want {
			t.Errorf("%s and %s are under %s or %s, want %s", test.a, test.b, got, swapped, test.want)
		}
	}
}

func TestANamedParentMustBeACgroup(t *testing.T) {
	for _, dir := range []string{t.TempDir(), "/no/such/group", "sandpit.slice"} {
		t.Setenv(parentVariable, dir)
		tree := &Tree{v2: true, dirs: map[string]string{}}
		if err := tree.openV2(t.TempDir()); err == nil || !strings.Contains(err.Error(), "not the full path of a cgroup") {
			t.Errorf("%s: %v", dir, err)
		}
		if advice := tree.advice(); !strings.Contains(advice, parentVariable) {
			t.Errorf("the remedy is %q", advice)
		}
	}
}
