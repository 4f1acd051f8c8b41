package cli

import (
	"strings"
	"testing"
)

func TestWhichSideOfACopyIsInAMicroVM(t *testing.T) {
	for args, want := range map[string][2]location{
		"f ann@x.com:/f":       {{"", "f"}, {"ann@x.com", "/f"}},
		"v1.2: ./a.b:c":        {{"v1.2", "."}, {"", "./a.b:c"}},
		"a.b:c ann:/f":         {{"", "a.b:c"}, {"ann", "/f"}},
		"ann:/f a.b:c":         {{"ann", "/f"}, {"", "a.b:c"}},
		".hidden:c a.b:/f":     {{"", ".hidden:c"}, {"a.b", "/f"}},
		"a.b:c ann@x.com:/f:g": {{"a.b", "c"}, {"ann@x.com", "/f:g"}}, // which is refused
	} {
		source, destination, _ := strings.Cut(args, " ")
		if from, to := parseLocations(source, destination); [2]location{from, to} != want {
			t.Errorf("%s: got %q and %q, want %q", args, from, to, want)
		}
	}
}
