package state

import (
	"strings"
	"testing"
)

func TestBudgets(t *testing.T) {
	t.Setenv("SANDPIT_HOME", t.TempDir())
	for text, want := range map[string]int64{"": 10 << 30, "0": 0, "500MiB": 500 << 20, " 1.5 gb\r": 3 << 29, "2T": 2 << 40} {
		t.Setenv(BuildCacheBudgetVariable, text)
		if got, err := ReadBudgets(); err != nil || got.BuildCache != want {
			t.Errorf("%q gives %d, %v; want %d", text, got.BuildCache, err, want)
		}
	}
	for _, text := range []string{"20", "-1G", "lots", "NaNG", "99999999999TiB"} {
		t.Setenv(BuildCacheBudgetVariable, text)
		if _, err := Open(); err == nil || !strings.Contains(err.Error(), BuildCacheBudgetVariable+"="+text) {
			t.Errorf("%q gives %v, want an error that names it", text, err)
		}
	}
}
