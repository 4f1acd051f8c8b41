package sandpit_test

import (
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// The page's walks through the code are of no use once a name has changed.
func TestTheArchitecturePageNamesWhatExists(t *testing.T) {
	page := string(testkit.Must(os.ReadFile("docs/architecture.md"))(t))
	page, _, _ = strings.Cut(page, "## Moving to a newer gVisor") // its paths are gVisor's
	mentions := regexp.MustCompile("(?:`(\\w+)` (?:in|from)\\s)?`(/?\\w+/[\\w/]+\\.go)`").FindAllStringSubmatch(page, -1)
	if len(mentions) == 0 {
		t.Fatal("the page names no file")
	}
	for _, mention := range mentions {
		name, file := mention[1], mention[2]
		source, err := os.ReadFile(path.Join("internal", file))
		if err != nil {
			t.Error(err)
		} else if name != "" && !regexp.MustCompile(`(?m)^(func (\(.*?\) )?|type )`+name+`\b`).Match(source) {
			t.Errorf("%s does not declare %s", file, name)
		}
	}
}
