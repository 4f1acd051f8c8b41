package serve

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMetricsToken(t *testing.T) {
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{
		"notepad": "\uFEFFsecret\r\n", "utf-16": "\xff\xfe" + strings.Repeat("x\x00", 1000),
		"empty": "\n", "two": "one\ntwo\n", "long": strings.Repeat("x", 1001),
	})
	for file, want := range map[string]string{"notepad": "secret", "utf-16": strings.Repeat("x", 1000), "empty": "", "two": "", "long": "", "absent": "", ".": ""} {
		got, err := Options{MetricsTokenFile: filepath.Join(dir, file), MetricsToken: "variable"}.metricsToken()
		if got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v", file, got, err)
		}
	}
}
