package sandpit_test

import (
	"cmp"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// shared are the packages that any other may import: plain types and small tools. They import only each other.
var shared = []string{
	"util", "state", "aws", "guest",
	"api/wire", "build/buildspec", "egress/rules", "monitor/alarm", "monitor/filter", "monitor/observability",
}

// mayImport says what else each part of internal/ may import, apart from itself. An entry covers the folders
// below it that have no entry of their own. docs/architecture.md draws the same picture.
var mayImport = map[string][]string{
	// A guest's machinery knows nothing of MicroVMs or callers.
	"egress":         {},
	"runtime":        {"egress"},
	"build":          {"artifact", "egress", "runtime"},
	"runtime/docker": {"build", "egress", "runtime"}, // Docker builds its own images
	"snapshot":       {},

	// The middle knows no YAML and no wire format, and leaves gVisor's network stack to the runtimes.
	"engine":       {"runtime", "snapshot"},
	"catalog":      {"engine", "snapshot"},
	"ingress":      {"engine", "runtime"},
	"monitor/logs": {},
	"monitor":      {"engine", "monitor/logs", "runtime"},
	"auth":         {},
	"control":      {"auth", "catalog", "engine", "ingress"},
	"node/helpers": {"runtime"},
	"node":         {"artifact", "build", "catalog", "egress", "engine", "monitor", "monitor/logs", "node/helpers", "runtime", "runtime/docker", "snapshot"},

	// Protocols do not know each other, or how a node is put together.
	"api/guestcalls": {"api/decode", "runtime"}, // the Go package serves these too
	"api/decode":     {},
	"api/guestfault": {"api/guestcalls", "engine"},
	"api":            {"api/decode", "api/guestcalls", "api/guestfault", "artifact", "auth", "catalog", "control", "engine", "ingress", "monitor/logs", "runtime"},
	"api/e2b":        {"artifact", "auth", "catalog", "control", "engine", "ingress", "monitor/logs", "runtime"},
	"dashboard":      {"api/guestcalls", "api/guestfault", "auth", "catalog", "control", "engine", "ingress", "monitor", "runtime"},

	// What runs on a user's own machine needs none of the server.
	"api/caller":  {},
	"client":      {"api/caller", "node/helpers", "remote"},
	"remote":      {"api/caller", "api/guestcalls", "runtime"},
	"artifact":    {},
	"config":      {"artifact"},
	"aws/account": {"config"},
	"deploy":      {"api/caller", "artifact", "aws/account", "client", "config", "monitor/logs", "node/helpers"},

	// A fleet's workers reach neither its database nor its bucket, so they import nothing that does.
	"fleet/identity":      {},
	"fleet/bundle":        {},
	"fleet/lines/forward": {"engine", "monitor", "monitor/logs"},
	"fleet/protocol":      {"catalog", "engine", "fleet/bundle", "fleet/identity", "fleet/lines/forward", "ingress", "runtime"},
	"fleet/stream":        {"engine", "fleet/protocol", "ingress", "runtime"},
	"fleet/worker": {
		"catalog", "engine", "fleet/bundle", "fleet/identity", "fleet/lines/forward", "fleet/protocol", "fleet/stream", "ingress", "node", "runtime",
	},
	"fleet": {
		"auth", "catalog", "control", "egress", "engine", "fleet/bundle", "fleet/identity", "fleet/lines/forward", "fleet/protocol", "fleet/stream",
		"ingress", "monitor", "monitor/logs", "node", "runtime", "snapshot",
	},

	// These two join the rest, and only cli imports them.
	"dev": {
		"api", "api/e2b", "artifact", "auth", "aws/account", "catalog", "config", "control", "dashboard", "deploy", "engine", "ingress", "monitor", "node", "runtime", "snapshot",
	},
	"serve": {
		"api", "api/e2b", "auth", "aws/account", "catalog", "control", "dashboard", "engine", "fleet", "fleet/identity", "fleet/protocol", "fleet/worker",
		"ingress", "monitor", "monitor/logs", "node", "node/helpers", "runtime", "snapshot",
	},
}

// unrestricted may import anything.
var unrestricted = []string{"cli", "testkit", "runtime/runtimetest"}

// wireFree must not import api/wire either, or a change to the API would change what they store or decide.
var wireFree = []string{"catalog", "control", "engine", "fleet", "fleet/protocol", "fleet/worker", "monitor", "monitor/observability", "node", "snapshot", "state"}

// partOf returns the longest entry that covers a package, or nothing.
func partOf(pkg string) string {
	for part := strings.TrimPrefix(pkg, "internal/"); part != "."; part = path.Dir(part) {
		if _, listed := mayImport[part]; listed || slices.Contains(shared, part) || slices.Contains(unrestricted, part) {
			return part
		}
	}
	return ""
}

func isAllowed(from, to string) bool {
	if to == "api/wire" && slices.Contains(wireFree, from) {
		return false
	}
	return from == to || slices.Contains(unrestricted, from) || slices.Contains(shared, to) || slices.Contains(mayImport[from], to)
}

// It reads the source, so that the files of every operating system count.
func TestImportsFollowTheArchitecture(t *testing.T) {
	const module = "github.com/sandpit/sandpit/"
	checked := 0
	check := func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == "testdata" {
			return cmp.Or(err, fs.SkipDir)
		}
		if !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return nil
		}
		from := partOf(path.Dir(file))
		if from == "" {
			t.Errorf("%s is in no part of the architecture: add its folder to mayImport", file)
		}
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range source.Imports {
			if pkg, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				checked++
				if !isAllowed(from, partOf(pkg)) {
					t.Errorf("%s imports %s, but %s may not depend on %s", file, pkg, from, partOf(pkg))
				}
			}
		}
		return nil
	}
	for _, root := range []string{"internal", "client"} {
		testkit.Check(t, fs.WalkDir(os.DirFS("."), root, check))
	}
	if checked == 0 {
		t.Error("no import was found")
	}
}
