package exclude

import "testing"

func TestBadPatternsAreRefused(t *testing.T) {
	for _, pattern := range []string{"", " ", "!", "[", "![", "a\nb", "[z-a]"} {
		if _, err := New([]string{"good", pattern}); err == nil {
			t.Errorf("%q was taken", pattern)
		}
	}
}

func TestMatches(t *testing.T) {
	list, err := New([]string{"/build/", "./*.log", "**/.git", "! /build/keep", ".*"})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][2]bool{
		".": {}, "a.log": {true, true}, "d/a.log": {}, "d/.git/x": {true, true}, "build": {true, false}, "build/out": {true, true}, "build/keep/x": {},
	} {
		if got := [2]bool{list.Has(name), list.HasTree(name)}; got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
