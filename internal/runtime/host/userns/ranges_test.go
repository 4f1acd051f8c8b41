//go:build linux

package userns

import (
	"strings"
	"testing"
)

func TestMapperArgs(t *testing.T) {
	for name, test := range map[string]struct{ table, want string }{
		"by name":     {"bob:1:5\nann:100000:65536\n", " 1 100000 65536"},
		"by number":   {"1000:100000:10", " 1 100000 10"},
		"several":     {"ann:300:10\nann:100:20\n", " 1 100 20 21 300 10"},
		"overlapping": {"ann:100:20\n1000:100:20\nann:110:20\n", " 1 100 20 21 120 10"},
		"malformed":   {"# ann\nann\nann:x:1\nann:5\nann:7:0\nann:-1:4\nanne:9:9\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := mapper{ownID: 1000, ranges: parseRanges(test.table, []string{"ann", "1000"})}
			if got, want := strings.Join(m.args(42), " "), "42 0 1000 1"+test.want; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
