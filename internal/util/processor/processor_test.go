package processor

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestMismatch(t *testing.T) {
	other, otherName := testkit.ForeignProgram()
	dir := t.TempDir()
	testkit.WriteTree(t, dir, map[string]string{
		"other":      other,
		"armv7":      "\x7fELF\x01\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x28\x00",
		"big-endian": "\x7fELF\x02\x02\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x16",
		"mac":        "\xcf\xfa\xed\xfe\x0c\x00\x00\x01",
		"script":     "#! other -e\nexit\n",
		"loop":       "#!loop\n",
		"blank":      "#!\nother\n",
		"cut":        "\x7fELF\x02",
		"text":       "echo hello\n",
	})
	open := func(name string) (*os.File, error) { return os.Open(filepath.Join(dir, name)) }
	for name, want := range map[string]string{
		"other":      "other is for another processor: it is built for " + otherName + ", but " + Native + " is needed",
		"armv7":      "linux/arm,",
		"big-endian": "linux/s390x",
		"mac":        "mac is a program for macOS",
		"script":     "other, the interpreter of script, is for another processor",
		"loop":       "", "blank": "", "cut": "", "text": "", "missing": "", ".": "",
	} {
		if got := Mismatch(name, open); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", name, got, want)
		}
	}
	if got := Mismatch(os.Args[0], os.Open); got != "" && runtime.GOOS == "linux" {
		t.Errorf("this very program gives %q", got)
	}
}
